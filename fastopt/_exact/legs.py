"""The automatic rate of an exact run: its legs, and the units in which it steps."""

from typing import Any

import numpy as np

from fastopt._exact import units
from fastopt._exact.steps import Adaptive
from fastopt._exact.terrain import Terrain
from fastopt._run.budget import Budget
from fastopt._run.problem import Problem
from fastopt._state.parts import Saved
from fastopt._types import Array
from fastopt._vectors import extent, first_sizes, peak

FIRST_STEP = 1e-2  # in the coordinates' units
SHORTEST = 50  # steps in a leg, and the most variables that are always worth measuring
LONG_RUN = 200  # in legs that begin this late, f may rise by a part of its recent fall
RECALL = 0.95  # how much of that fall is remembered at each step


class Legs(Saved):
    """A run is a series of legs, each as long as all before it.

    A leg begins with fresh units and a cleared rule, whose gradient is scaled to a largest entry
    of 1. So every rule's direction is about 1 long, and the rate is the length of a step.
    A coordinate's unit is `length` times its `scale`.
    """

    version = 1
    saved = ("size", "length", "scale")

    def __init__(self, problem: Problem, descent: Adaptive, budget: Budget) -> None:
        self.problem, self.descent, self.budget = problem, descent, budget
        self.size: Array | None = None
        self.length = 1.0
        self.scale: Array | None = None

    def load(self, saved: dict[str, Any]) -> None:
        super().load(saved)
        self.descent.unit = self.length
        self.descent.direction.precondition(self.scale)

    @property
    def due(self) -> int:
        return max(self.descent.leg_end, self.descent.nit + 1)

    def review(self) -> None:
        descent, problem = self.descent, self.problem
        if descent.nit < descent.leg_end or descent.pending:
            return
        size, length, scale = self._units()
        slope = descent.regulariser.residual(descent.x, descent.g, out=descent.other)
        if scale is not None:
            slope *= scale
        descent.direction.normalise(peak(slope))
        descent.direction.reset()
        descent.direction.precondition(scale)
        descent.unit = length
        step = max(descent.last_step, 100 * problem.layout.precision)
        descent.rate = length * (step if descent.last_step else FIRST_STEP)
        descent.doubling, descent.slack = True, 0.0
        descent.recall = RECALL if descent.nit >= LONG_RUN else 0.0
        end = descent.nit + max(descent.nit, SHORTEST, 2 * min(slope.size, SHORTEST))
        # All the above can be repeated after an interruption.
        if size is not None:
            descent.objective.rescale(size)
        self.size, self.length, self.scale, descent.leg_end = size, length, scale, end

    def _units(self) -> tuple[Array | None, float, Array | None]:
        x, reach = self.descent.x, self.problem.reach
        top = extent(x, reach)
        if x.size > max(SHORTEST, self.descent.nit // 4):  # n gradients are too dear
            return None, top, None
        size = (
            first_sizes(x, reach, self.problem.layout.precision) if self.size is None else self.size
        )
        size, scale, _ = units.measure(Terrain(self.problem, self.descent, self.budget), size, top)
        relative = np.maximum(scale / scale.max(), np.sqrt(np.finfo(x.dtype).tiny))
        return size, float(scale.max()), relative.astype(x.dtype)
