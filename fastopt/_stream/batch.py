"""The rows of one call."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastopt._types import Array
from fastopt._vectors import peak

BLOCK = 1 << 20  # entries at a time, in a number of rows between these two
BLOCK_ROWS = 32, 4096
LARGEST = 1e100  # so that sums of squares cannot overflow


class Batch(NamedTuple):
    """Dense or CSR rows, their targets or their classes' numbers, and their positive weights."""

    X: Any
    y: Array
    weights: Array

    @classmethod
    def of(cls, X: Any, y: Array, weights: Array | None) -> "Batch":
        """Without the rows that have no weight."""
        weights = np.ones(len(y)) if weights is None else weights
        batch = cls(X, *(np.require(a, float, ["C", "A"]) for a in (y, weights)))
        return batch if weights.all() else batch.rows(np.flatnonzero(weights))

    def check_range(self) -> None:
        entries = self.X if isinstance(self.X, np.ndarray) else self.X.data
        for name, array in ("X", entries), ("y", self.y), ("sample_weight", self.weights):
            if array.size and peak(array) > LARGEST:
                raise ValueError(f"{name} has an entry beyond {LARGEST:g}, too large for a stream")

    def rows(self, chosen: slice | Array) -> "Batch":
        return Batch(self.X[chosen], self.y[chosen], self.weights[chosen])

    def rows_for(self, entries: int) -> int:
        """About how many rows hold that many entries."""
        return entries * len(self.y) // max(int(self.X.size), 1)

    def blocks(self) -> Iterator["Batch"]:
        count, size = len(self.y), min(max(self.rows_for(BLOCK), BLOCK_ROWS[0]), BLOCK_ROWS[1])
        for first in range(0, count, size):
            yield self if count <= size else self.rows(slice(first, first + size))
