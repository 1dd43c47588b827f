"""Evaluations on fixed batches, before a stochastic run takes its steps."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastopt._input.options import DEFAULT_BATCH_SIZE
from fastopt._objective.sampler import Sampler
from fastopt._probes.covariance import search
from fastopt._run.budget import Budget
from fastopt._step.regulariser import Regulariser
from fastopt._types import Array
from fastopt._vectors import peak

ROWS = 32  # the fewest in a probe, where the run is long enough to afford them
VANISHED = 1e-2  # of an entry of the gradient
FARTHEST = 16  # times the first length, which steps may well reach
SHORTEST = 1e-12  # of the same


class Probes:
    """Probe `k` is always the same rows: one batch, or the mean of a few small ones."""

    def __init__(self, budget: Budget, sampler: Sampler | None, regulariser: Regulariser) -> None:
        self.spare: Callable[[int], Any] = budget.objective.feed.spare
        self.budget, batch_size = budget, sampler.batch_size if sampler else DEFAULT_BATCH_SIZE
        self.pooled = max(min(ROWS // batch_size, budget.length // 200), 1)
        self.rows, self.regulariser = self.pooled * batch_size, regulariser

    def __call__(self, x: Array, k: int) -> tuple[float, Array]:
        """The loss and gradient, without the penalties."""
        f, g = self.budget.probe(x, self.spare(k * self.pooled))
        for j in range(1, self.pooled):
            loss, gradient = self.budget.probe(x, self.spare(k * self.pooled + j))
            f += loss
            g += gradient
        g /= self.pooled
        return f / self.pooled, g

    def after(self, x: Array, step: Array, k: int, decay: bool = True) -> Array:
        """The gradient after a `step`, which it overwrites, with the change in weight decay's."""
        there = self.regulariser.project(np.add(x, step, out=step).astype(x.dtype, copy=False))
        f, g = self(there, k)
        if decay and self.regulariser.penalised and not self.regulariser.decoupled:
            for leaf in self.regulariser.parameters.leaves:
                g[leaf.place] += leaf.weight_decay * (there[leaf.place] - x[leaf.place])
        return g if math.isfinite(f) else g * math.nan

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


def first_length(gradient: Callable[[Array], Array], g: Array, size: float, loss: float) -> float:
    """A line search for the step, against the signs of `g`, that changes the gradient by half.

    `gradient(step)` is on the batch that gave `g`. The `size` of x, or failing that the `loss`,
    gives the first guess. The loss decides nothing, so it may be noisy, or in other units than `g`.
    """

    def change(length: float) -> float:
        there = gradient(-length * np.sign(g))
        return float(abs(np.subtract(there, g, out=there)).sum(dtype=float))

    total = float(abs(g).sum(dtype=float))
    allowed = total / 2 + 2 * change(0)  # fun may draw noise of its own
    guess = (size or abs(loss) / total or 1.0) / 16
    return search(lambda length: change(length) / allowed, guess)


def saturating_steps(probes: Probes, x: Array, first: float, scale: Array | float) -> Array:
    """Each variable's longest step after which its derivative has not vanished, or infinity.

    It is empty unless derivatives vanish uphill, as no convex loss's do, and again on a second
    probe. The steps tried are many times the `first` length, in units of `scale`.
    """

    def vanished(moved: Array, length: float) -> tuple[Array, Array]:
        """The entries that fall far more than the largest does, and those that reach exactly 0."""
        way = np.copysign(np.linspace(0.5, 1, x.size, dtype=x.dtype), g) * moved  # with no ties
        there = probes.after(x, np.multiply(way, length * scale, out=way), k, decay=False)
        np.abs(there, out=there)
        least = VANISHED * (min(peak(there) / (peak(g) or 1), 1) or 1)
        return moved & (there < np.multiply(np.abs(g, out=way), least, out=way)), there == 0

    def either_way(moved: Array, length: float) -> Array:
        return np.asarray(vanished(moved, length)[0] | vanished(moved, -length)[0])

    found, length = np.ones(x.size, bool), FARTHEST * first
    for k in 0, 1:
        g, tried = probes(x, k)[1], found
        found, zero = vanished(tried, length)
        if (found & zero).any():  # on one side alone, that is past a kink, as in a ReLU
            found &= ~zero | vanished(tried, -length)[0]
        if not found.any() or (k and 3 * found.sum() < tried.sum()):
            return np.empty(0)
    found |= either_way(np.ones_like(found), FARTHEST * length)
    while length > SHORTEST * first and 3 * either_way(found, length).sum() >= found.sum():
        length /= 3
    return np.where(found, length * scale, math.inf)
