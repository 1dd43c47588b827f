"""Where each step's batch comes from.

`draw` gives a token, and `arguments` turns it into what follows `x` in the call of `fun`.
`spare(k)` gives the token of a fixed batch for probing, without disturbing the sequence.
"""

import itertools
import secrets
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from fastopt._input.table import Table
from fastopt._objective.sampler import Sampler
from fastopt._types import Array

NOMINAL_EPOCH = 100  # steps, where the batches come in no passes


def seed_from(rng: Any) -> int:
    """The one number that fixes a run's batches. As in SciPy, a Generator is advanced."""
    if rng is None:
        return secrets.randbits(63)
    return (_seed_of if type(rng) is int else _drawn)(rng)


def _drawn(rng: Any) -> int:
    try:
        bits = getattr(rng, "_bit_generator", rng)  # NumPy 2.0 takes no RandomState itself
        return int(np.random.default_rng(bits).integers(2**63))
    except (TypeError, ValueError) as error:
        raise type(error)(f"rng must be a seed or a Generator, not {rng!r}") from None


_seed_of = lru_cache(_drawn)  # a generator is slow to make


class Feed:
    """The same arguments at every step: all of `data`, or none."""

    varies = False
    is_list = False  # whether the user gave a sequence of batches
    per_epoch = 1
    length: int | None = None  # the batches left, where they are known to run out

    def __init__(self, table: Table | None = None) -> None:
        self.table = table

    def draw(self, step: int) -> Any:
        return None

    def spare(self, k: int) -> Any:
        return None

    def at_hand(self, count: int) -> list[Any]:
        """Up to this many tokens for the end of a run, that no later step will miss."""
        return [self.spare(k) for k in range(count)]

    def fresh(self, count: int, draw: int = 0) -> Iterable[Any]:
        """The same, as many as there can be, for the verdict on a stream."""
        return itertools.repeat(None, count)

    def arguments(self, token: Any) -> tuple[Any, ...]:
        return self.table.take(token) if self.table else ()

    def suit(self, fun: Any, args: tuple[Any, ...]) -> None:
        """Take note of what the batches are for."""

    def weight(self, token: Any) -> int:
        """How much a batch counts against other batches, or other ranks'."""
        return 1 if self.table is None else self.table.rows if token is None else len(token)

    def recognise(self) -> bool | None:
        """Whether these are the batches that the loaded state saw; None if there is no telling."""
        return True

    def recognise_finished(self) -> bool:
        """The same, once the run is over, when no doubt is allowed."""
        return bool(self.recognise())

    def save(self) -> dict[str, Any]:
        return {}

    def load(self, saved: dict[str, Any]) -> None:
        pass


class Minibatches(Feed):
    """Rows of `data`. A token is an array of row numbers."""

    varies = True

    def __init__(self, table: Table, sampler: Sampler) -> None:
        super().__init__(table)
        self.sampler = sampler
        self.per_epoch = sampler.per_epoch

    def draw(self, step: int) -> Array:
        return self.sampler.draw(step)

    def spare(self, k: int) -> Array:
        return self.sampler.spare(k)
