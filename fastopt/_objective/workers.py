"""Calls `fun` at the points of finite differences in parallel, ahead of their use."""

import hashlib
import multiprocessing
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastopt._input.layout import Layout
from fastopt._types import Array, Tree


class Raised(NamedTuple):
    """An error of `fun`, which is raised once its point is asked for."""

    error: Exception


def _attempt(fun: Callable[..., Any], arguments: tuple[Any, ...], x: Tree) -> Any:
    with np.errstate(all="ignore"):
        try:
            return fun(x, *arguments)
        except Exception as error:
            return Raised(error)


def _key(x: Array) -> bytes:
    return hashlib.blake2b(x.tobytes(), digest_size=16).digest()


class Workers:
    """`given` is a function like `map`, or a number of processes: -1 for one on each CPU."""

    def __init__(self, given: Any, fun: Callable[..., Any], layout: Layout) -> None:
        self.given, self.fun, self.layout = given, fun, layout
        self.pool: Any = None
        self.ready: dict[bytes, Any] = {}

    def prepare(self, points: Iterable[Array], arguments: tuple[Any, ...]) -> None:
        if not (callable(self.given) or self.pool):
            self.pool = multiprocessing.Pool(self.given if self.given > 0 else None)
        flat = list(points)
        mapper = self.pool.map if self.pool else self.given
        found = mapper(partial(_attempt, self.fun, arguments), list(map(self.layout.export, flat)))
        self.ready = dict(zip(map(_key, flat), found, strict=True))

    def has(self, x: Array) -> bool:
        return bool(self.ready) and _key(x) in self.ready

    def take(self, x: Array) -> Any:
        if isinstance(found := self.ready.pop(_key(x)), Raised):
            raise found.error
        return found

    def close(self) -> None:
        if self.pool:
            self.pool.terminate()
            self.pool.join()
        self.pool, self.ready = None, {}
