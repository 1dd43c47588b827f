"""Evaluations on fixed batches, before a stochastic run takes its steps."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastopt._input.options import DEFAULT_BATCH_SIZE
from fastopt._objective.sampler import Sampler
from fastopt._probes.covariance import search
from fastopt._run.budget import Budget
from fastopt._types import Array
from fastopt._vectors import peak

ROWS = 32  # the fewest in a probe, where the run is long enough to afford them


class Probes:
    """Probe `k` is always the same rows: one batch, or the mean of a few small ones."""

    def __init__(self, budget: Budget, sampler: Sampler | None) -> None:
        self.spare: Callable[[int], Any] = budget.objective.feed.spare
        self.budget, batch_size = budget, sampler.batch_size if sampler else DEFAULT_BATCH_SIZE
        self.pooled = max(min(ROWS // batch_size, budget.length // 200), 1)
        self.rows = self.pooled * batch_size
        self.sampler, self.order, self.first = sampler, np.empty(0, np.intp), 0

    def __call__(self, x: Array, k: int) -> tuple[float, Array]:
        """The loss and gradient, without the penalties."""
        f, g = self.budget.probe(x, self._batch(k * self.pooled))
        for j in range(1, self.pooled):
            loss, gradient = self.budget.probe(x, self._batch(k * self.pooled + j))
            f += loss
            g += gradient
        g /= self.pooled
        return f / self.pooled, g

    def affords(self, count: int) -> bool:
        """Whether `maxfev` and `maxtime` leave room for so many."""
        return self.budget.affords(count * self.pooled * self.budget.objective.cost)

    def close(self, most: int) -> int:
        """Turn to batches that no later step will miss. Say how many probes they make."""
        batches = self.budget.objective.feed.at_hand(most * self.pooled)
        self.spare = batches.__getitem__
        return len(batches) // self.pooled

    def cover(self, first: int, most: int) -> int:
        """Let the probes from `first` on take every row in turn. Say how many of them to make."""
        if not self.sampler:
            return 0
        self.order = np.random.default_rng(0).permutation(self.sampler.rows)
        self.first = first * self.pooled
        return min(-(-self.sampler.total // self.rows), self.budget.length // self.pooled, most)

    def losses(self, x: Array, count: int) -> list[float]:
        """The loss on each of some batches."""
        return [self.budget.probe_value(x, self._batch(j)) for j in range(count)]

    def _batch(self, j: int) -> Any:
        turn = j - self.first
        if not (self.sampler and self.order.size and 0 <= turn < self.sampler.per_epoch):
            return self.spare(j)
        ends = np.array([turn, turn + 1]) * self.sampler.batch_size
        return self.order.take(
            np.arange(*ends * self.order.size // self.sampler.total), mode="wrap"
        )


def total(values: Array) -> float:
    """The 1-norm."""
    return float(abs(values).sum(dtype=float))


def first_length(gradient: Callable[[Array], Array], g: Array, size: float, loss: float) -> float:
    """A line search for the step, against the signs of `g`, that changes the gradient by half.

    `gradient(step)` is on the batch that gave `g`. The `size` of x, or failing that the `loss`,
    gives the first guess. The loss decides nothing, so it may be noisy, or in other units than `g`.
    """

    def change(length: float) -> float:
        there = gradient(-length * np.sign(g))
        return total(np.subtract(there, g, out=there))

    allowed = total(g) / 2 + 2 * change(0)  # fun may draw noise of its own
    guess = (size or abs(loss) / total(g) or 1.0) / 16
    return search(lambda length: change(length) / allowed, guess)


def is_finite(f: float, g: Array) -> bool:
    return math.isfinite(f) and math.isfinite(peak(g))
