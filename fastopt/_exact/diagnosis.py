"""What an exact run's message can add: steps or ripples in `fun`, or a wrong entry of `jac`."""

import math
from typing import Any

import numpy as np

from fastopt._exact.steps import Exact
from fastopt._input.box import farthest, inward
from fastopt._objective.rounding import DEVIATIONS, ROUNDINGS, level_of, rounding
from fastopt._probes.gradient_check import Changes, locate, only, persists
from fastopt._probes.protocol import Probing
from fastopt._probes.roughness import NODES, deviation, find_jump, table
from fastopt._run.endings import Ending
from fastopt._run.problem import Problem
from fastopt._types import Array
from fastopt._vectors import dot, magnitudes, peak, scatter

REACHES = 1e-6, 1e-4, 1e-2  # of the gradient check, as shares of the variables' sizes
RISE = 0.1  # of f where the search for ripples ends, as a share of the level
SLIGHT = 1e-3  # the same, of ripples that are not worth a word
WALL = 10  # levels: a rise beyond this is a wall, and no ripple
WIDEST = 0.05  # of that search, as a share of the variables' sizes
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


def nearby_roughness(problem: Problem, descent: Exact, inverse: Array) -> Probing[float]:
    """How much `fun` ripples within a few standard errors of a minimum, or 0.

    An adaptive solver inside `fun` makes it smooth only in pieces, and no test at x can show that.
    `inverse` is about that of the Hessian. One line may meet a kink, so two must agree.
    """
    x, level = descent.x, level_of(descent.f, descent.first_loss)
    errors, found = np.sqrt(inverse.diagonal()), list[float]()
    least = max(SLIGHT * level, 5 * rounding(descent.f, problem.layout.precision))
    for draw in range(3 if errors.any() else 0):
        pull = np.where(errors, scatter(x.size, draw) / errors, 0)
        way = np.einsum("ij,j->i", inverse, pull)
        longest = min(farthest(problem.box, x, way), farthest(problem.box, x, -way))
        longest = min(longest, WIDEST / peak(way / magnitudes(x, problem.reach)))
        way *= min(math.sqrt(2 * RISE * level / dot(way, pull)), longest) / NODES.size
        values = yield from table((x - NODES.mean() * 2 * way).astype(x.dtype), 2 * way)
        walled = not (values < descent.f + WALL * level).all()
        found.append(0.0 if walled else DEVIATIONS * deviation(values))
        if sum(spread > least for spread in found) == 2:
            return max(found)
        if sum(spread <= least for spread in found) == 2:
            break
    return 0.0
