"""What a stochastic run can know of its objective: by passes over `data`, or from its steps."""

import math
from typing import NamedTuple

import numpy as np

from fastopt._objective.batches import Cycle
from fastopt._objective.feeds import Minibatches
from fastopt._state.parts import Saved
from fastopt._stochastic.steps import Stochastic
from fastopt._types import Array
from fastopt._vectors import peak, sample_of, watched


class Estimate(NamedTuple):
    """The mean loss and gradient, with the loss's standard error."""

    f: float
    g: Array
    error: float
    g_error: float = 0.0  # the largest standard error of an entry of g


class Start(NamedTuple):
    """The penalised loss where the run began, and the noise in a comparison with it."""

    f: float
    noise: float
    at_minimum: bool
    estimate: Estimate | None = None  # if all the rows were evaluated there


def _is_stationary(f: float, slope: Array, variance: Array, exact: bool) -> bool:
    """Whether a projected, penalised gradient is within its noise. All are watched entries.

    An `exact` one, over all the rows, owes nothing to chance, so it must be well within.
    """
    seen = (variance > 0) | (slope != 0)
    if not seen.any():  # no batch has a gradient: a perfect fit, or else a saddle or a wrong jac
        return f == 0
    ratios = slope[seen] ** 2 / variance[seen]
    allowed = 0.25 if exact else 1 + 3 / math.sqrt(ratios.size)
    # Among n, chance alone makes the largest about 2·log(n) times the mean.
    return bool(max(ratios.mean(), ratios.max() / (2 + 2 * math.log(ratios.size))) <= allowed)


class Passes(Saved):
    """Evaluates over all the rows, a batch at a time."""

    version = 1

    SAMPLE = 8  # batches from x0 that may already show that the run did better

    def __init__(self, descent: Stochastic) -> None:
        self.descent, self.objective = descent, descent.objective
        feed = self.objective.feed
        self.sampler = feed.sampler if isinstance(feed, Minibatches) else None
        self.rows = self.sampler.total if self.sampler else 1
        self.size = self.sampler.batch_size * self.objective.bulk if self.sampler else 1
        self.count = -(-self.rows // self.size)
        self.variance = np.zeros(0)  # of the latest estimate's watched gradient entries

    def at(self, x: Array) -> Estimate:
        f = jumps = previous = 0.0
        g = np.zeros_like(x)
        squares = watched(g)
        for k in range(self.count):
            share = min(self.size, self.rows - k * self.size) / self.rows
            loss, gradient = self.objective(x, self._batch(k))
            f += share * loss
            squares += share * watched(gradient) ** 2
            gradient *= share
            g += gradient
            del gradient
            # Neighbours' differences measure the noise even when the rows are sorted.
            if k:
                jumps += (loss - previous) * (loss - previous) / (1 / share + self.rows / self.size)
            previous = loss
        self.variance = squares / self.count
        return Estimate(f, g, math.sqrt(jumps / max(self.count - 1, 1)))

    def start(self, x0: Array, x: Array, end: Estimate) -> Start:
        """Compare with `x0`. `end` must be the latest estimate, at `x`."""
        penalty = self.descent.regulariser.penalty
        if self.count > 2 * self.SAMPLE:
            picks = np.random.default_rng(0).choice(self.count - 1, self.SAMPLE, replace=False)
            losses = np.array([self.objective.value(x0, self._batch(k)) for k in picks])
            f0 = float(losses.mean()) + penalty(x0)
            if f0 - end.f - penalty(x) > end.error + 2 * losses.std(ddof=1):
                return Start(f0, end.error, False)
        stationary = self._at_minimum(x, end)
        first = self.at(x0)
        stationary |= self._at_minimum(x0, first)
        return Start(first.f + penalty(x0), min(first.error, end.error), stationary, first)

    def _at_minimum(self, x: Array, latest: Estimate) -> bool:
        slope = watched(self.descent.regulariser.residual(x, latest.g))
        return _is_stationary(latest.f, slope, self.variance, exact=True)

    def _batch(self, k: int) -> Array | None:
        return self.sampler.between(k * self.size, (k + 1) * self.size) if self.sampler else None


class Recent(Saved):
    """Averages the last twentieth to tenth of the steps, where no pass is possible.

    Sums are kept for the current stretch and the one before; `counts` has all earlier ones too.
    """

    version = 1
    saved = ("counts", "losses", "gradients", "squares", "total", "origin", "steepest")

    STRETCH = 0.05  # of the steps so far
    SHORTEST = 4  # steps
    ENOUGH = 100  # steps, before a gradient within the noise means anything

    def __init__(self, descent: Stochastic) -> None:
        self.descent = descent
        self.counts = [0, 0, 0]
        self.origin = 0.0
        self.steepest = 0.0  # the largest entry of any gradient
        feed = descent.objective.feed
        self.period = feed.per_epoch if isinstance(feed, Cycle) else 1
        self.losses = np.zeros((2, 2))  # sums and squares, about `origin`
        self.gradients = np.zeros((2, descent.x.size), descent.x.dtype)
        self.squares = np.zeros((2, watched(descent.x).size))
        self.total = np.zeros_like(self.squares[0])  # of the watched entries, over the whole run
        descent.observer = self.add

    def add(self, f: float, g: Array) -> None:
        """No call or loop comes between the changes here, so Ctrl-C cannot either."""
        sample, nit = watched(g), self.descent.nit
        self.steepest = max(self.steepest, peak(g))
        # Once there are many passes, stretches are whole ones, which no order of batches biases.
        aligned = nit % self.period == 0 or nit < 10 * self.period
        if aligned and self.counts[0] >= max(self.SHORTEST, self.STRETCH * nit):
            self._cut()
        if not self.counts[1] and not self.counts[0]:
            self.origin = f
        self.counts[0] += 1
        self.losses[0, 0] += f - self.origin
        self.losses[0, 1] += (f - self.origin) * (f - self.origin)
        self.gradients[0] += g
        self.squares[0] += sample * sample
        self.total += sample

    def _cut(self) -> None:
        count, (total, squares) = self.counts[0], self.losses[0]
        self.origin += float(total) / count
        self.losses[:] = (0, 0), (0, squares - total * total / count)
        self.counts = [0, count, self.counts[1] + self.counts[2]]
        self.gradients[1], self.gradients[0] = self.gradients[0], 0
        self.squares[1], self.squares[0] = self.squares[0], 0

    def at(self, x: Array) -> Estimate:
        count = self.counts[0] + self.counts[1]
        if not count:
            return Estimate(math.nan, np.full_like(x, np.nan), math.inf, math.inf)
        shift, square = (self.losses.sum(axis=0) / count).tolist()
        g = self.gradients.mean(axis=0)
        g *= 2 / count
        if count < 2:
            return Estimate(self.origin + shift, g, math.inf, math.inf)
        error = math.sqrt(max(square - shift * shift, 0) / (count - 1))
        g_error = math.sqrt(self._variance(g).max() / (count - 1))
        return Estimate(self.origin + shift, g, error, g_error if count >= 30 else math.inf)

    def start(self, x0: Array, x: Array, end: Estimate) -> Start:
        """The first step, or the mean of the first 2, 4, 8, ...: whichever shows the most."""
        descent, recent = self.descent, self.counts[0] + self.counts[1]
        history = descent.history.arrays()
        means = [(descent.first_loss, 1)] + [
            (history["fun"][: 1 << k].mean(), history["step"][(1 << k) - 1])
            for k in range((len(history["step"]) // 4).bit_length())
        ]
        # Several looks at noise that may have heavy tails: ask for five standard errors.
        starts = [(f, 5 * end.error * math.sqrt(1 + recent / count)) for f, count in means]
        f0, noise = max(starts, key=lambda start: start[0] - start[1])
        if f0 - end.f <= noise:  # no fall shows; a rise is measured from x0 itself
            f0, noise = starts[0]
        # Easier batches may simply have come later: x's move can account for only so much,
        # even if jac is a small multiple of the gradient.
        if f0 - end.f > 1e3 * self.steepest * float(abs(x - x0).sum()):
            f0 = end.f
        steps, mean = sum(self.counts), np.zeros_like(x)
        mean[sample_of(x)] = self.total / max(steps, 1)
        slope = watched(descent.regulariser.residual(x, mean, out=mean))
        variance = self._variance(end.g) / max(steps, 1)
        stationary = steps >= self.ENOUGH and _is_stationary(end.f, slope, variance, exact=False)
        return Start(float(f0) + descent.regulariser.penalty(x0), noise, stationary)

    def holds_at(self, x: Array) -> bool:
        """Whether a few batches give a loss at `x` that is not far above the recent ones."""
        objective, recent = self.descent.objective, self.at(x)
        losses = [objective.value(x, objective.feed.spare(k)) for k in range(Passes.SAMPLE)]
        spread = recent.error * math.sqrt(self.counts[0] + self.counts[1])
        rounding = 100 * objective.layout.precision * abs(self.descent.first_loss)
        return bool(np.mean(losses) <= recent.f + 5 * spread + rounding)

    def _variance(self, mean: Array) -> Array:
        count = max(self.counts[0] + self.counts[1], 1)
        variance: Array = self.squares.sum(axis=0) / count - watched(mean) ** 2
        return variance.clip(0)
