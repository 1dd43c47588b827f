"""Restarts of the method, in an exact run with no `lr`."""

from typing import Any

import numpy as np

from fastopt._exact.steps import Backtracking
from fastopt._input.checks import UNLIMITED
from fastopt._run.problem import Problem
from fastopt._state.parts import Saved
from fastopt._types import Array
from fastopt._vectors import extent, own_sizes, peak

FIRST_STEP = 1e-2  # as a share of the variables' size
SHORTEST = 100  # steps between two restarts


class Restarts(Saved):
    """Each restart comes after as many steps as all before it.

    It clears the rule, and scales its gradient to a largest entry of 1. So every rule's direction
    is about 1 long, and the rate is the length of a step. Ahead of the finish, the steps are also
    preconditioned by each variable's size, so that they wreck none that is small.
    """

    version = 1
    saved = ("scale",)

    def __init__(self, problem: Problem, descent: Backtracking) -> None:
        self.problem, self.descent = problem, descent
        self.scale: Array | None = None

    def load(self, saved: dict[str, Any]) -> None:
        super().load(saved)
        self.descent.direction.precondition(self.scale)

    @property
    def due(self) -> int:
        descent = self.descent
        return UNLIMITED if descent.polishing else max(descent.restart_at, descent.nit + 1)

    def review(self) -> None:
        descent, direction, x = self.descent, self.descent.direction, self.descent.x
        if descent.nit < descent.restart_at or descent.pending or descent.polishing:
            return
        unit, scale = extent(x, self.problem.reach), None
        slope = descent.regulariser.residual(x, descent.g, out=descent.other)
        if self.problem.pairs:
            scale = (own_sizes(x, self.problem.reach) / unit).clip(np.sqrt(np.finfo(x.dtype).tiny))
            slope *= scale
        direction.normalise(peak(slope))
        direction.reset()
        direction.precondition(scale)
        step = max(descent.last_step, 100 * self.problem.layout.precision)
        descent.rate = unit * (step if descent.last_step else FIRST_STEP)
        end = descent.nit + max(descent.nit, SHORTEST)
        # All the above can be repeated after an interruption.
        self.scale, descent.unit, descent.doubling, descent.restart_at = scale, unit, True, end
