"""Restarts of the method, in an exact run with no `lr`."""

from typing import Any

import numpy as np

from fastopt._exact import jacobi
from fastopt._exact.finish import Polished
from fastopt._exact.steps import Backtracking
from fastopt._input.checks import UNLIMITED
from fastopt._run.budget import Budget
from fastopt._run.problem import Problem
from fastopt._state.parts import Saved
from fastopt._types import Array
from fastopt._vectors import extent, magnitudes, peak

FIRST_STEP = 1e-2  # as a share of the variables' size
LEAST_SCALE = {t().itemsize: np.sqrt(np.finfo(t).tiny) for t in (np.float32, np.float64)}
SHORTEST = 100  # steps between two restarts


class Restarts(Saved):
    """Each restart comes after as many steps as all before it.

    It clears the rule, and scales its gradient to a largest entry of 1. So every rule's direction
    is about 1 long, and the rate is the length of a step. It also renews the preconditioner: the
    variables' sizes ahead of the finish, and otherwise Jacobi's, where n gradients are affordable.
    """

    version = 1
    saved = ("size", "scale")

    def __init__(self, problem: Problem, descent: Backtracking, budget: Budget) -> None:
        self.problem, self.descent, self.budget = problem, descent, budget
        self.size: Array | None = None  # as measured
        self.scale: Array | None = None  # relative to the largest

    def load(self, saved: dict[str, Any]) -> None:
        super().load(saved)
        self.descent.direction.precondition(self.scale)
        self.descent.objective.follow(self.size)

    @property
    def due(self) -> int:
        descent = self.descent
        return UNLIMITED if descent.polishing else max(descent.restart_at, descent.nit + 1)

    def review(self) -> None:
        descent, direction, x = self.descent, self.descent.direction, self.descent.x
        if descent.nit < descent.restart_at or descent.pending or descent.polishing:
            return
        unit = extent(x, self.problem.reach)
        size, scale = self._units(unit)
        slope = descent.regulariser.residual(x, descent.g, out=descent.other)
        if scale is not None:
            unit = peak(scale)
            scale = np.maximum(scale / unit, LEAST_SCALE[x.itemsize], dtype=x.dtype)
            slope *= scale
        direction.normalise(peak(slope))
        direction.reset()
        direction.precondition(scale)
        descent.objective.follow(size)
        step = max(descent.last_step, 100 * self.problem.layout.precision)
        descent.rate = unit * (step if descent.last_step else FIRST_STEP)
        descent.unit, descent.doubling = unit, True
        # All the above can be repeated after an interruption.
        self.size, self.scale, descent.restart_at = size, scale, descent.nit + self._length()

    def _length(self) -> int:
        return max(self.descent.nit, SHORTEST)

    def _units(self, top: float) -> tuple[Array | None, Array | None]:
        x = self.descent.x
        if isinstance(self.descent, Polished):
            return None, self.descent.measure_sizes(self.budget)
        if x.size > self._length() // 2:
            return None, None
        size = magnitudes(x, self.problem.reach) if self.size is None else self.size
        return jacobi.measure(self.descent, self.budget, self.problem.box, size, top)
