"""The penalised objective around the current point, for probing."""

import math

import numpy as np

from fastopt._exact.steps import Exact
from fastopt._input.layout import Box
from fastopt._run.budget import Budget
from fastopt._run.problem import Problem
from fastopt._types import Array


class Terrain:
    """`f` and `g` at `x`, and their values elsewhere, with the penalties but not projected.

    With l1, the box shrinks to the orthant of x, where the penalty is smooth. `accuracy` is the
    gradient's, relative to its size: finite differences are central here.
    """

    def __init__(self, problem: Problem, descent: Exact, budget: Budget) -> None:
        self.regulariser, self.budget, self.objective = (
            descent.regulariser,
            budget,
            descent.objective,
        )
        self.precision, self.accuracy = problem.layout.precision, self.objective.accuracy
        self.x, self.f, self.g = descent.x, descent.f + descent.penalty, descent.g
        self.scratch = np.empty_like(self.x) if descent.pending else descent.other
        if self.objective.is_rough:
            self.g = self.gradient(self.x)
        elif self.regulariser.penalised:
            self.g = self.regulariser.residual(self.x, self.g, project=False)
        self.box = problem.box
        if self.regulariser.has_l1:
            self.box = self._orthant(self.regulariser.l1_weights() > 0)

    def value(self, y: Array) -> float:
        return self.budget.probe_value(y) + self.regulariser.penalty(y)

    def gradient(self, y: Array) -> Array:
        """A new array."""
        with self.objective.accurately():
            f, g = self.budget.probe(y)
        if not math.isfinite(f):
            g.fill(np.nan)
        return (
            self.regulariser.residual(y, g, project=False, out=g)
            if self.regulariser.penalised
            else g
        )

    def near(self, y: Array, direction: Array, length: float = 1.0) -> Array:
        """`y + length·direction`, brought inside the box. The next call overwrites it."""
        point = np.multiply(direction, length, out=self.scratch, casting="same_kind")
        point += y
        return self.inside(point)

    def inside(self, y: Array) -> Array:
        """Clip in place."""
        return np.clip(y, *self.box, out=y) if self.box else y

    def free(self, y: Array, g: Array) -> Array:
        """Which coordinates no bound holds."""
        if not self.box:
            return np.broadcast_to(True, y.shape)
        lower, upper = self.box
        held: Array = (lower == upper) | ((y <= lower) & (g > 0)) | ((y >= upper) & (g < 0))
        return ~held

    def change(self, y: Array, g: Array, step: Array) -> Array:
        """The gradient's change over a short step from `y`, where it is `g`.

        `step` may be the scratch array, which is overwritten.
        """
        if self.box and ((y + step < self.box.lower) | (y + step > self.box.upper)).any():
            y = self.inside(self.inside(y + step) - step)  # slide both ends back inside
            g = self.gradient(y)
        ahead = self.inside(np.add(y, step, out=self.scratch))
        change = self.gradient(ahead)
        change -= g
        return change

    def is_resolved(self, rounding: float) -> bool:
        """Whether the finite differences' steps are short enough to see the shape of f.

        They follow |x|, so they can step right over a narrow peak that lies far from 0. Then a
        shorter step finds much more curvature.
        """
        if not self.objective.blur(0, 1.0):
            return True
        step = np.zeros(self.x.size)

        def bend(length: float) -> float:
            ends = [self.value(self.near(self.x, step, side * length)) for side in (1, -1)]
            return abs(sum(ends) - 2 * self.f)

        for i, here in enumerate(self.x):
            step[i] = h = self.objective.blur(i, float(here))
            roomy = not self.box or self.box.lower[i] + h <= here <= self.box.upper[i] - h
            wide = bend(1) if roomy else 0.0
            if wide > 1e-6 * abs(self.f) + rounding and bend(1 / 8) > wide / 16 + rounding:
                return False
            step[i] = 0
        return True

    def _orthant(self, has_l1: Array) -> Box:
        side = np.where(self.x == 0, -self.g, self.x)
        free = self.x.dtype.type(np.inf)
        lower, upper = self.box or (-free, free)
        return Box(
            np.where(has_l1 & (side >= 0), np.maximum(lower, 0), lower),
            np.where(has_l1 & (side <= 0), np.minimum(upper, 0), upper),
        )
