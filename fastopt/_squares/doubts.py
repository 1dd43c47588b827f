"""Settles what Levenberg–Marquardt could not: a wrong `jac`, noise, a plateau, a singular J.

The Gauss–Newton test needs a J of full rank. Without one, the solver of `minimize` judges the sum
of squares by its true curvature.
"""

import math
from typing import NamedTuple

import numpy as np

from fastopt._exact.verdict import Verdict
from fastopt._input.box import inward, project
from fastopt._minimize import minimize
from fastopt._probes import protocol, roughness
from fastopt._squares import plateau
from fastopt._squares.problem import Problem
from fastopt._squares.solver import Solver
from fastopt._types import Array
from fastopt._vectors import dot, scatter

ROUNDS = 8  # of doubts, each of which has led to a lower point
MISMATCH = 1e-3  # between `jac` and the change in the values, that shows it to be wrong
LOWER = 1 - 1e-6  # the share of a cost that a lower one is under
FINAL = {Verdict.UNFINISHED: "stopped", Verdict.MAXFEV: "budget", Verdict.BAD_START: "not_finite"}


class Fitted(NamedTuple):
    """The run whose point is the answer."""

    solver: Solver
    reason: str
    wrong_jac: bool = False  # whether differences took its place
    unused: tuple[int, ...] = ()  # the variables that had no effect at the guess, nor since


def settle(problem: Problem, solver: Solver, x0: Array) -> Fitted:
    """From the first run."""
    if solver.verdict == Verdict.CONVERGED and not (problem.given or problem.is_sparse):
        if solver.has_left(x0):
            return Fitted(solver, "converged")
    wrong_jac = False
    if _is_contradicted(problem, solver):
        if problem.is_sparse:
            return Fitted(solver, "wrong_jac")
        problem.given, wrong_jac = None, True
        problem.revise(scheme="2-point")
        solver = problem.descend(solver.x)
    if solver.verdict not in (*FINAL, Verdict.CONVERGED):
        if (noise := _measure_noise(problem, solver)) > 10 * solver.noise:
            problem.revise(noise=noise)
            solver = problem.descend(solver.x)
    unused = tuple(j for j in plateau.inert(solver) if solver.x[j] == x0[j])
    for _ in range(ROUNDS):
        solver, reason = _review(problem, solver, x0)
        if reason:
            return Fitted(solver, reason, wrong_jac, unused)
    return Fitted(solver, "unverified", wrong_jac, unused)


def _review(problem: Problem, solver: Solver, x0: Array) -> tuple[Solver, str | None]:
    """The run's reason, or else a run that has ended lower."""
    if solver.verdict in FINAL:
        return solver, FINAL[solver.verdict]
    if solver.verdict == Verdict.CONVERGED and (solver.is_exact or solver.has_left(x0)):
        return solver, "converged"
    starts = plateau.scan(problem, solver)
    if solver.verdict == Verdict.PLATEAU and starts is None:
        return solver, "converged"
    runs = []
    for start in starts or ():
        if problem.left > 0:
            runs.append(problem.descend(start, share=len(starts or ()) - len(runs)))
            if runs[-1].verdict in (Verdict.CONVERGED, Verdict.UNFINISHED):
                if runs[-1].here.cost < LOWER * solver.here.cost:
                    return runs[-1], None
    best = min(runs, key=lambda run: run.here.cost, default=solver)
    if best.here.cost < LOWER * solver.here.cost:
        return best, None
    return _by_curvature(problem, solver)


def _by_curvature(problem: Problem, solver: Solver) -> tuple[Solver, str | None]:
    residuals, box, unit = problem.residuals, problem.settings.box, solver.here.cost
    calls = 1 if problem.settings.probes_count or problem.given else solver.x.size + 1
    if problem.left * calls <= solver.x.size + 1:
        return solver, "budget"

    def cost(x: Array) -> float:
        return residuals.at(x).cost / unit

    def cost_and_gradient(x: Array) -> tuple[float, Array]:
        here = residuals.at(x.copy())
        if not math.isfinite(here.cost):
            return math.nan, x * math.nan
        slopes = here.residuals * (1 if here.weights is None else here.weights)
        return here.cost / unit, 2 / unit * (problem.jacobian_at(x, here).T @ slopes)

    has_gradient = bool(problem.given or problem.is_sparse)
    found = minimize(
        cost_and_gradient if has_gradient else cost,
        solver.x,
        method="lbfgs",
        jac=has_gradient or None,
        bounds=box and np.column_stack(box),
        maxfev=problem.left * (1 if has_gradient else calls),
    )
    points = found.nfev // (1 if has_gradient else calls)
    problem.nfev, problem.spent = problem.nfev + points, problem.spent + points
    if found.fun < LOWER and problem.left > 0:
        solver = problem.descend(found.x)
        if not found.success or solver.here.cost < LOWER * found.fun * unit:
            return solver, found.reason if found.reason == "runaway" else None
    return solver, str(found.reason)


def _way(problem: Problem, solver: Solver) -> Array:
    """A direction in which each variable moves by its own scale. A tenth of it is in bounds."""
    variables, here = solver.variables, solver.here
    values = here.values * (1 if here.weights is None else here.weights)
    signal = math.sqrt(here.cost + dot(values, values))
    sizes = np.fmin(np.maximum(variables["top"], abs(solver.x)), signal / variables["norm"])
    return 10 * inward(problem.settings.box, solver.x, sizes * scatter(sizes.size, 0) / 10)


def _is_contradicted(problem: Problem, solver: Solver) -> bool:
    """Whether J fails to predict the change in the values, over short steps and longer ones."""
    if not (problem.given or problem.is_sparse) or solver.verdict in FINAL or solver.is_exact:
        return False
    way, here = _way(problem, solver), solver.here
    first = problem.residuals.precision**0.4
    for share in first, first / 100, min(100 * first, 0.1), 1e-2:
        step = project(problem.settings.box, solver.x + share * way) - solver.x
        gap = problem.residuals.values(solver.x + step) - here.values - solver.jacobian.matrix @ step
        gap *= 1 if here.weights is None else here.weights
        changes = step * solver.variables["norm"]
        if not math.sqrt(dot(gap, gap)) > MISMATCH * math.sqrt(dot(changes, changes)) + 10 * solver.noise:
            return False
    return True


def _measure_noise(problem: Problem, solver: Solver) -> float:
    """The norm of the residuals' noise is the deviation of their sum with random signs."""
    here = solver.here
    signs = np.sign(scatter(here.values.size, 1)) * (1 if here.weights is None else here.weights)

    def total(x: Array) -> float:
        return dot(signs, problem.residuals.values(project(problem.settings.box, x)) - here.values)

    probing = roughness.measure(solver.x, _way(problem, solver), 1e-7, math.inf, 2.0**-52)
    return protocol.answer(probing, lambda x: (total(x), x), total)
