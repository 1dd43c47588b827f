"""The rate at which a stochastic run starts, from a line search on a few fixed batches."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastopt._objective.noise import agrees
from fastopt._run.budget import Budget
from fastopt._run.problem import Problem
from fastopt._types import Array
from fastopt._vectors import dot, peak

SHARE = 0.5  # of the line search's step
FIRST_STEPS = 8  # the rule's direction is the longest of this many; RAdam changes phase in them


class Sample(NamedTuple):
    """The mean and deviation of the penalised loss over the probing batches."""

    mean: float
    spread: float


class Probes:
    """A few batches that are always the same."""

    def __init__(self, problem: Problem, budget: Budget, count: int) -> None:
        self.problem, self.budget, self.count = problem, budget, count
        self.direction, self.feed = budget.descent.direction, budget.objective.feed
        self.regulariser = self.direction.regulariser

    def sample(self, x: Array) -> Sample:
        spare = self.feed.spare
        return self._summarise(x, [self.budget.probe_value(x, spare(k)) for k in range(self.count)])

    def first_rate(self, x: Array) -> tuple[float, Sample]:
        """Normalise the rule's gradient, and find a rate. It is NaN if `fun` is not finite."""
        precision = self.problem.layout.precision
        g, losses = np.zeros_like(x), []
        for k in range(self.count):
            f, gradient = self.budget.probe(x, self.feed.spare(k))
            g += np.divide(gradient, self.count, out=gradient)
            losses.append(f)
        del gradient
        start = self._summarise(x, losses)
        slope = peak(self.regulariser.residual(x, g, out=g))
        if not math.isfinite(start.mean + slope):
            return math.nan, start
        self.direction.normalise(slope)
        direction = self._direction(g)
        fall = dot(g, direction)
        if not fall > 0:  # nothing to measure
            return 1e-3 * (peak(x) or 1.0), start
        noise = 8 * precision * abs(start.mean)
        guess = (start.spread if start.spread > noise else abs(start.mean) or 1.0) / fall
        spare = self.feed.spare
        if not agrees(losses[0], self.budget.probe_value(x, spare(0)), precision):
            # fun draws its own noise, so a trial must promise a fall that can show through it.
            losses += [self.budget.probe_value(x, spare(0)) for _ in range(8 - self.count)]
            start = self._summarise(x, losses)
            noise += 2 * start.spread * math.sqrt(2 / self.count)
            guess = 3 * noise / fall
        level = start.mean + noise
        return SHARE * _search(lambda r: self._bend(x, g, direction, r, level), guess), start

    def _summarise(self, x: Array, losses: list[float]) -> Sample:
        return Sample(
            float(np.mean(losses)) + self.regulariser.penalty(x), float(np.std(losses, ddof=1))
        )

    def _direction(self, g: Array) -> Array:
        """The longest of the rule's first steps on `g`: momentum builds up, RMSprop dies down."""
        rule, direction = self.direction, np.empty_like(g)
        rule.reset()
        lengths = [dot(rule.preview(g, direction), g) for _ in range(FIRST_STEPS)]
        rule.reset()
        for _ in range(1 + int(np.argmax(lengths))):
            rule.preview(g, direction)
        rule.reset()
        return direction

    def _bend(self, x: Array, g: Array, direction: Array, rate: float, level: float) -> float:
        """The share of a step's promised fall that curvature takes: ½ at a parabola's minimum."""
        box = self.problem.box
        z = self.regulariser.project(x - rate * direction)
        promised = dot(g, x - z)
        if promised <= 0:  # lost in x's rounding
            return 0.0
        if box and np.array_equal(z, np.clip(x - rate / 2 * direction, *box)):  # up against it
            return 1.0
        bend = 1 + (self.sample(z).mean - level) / promised if math.isfinite(promised) else math.inf
        return bend if math.isfinite(bend) else math.inf


def _search(bend_at: Callable[[float], float], guess: float, honesty: float = 1.0) -> float:
    """Roughly the rate at which the bend is ½, if a short step keeps `honesty` of its promise."""
    rate, short, long, kept_before = guess, 0.0, math.inf, 0.0
    for trial in range(12):
        kept = (1 - bend_at(rate)) / honesty
        bend = 1 - kept
        if honesty == 1 and not short and 0 < kept < 0.5 and abs(kept - kept_before) < 0.1 * kept:
            # Shorter steps keep no more of their promise, so jac is a multiple of the gradient,
            # as when it belongs to the batch's sum. Most rules do not mind, so nor should this.
            return _search(bend_at, guess, kept)
        kept_before = kept
        if 0.35 < bend < 0.7:
            return rate * 0.5 / bend
        short, long = (rate, long) if bend < 0.5 else (short, rate)
        if long < 2 * short:
            break
        rate *= 0.5 / min(max(bend, 0.005), 50)
        if not short:  # no bracket yet: stride out faster each time
            rate = min(rate, long / 4**trial)
        elif long == math.inf:
            rate = max(rate, short * 4**trial)
        elif not 1.4 * short < rate < long / 1.4:
            rate = math.sqrt(short) * math.sqrt(long)
    return short if short and long < math.inf else guess
