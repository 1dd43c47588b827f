"""Does `fun` repeat itself? If not, the objective is told that it is noisy."""

from collections.abc import Iterable

from fastopt._objective.objective import Objective
from fastopt._objective.rounding import noticeable, reordering
from fastopt._types import Array
from fastopt._vectors import peak

PATIENCE = 20  # calls in which noise may show, where a run has stalled without a cause


def agrees(first: float | Array, second: float | Array, precision: float) -> bool:
    """Whether two evaluations at one point differ by no more than a reordered sum might."""
    return not peak(first - second) > reordering(precision) * peak(first)


def recheck(objective: Objective, values: Iterable[tuple[Array, float]], least: float) -> None:
    """Evaluate again at points that gave these values, and tell the objective if it is noisy."""
    for x, f in values:
        again = objective.value(x)
        if abs(again - f) > least:
            objective.allow_for(_share(f, again))
            return


def check(
    objective: Objective, x: Array, f: float, g: Array, times: int, least: float = 0.0
) -> None:
    """The same at one point, so many `times`, and with the gradient too where it is given."""
    precision = objective.layout.precision
    for _ in range(times):
        if objective.noisy or objective.nfev + 2 * objective.cost > objective.limit:
            break
        again, slope = (objective.value(x), g) if objective.differenced else objective(x)
        same = agrees(f, again, precision) or abs(f - again) <= least
        if not (same and agrees(g, slope, precision)):
            objective.allow_for(_share(f, again))
        del slope


def check_at_start(objective: Objective, x: Array, f: float) -> None:
    """At the start of a run on differences, where a large `f` may hide noise that will matter.

    Differences have moved an inner solver's warm start, so one faint change means nothing. But such
    a solver then repeats itself.
    """
    precision = objective.layout.precision
    for least in (noticeable(f, f, precision), noticeable(0, 1, precision)):
        if objective.nfev + 2 * objective.cost > objective.limit:
            return
        again = objective.value(x)
        if agrees(f, again, precision):
            return
        if abs(f - again) > least:
            objective.allow_for(_share(f, again))
            return
        f = again


def _share(f: float, again: float) -> float:
    return abs(f - again) / (max(abs(f), abs(again)) or 1)
