"""How a pass is cut into calls of `fun`. A piece is a feed's token, with its rows on all ranks."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
from scipy import sparse

from fastopt._objective.batches import Cycle
from fastopt._objective.feeds import Feed, Minibatches
from fastopt._objective.objective import Objective
from fastopt._types import Array

Piece = tuple[Any, int]

MOST_ROWS = 1 << 14  # in a call of a Python function: by then the call's own cost is negligible
MOST_BYTES = 1 << 21  # of data in that call, so that its copy stays in the cache
MOST_PRODUCTS = 1 << 25  # of its rows and the variables, which bounds what `fun` may allocate


class Listed:
    """Fixed batches, which cannot be cut or joined. They may be sorted, and not `random`."""

    random = False

    def __init__(self, feed: Feed, batches: Sequence[Any]) -> None:
        self.feed, self.batches, self.batch_size = feed, batches, 1

    @cached_property
    def total(self) -> int:
        return sum(map(self.feed.weight, self.batches))

    @property
    def certainty(self) -> float:
        """The least share of the variance between batches that is the noise of their rows.

        The rest may be because they were formed by site, or by label.
        """
        return len(self.batches) / self.total

    def count(self, size: int) -> int:
        return len(self.batches)

    def in_order(self, size: int) -> Iterator[Piece]:
        return ((batch, self.feed.weight(batch)) for batch in self.batches)

    def sampled(self, size: int, most: int, draw: int = 0) -> Iterator[Piece]:
        """All of them, or at `most` so many that are evenly spread."""
        count = min(most, len(self.batches))
        batches = (self.batches[k * len(self.batches) // count] for k in range(count))
        return ((batch, self.feed.weight(batch)) for batch in batches)

    def some(self, count: int) -> list[Piece]:
        return list(self.sampled(1, count))


class Rows:
    """The rows of `data`. The `largest` piece depends only on the sizes of x and of a row."""

    random, certainty = True, 1.0

    def __init__(self, feed: Minibatches, objective: Objective) -> None:
        self.feed, self.sampler, self.objective = feed, feed.sampler, objective
        self.total, self.batch_size = feed.sampler.total, feed.sampler.batch_size
        self.orders: dict[int, Array] = {}

    @property
    def largest(self) -> int:
        """It is at most half of the rows, so that `data` is never copied whole."""
        assert self.feed.table
        width = sum(map(_bytes, self.feed.table.columns)) / max(self.sampler.rows, 1)
        limits = MOST_ROWS, MOST_BYTES / max(width, 1), MOST_PRODUCTS / self.objective.layout.size
        return max(int(min(*limits, -(-self.total // 2))), self.batch_size)

    def count(self, size: int) -> int:
        return -(-self.total // size)

    def in_order(self, size: int) -> Iterator[Piece]:
        for start in range(0, self.total, size):
            yield self.sampler.between(start, start + size), min(size, self.total - start)

    def sampled(self, size: int, most: int, draw: int = 0) -> Iterator[Piece]:
        """In a random order, which each `draw` fixes. So any beginning is a fair sample."""
        for start in range(0, min(self.total, most * size), size):
            yield self.between(start, start + size, draw)

    def some(self, count: int) -> list[Piece]:
        """A few random batches."""
        return [(self.sampler.spare(k), self.batch_size) for k in range(count)]

    def between(self, start: int, stop: int, draw: int = 0) -> Piece:
        """A stretch of that order."""
        if draw not in self.orders:
            rng = np.random.default_rng([self.sampler.seed, self.sampler.rank, 2, draw])
            self.orders.clear()  # only one order of the rows is held at a time
            self.sampler.forget()
            self.orders = {draw: rng.permutation(self.sampler.rows)}
        places = self.sampler.between(start, stop)
        return self.orders[draw][places.start : places.stop], min(stop, self.total) - start


Pieces = Listed | Rows


def pieces_of(objective: Objective) -> Pieces | None:
    """None for a source whose batches are not the same at each pass."""
    feed = objective.feed
    if isinstance(feed, Minibatches):
        return Rows(feed, objective)
    if isinstance(feed, Cycle) and feed.is_list:
        return Listed(feed, cast(Sequence[Any], feed.batches))
    return None if feed.varies or objective.noisy else Listed(feed, [None])


def _bytes(column: Any) -> int:
    return int(
        column.data.nbytes + column.indices.nbytes if sparse.issparse(column) else column.nbytes
    )
