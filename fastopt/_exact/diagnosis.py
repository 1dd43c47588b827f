"""Why an exact run stalled: steps in `fun`, or an entry of `jac` that is not its slope."""

import math
from typing import NamedTuple

import numpy as np

from fastopt._exact.steps import ROUNDINGS, Exact
from fastopt._objective import noise
from fastopt._objective.stencil import precision_of
from fastopt._run.budget import Budget
from fastopt._run.problem import Problem
from fastopt._types import Array
from fastopt._vectors import dot, own_sizes

REACHES = (1e-6, 1e-4, 1e-2, 0.25)  # of the looks, as shares of the variables' sizes
ZOOMS = 8  # by a factor of four each, on what may be a jump


class Disagreement(NamedTuple):
    entry: int
    given: float
    measured: float


class Diagnosis:
    """Looks along one fixed random line through x, which stays inside the bounds."""

    def __init__(self, problem: Problem, descent: Exact, budget: Budget) -> None:
        self.budget, self.x = budget, descent.x.astype(float)
        way = own_sizes(self.x, problem.reach)
        if descent.x0 is not None:
            np.maximum(way, abs(descent.x0), out=way)
        rng = np.random.default_rng(0)
        way *= rng.uniform(0.5, 1, way.size) * rng.choice([-1, 1], way.size)
        if problem.box:
            below, above = self.x - problem.box.lower, problem.box.upper - self.x
            roomier = np.where(above > below, abs(way), -abs(way))
            way = np.where(abs(way) > np.minimum(below, above), roomier, way).clip(-below, above)
        self.way, self.dtype = way, descent.x.dtype
        self.precision = problem.layout.precision
        self.level = noise.level(descent.f + descent.penalty, descent.first_loss)
        self.rounding = self._rounding(descent.f)

    def jump(self) -> float:
        """The size of a discontinuity near x that is more than rounding, or 0 if none is found.

        Of an interval's quarters, the one with a jump changes unlike the others. A jump keeps its
        size as the interval closes in on it, and any other oddity shrinks.
        """
        for reach in REACHES:
            ends = 0.0, reach
            odds: list[float] = []
            while len(odds) < ZOOMS and ends[1] - ends[0] > 100 * self.precision:
                marks = np.linspace(*ends, 5)
                changes = np.diff([self._value(self.x + t * self.way) for t in marks])
                oddity = abs(changes - np.median(changes))
                k = int(np.argmax(oddity))
                odds.append(float(oddity[k]))
                ends = marks[k], marks[k + 1]
                if not odds[-1] > max(self.rounding, odds[0] / 4):
                    break
            else:
                if len(odds) == ZOOMS:
                    return odds[-1]
        return 0.0

    def disagreement(self, jump: float) -> Disagreement | None:
        """An entry of the gradient that `fun` contradicts by more than its `jump`s could."""
        for reach in REACHES[:-1]:
            centre = (self.x + 2 * reach * self.way).astype(self.dtype)  # off any kink or bound
            f, g = self.budget.probe(centre)
            allowed = 2 * jump + self._rounding(f)
            look = centre, f, g, reach, allowed
            low, high = 0, self.x.size
            while high - low > 1:  # bisection, into the half that disagrees more
                middle = (low + high) // 2
                halves = (low, middle), (middle, high)
                low, high = max(halves, key=lambda half: self._excess(*look, *half)[0])
            excess, slope = self._excess(*look, low, high)
            if excess > 0:
                return Disagreement(low, float(g[low]), slope / self.way[low])
        return None

    def _excess(
        self, centre: Array, f: float, g: Array, reach: float, allowed: float, low: int, high: int
    ) -> tuple[float, float]:
        """How far g's slope, along some entries of the line, lies outside that of `fun`; and that.

        The true slope lies between the forward and the backward difference, as any subgradient
        does. The margin of a hundredth leaves room for a gradient that is only approximate.
        """
        step = np.zeros_like(self.way)
        step[low:high] = reach * self.way[low:high]
        forward, backward = self._value(centre + step) - f, f - self._value(centre - step)
        mean, promised = (forward + backward) / 2, dot(g, step)
        margin = abs(forward - backward) + 0.01 * max(abs(mean), abs(promised)) + allowed
        excess = abs(promised - mean) - margin
        return excess if math.isfinite(excess) else -math.inf, mean / reach

    def _rounding(self, f: float) -> float:
        precision = precision_of(f, self.precision)
        return ROUNDINGS * (precision * abs(f) + self.precision * self.level)

    def _value(self, x: Array) -> float:
        return self.budget.probe_value(x.astype(self.dtype))
