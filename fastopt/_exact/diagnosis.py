"""What the message of an exact run can add: steps in `fun`, or a wrong entry of `jac`."""

import math
from typing import Any

import numpy as np

from fastopt._exact.steps import Exact
from fastopt._input.box import farthest, inward
from fastopt._objective.rounding import ROUNDINGS, level_of, rounding
from fastopt._probes.gradient_check import Changes, locate, only, persists
from fastopt._probes.protocol import Probing, value
from fastopt._probes.roughness import find_jump, zoom
from fastopt._run.endings import Ending
from fastopt._run.problem import Problem
from fastopt._types import Array
from fastopt._vectors import dot, magnitudes, scatter

REACHES = 1e-6, 1e-4, 1e-2  # of the gradient check, as shares of the variables' sizes
RISE = 0.1  # of f where the search for a nearby jump ends, as a share of the level
SLIGHT = 1e-3  # the same, of a jump that is not worth that search
APPROXIMATE = 0.01  # the share by which a gradient may be off, and not be blamed


def diagnose(problem: Problem, descent: Exact) -> Probing[tuple[Ending, dict[str, Any]] | None]:
    """The ending that names the cause, and its details. It looks along one fixed random line."""
    x, precision = descent.x.astype(float), problem.layout.precision
    sizes = magnitudes(x, problem.reach)
    way = sizes if descent.x0 is None else np.maximum(sizes, abs(descent.x0))
    way = inward(problem.box, x, way * scatter(x.size, 0))
    level = level_of(descent.f, descent.first_loss)
    noise = rounding(descent.f, precision) + ROUNDINGS * precision * level
    jump = yield from find_jump(x, way, max(5 * noise, 1e-9 * level), precision, problem.box)

    def badness(changes: Changes) -> float:
        slack = APPROXIMATE * max(abs(changes.given), abs(changes.measured))
        return changes.excess(2 * jump + 5 * noise + slack)

    for reach in () if descent.objective.differenced else REACHES:
        centre = (x + 4 * reach * way).astype(descent.x.dtype)  # off any kink or bound
        entries, changes = yield from locate(centre, reach * way, problem.box, badness)
        entry, alone = int(entries[0]), only(entries, reach * way)
        if badness(changes) > 0 and (yield from persists(centre, alone, problem.box, changes)):
            step = alone[entry]
            return Ending.WRONG_ENTRY, {
                "entry": problem.layout.name(entry, "jac"),
                "given": changes.given / step,
                "measured": changes.measured / step,
            }
    return (Ending.STEPS, {"jump": f" by {jump:.2g}"}) if jump else None


def find_nearby_jump(problem: Problem, descent: Exact, hess_inv: Array) -> Probing[float]:
    """A jump in `fun` within a few standard errors of a minimum, which may hide a lower one.

    An adaptive solver inside `fun` makes it smooth only in pieces, and no test at x can show that.
    """
    x, f, level = descent.x, descent.f, level_of(descent.f, descent.first_loss)
    pull = scatter(x.size, 0) / np.sqrt(hess_inv.diagonal().clip(np.finfo(float).tiny))
    way = np.einsum("ij,j->i", hess_inv, np.where(hess_inv.diagonal(), pull, 0))
    if not (way.any() and level):
        return 0.0
    way *= math.sqrt(2 * RISE * level / dot(way, pull))

    def excess(t: float) -> Probing[float]:
        return (yield from value((x + t * way).astype(x.dtype))) - RISE * level * t * t

    low, high = (side * min(farthest(problem.box, x, side * way) / 2, 1) for side in (-1, 1))
    least = max(SLIGHT * level, 5 * rounding(f, problem.layout.precision))
    jump = yield from zoom(excess, low, high, least)
    return jump if jump < level else 0.0
