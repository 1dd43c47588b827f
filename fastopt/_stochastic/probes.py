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
from fastopt._vectors import peak, scatter, watched

ROWS = 32  # the fewest in a probe, where the run is long enough to afford them
VANISHED = 1e-2  # of an entry of the gradient
FARTHEST = 16  # times the first length, which steps may well reach


class Probes:
    """Probe `k` is always the same rows: one batch, or the mean of a few small ones."""

    def __init__(self, budget: Budget, sampler: Sampler | None) -> None:
        self.spare: Callable[[int], Any] = budget.objective.feed.spare
        self.budget, batch_size = budget, sampler.batch_size if sampler else DEFAULT_BATCH_SIZE
        self.pooled = max(min(ROWS // batch_size, budget.length // 200), 1)
        self.rows = self.pooled * batch_size

    def __call__(self, x: Array, k: int) -> tuple[float, Array]:
        """The loss and gradient, without the penalties."""
        f, g = self.budget.probe(x, self.spare(k * self.pooled))
        for j in range(1, self.pooled):
            loss, gradient = self.budget.probe(x, self.spare(k * self.pooled + j))
            f += loss
            g += gradient
        g /= self.pooled
        return f / self.pooled, g

    def affords(self, count: int) -> bool:
        """Whether `maxfev` and `maxtime` leave room for so many."""
        return self.budget.affords(count * self.pooled * self.budget.objective.cost)

    def fit_in(self, share: float, count: int) -> bool:
        """Whether so many are at most a `share` of the run's steps, and twice as many fit."""
        return count * self.pooled <= share * self.budget.length and self.affords(2 * count)

    def extend(self, x: Array, gradients: list[Array], count: int) -> list[Array]:
        """The first probes' `gradients` at `x`, and those of the next, up to a `count`."""
        return gradients + [self(x, k)[1] for k in range(len(gradients), count)]

    def losses(self, x: Array, count: int) -> list[float]:
        """The loss on each of some batches."""
        return [self.budget.probe_value(x, self.spare(j)) for j in range(count)]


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


def vanished(before: Array, after: Array) -> Array:
    """The entries of a gradient that fell far more than its largest did, if a third of them have.

    One that is exactly 0 is past a kink, as in a ReLU, and does not count.
    """
    shrinkage = min(peak(after) / (peak(before) or 1), 1)
    gone = (after != 0) & (abs(after) < VANISHED * shrinkage * abs(before))
    return np.asarray(gone & (3 * gone.sum() >= np.count_nonzero(before)))


def saturating_length(
    gradient: Callable[[Array], Array], sample: Array, like: Array, first: float
) -> float:
    """The longest step in every variable after which the gradient's entries have not `vanished`.

    Noise would carry a softmax's logits that far for good, since nothing then pulls them back.
    It is infinite if they outlast many times the `first` length. `sample` is the `watched` part
    of the gradient at x, and a step has the size and type of `like`.
    """
    signs = np.sign(scatter(sample.size, 0)).astype(like.dtype)

    def saturates(length: float) -> bool:
        return bool(vanished(sample, watched(gradient(np.resize(length * signs, like.size)))).any())

    length = FARTHEST * first
    while length > first / FARTHEST and (saturates(length) or saturates(-length)):
        length /= 2
    return length if length < FARTHEST * first else math.inf


def is_finite(f: float, g: Array) -> bool:
    return math.isfinite(f) and math.isfinite(peak(g))
