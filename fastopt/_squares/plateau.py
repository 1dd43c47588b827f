"""Looks for where a variable that has no effect begins to have one."""

import math
from collections.abc import Iterator

import numpy as np

from fastopt._input.box import project
from fastopt._squares.problem import Problem
from fastopt._squares.residuals import Point
from fastopt._squares.solver import Solver
from fastopt._types import Array
from fastopt._vectors import dot, scatter

MOST_VARIABLES = 20  # that are scanned
MOST_STARTS = 4
DECADES = 30  # that a variable is scanned over, each way,
GROWTH = 2  # but only these upwards if it has had an effect: far larger values can hang a model
UNRESOLVED = 0.01  # the relative error of a column of J, above which its variable is scanned
EFFECT = 1e-3  # the share of the residuals by which they must change


def inert(solver: Solver) -> list[int]:
    """The variables whose columns of J are lost in their errors."""
    return [int(j) for j in np.flatnonzero(solver.variables["error"] > UNRESOLVED)]


def scan(problem: Problem, solver: Solver) -> list[Array] | None:
    """Points to start again from, the lowest first; or None if the function ignores those
    variables wherever they are put.
    """
    found, is_ignored, variables, here = [], True, solver.variables, solver.here
    for j in inert(solver)[:MOST_VARIABLES]:
        decades = GROWTH if variables["max_norm"][j] else DECADES
        for ray in _rays(solver.x, j, variables["max_abs"][j], decades):
            last = None
            for x in (project(problem.settings.box, x) for x in ray):
                if x[j] == (solver.x[j] if last is None else last[0]):
                    continue
                point = problem.residuals.at(x.copy())
                is_ignored &= not _distance(point, here) > 10 * solver.noise
                if last and not _distance(point, last[1]) <= EFFECT * math.sqrt(here.cost):
                    found += [(point.cost, x)] * math.isfinite(point.cost)
                    break
                last = x[j], point
    for x in _together(problem, solver) if is_ignored else ():
        point = problem.residuals.at(x.copy())
        if _distance(point, here) > 10 * solver.noise:
            is_ignored = False
            found.append((point.cost, x))
    found.sort(key=lambda pair: pair[0])
    return None if is_ignored else [x for _, x in found[:MOST_STARTS]]


def _together(problem: Problem, solver: Solver) -> Iterator[Array]:
    """All of them move at once, for those that act only through a product."""
    variables = solver.variables
    sizes = np.where(variables["error"] > UNRESOLVED, variables["max_abs"], 0)
    signed = scatter(sizes.size, 0)
    for shares in abs(signed), -abs(signed), abs(signed) * (-1) ** np.cumsum(sizes > 0):
        yield project(problem.settings.box, solver.x + shares * sizes)


def _distance(a: Point, b: Point) -> float:
    change = a.residuals - b.residuals
    return math.sqrt(dot(change, change))


def _rays(x: Array, j: int, size: float, decades: int) -> Iterator[Iterator[Array]]:
    """The variable grows; shrinks; and comes back from near 0 with the other sign."""
    value, powers = x[j] or size, np.arange(1, 2 * DECADES + 1) / 2
    through_zero = -(10.0 ** np.r_[-powers[::-1], 0, powers[: 2 * decades]])
    for factors in 10 ** powers[: 2 * decades], 10**-powers, through_zero:
        yield (np.where(np.arange(x.size) == j, value * factor, x) for factor in factors)
