"""Tells noise in `fun` from rounding."""

import math

from fastopt._objective.objective import Objective
from fastopt._types import Array
from fastopt._vectors import peak


def agrees(first: float | Array, second: float | Array, precision: float) -> bool:
    """Whether two evaluations at one point differ by no more than a reordered sum might."""
    rounding = min(1e4 * precision, 0.1 * math.sqrt(precision))
    return not peak(first - second) > rounding * peak(first)


def listen(objective: Objective, x: Array, f: float, g: Array, times: int) -> None:
    """Evaluate again at `x`, where it gave `f` and `g`, and tell the objective if it is noisy."""
    precision = objective.layout.precision
    for _ in range(times):
        if objective.noisy or objective.nfev + 2 * objective.cost > objective.limit:
            break
        again, slope = (objective.value(x), g) if objective.cost > 1 else objective(x)
        if not (agrees(f, again, precision) and agrees(g, slope, precision)):
            objective.allow_for(abs(f - again) / (max(abs(f), abs(again)) or 1))
        del slope
