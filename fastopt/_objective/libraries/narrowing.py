"""Refuses the arrays that a library would spoil by working in float32."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from fastopt._input.arrays import as_array
from fastopt._input.precision import survives_float32
from fastopt._input.records import as_record
from fastopt._objective.batches import Cycle
from fastopt._objective.feeds import Feed
from fastopt._types import Tree

POOLED = 16  # rows, or batches of a list, show a column's spread


def _named(tree: Tree, name: str) -> Iterator[tuple[str, Any]]:
    """The numeric arrays in a nest. JAX's, and PyTorch's integers, are as the user made them."""
    if isinstance(tree, list) and tree and all(isinstance(item, float) for item in tree):
        yield name, np.array(tree)
    elif record := as_record(tree):
        yield from _named(record.fields, name)
    elif isinstance(tree, tuple | list | Mapping) and not sparse.issparse(tree):
        for key, item in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from _named(item, f"{name}[{key!r}]")
    elif sparse.issparse(tree):
        yield name, tree
    elif isinstance(tree, np.ndarray) or hasattr(type(tree), "iloc") or _is_float_tensor(tree):
        array = as_array(tree, name)
        if array.ndim and array.dtype.kind in "iufc":
            yield name, array


def _is_float_tensor(item: Any) -> bool:
    return hasattr(item, "is_floating_point") and item.is_floating_point() and not item.is_sparse


class Narrowing:
    """`args` and `data` are checked whole, a list of `batches` on a sample of them, and others on
    their first rows.

    The `remedy` says how to make the library work in float64.
    """

    def __init__(self, feed: Feed, args: tuple[Any, ...], remedy: str) -> None:
        self.remedy, self.pooled = remedy, defaultdict[Any, list[Any]](list)
        self.is_watching = feed.varies and not (feed.table or feed.is_list)
        for name, array in _named(args, "args"):  # its columns may be stacked as rows
            self._check(name, array.T if array.shape[0] < min(POOLED, array.shape[-1]) else array)
        for name, array in feed.table.named() if feed.table else ():
            self._check(name, array)
        if isinstance(feed, Cycle) and isinstance(feed.batches, Sequence):
            for k in range(0, feed.per_epoch, feed.per_epoch // POOLED + 1):
                self._pool(feed.arguments(feed.batches[k]))
            self._check_pooled()

    def watch(self, batch: tuple[Any, ...]) -> None:
        self._pool(batch)
        rows = [sum(part.shape[0] for part in parts) for parts in self.pooled.values()]
        if max(rows, default=POOLED) >= POOLED:
            self._check_pooled()

    def _pool(self, batch: tuple[Any, ...]) -> None:
        for name, array in _named(batch, "batch"):
            self.pooled[name, array.shape[1:]].append(array.copy())

    def _check_pooled(self) -> None:
        self.is_watching = False
        while self.pooled:
            (name, _), parts = self.pooled.popitem()
            self._check(
                name, (sparse.vstack if sparse.issparse(parts[0]) else np.concatenate)(parts)
            )

    def _check(self, name: str, array: Any) -> None:
        if not survives_float32(array):
            raise ValueError(
                f"{name} would lose its detail in float32, in which fun works: a column lies far "
                f"from 0 for its spread, or out of range. Shift or scale it, or {self.remedy}. "
                "If that does no harm, convert it yourself, to float32 or the library's integers"
            )
