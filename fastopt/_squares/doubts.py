"""Settles what Levenberg–Marquardt could not: a wrong `jac`, noise, a plateau, a singular J.

The Gauss–Newton test needs a J of full rank. Without one, the solver of `minimize` judges the sum
of squares by its true curvature.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.linalg import norm

from fastopt._exact.verdict import Verdict
from fastopt._input.box import inward, project
from fastopt._minimize import minimize
from fastopt._probes import protocol, roughness
from fastopt._squares import plateau
from fastopt._squares.problem import Problem
from fastopt._squares.residuals import Point
from fastopt._squares.solver import Solver
from fastopt._types import Array
from fastopt._vectors import dot, peak, scatter

ROUNDS = 8  # of doubts, each of which has led to a lower point
MISMATCH = 1e-3  # between `jac` and the change in the values, that shows it to be wrong
LOWER = 1 - 1e-6  # the share of a cost that a lower one is under
RUNAWAY = 30  # times that a variable has grown, to a singular J, since the cost levelled off
MISJUDGED = 1e10  # the most that its growth before then may exceed the guess by
CANCELLING = 1e3  # the most that its terms may exceed a model by, if some are to be redundant
NOISIEST = 1e-2  # share of the signal; more is taken for a feature of the model
EPS = float(np.finfo(float).eps)
SHARE = 4  # a run from a scan gets one in so many of the points that are left
FINAL = {Verdict.UNFINISHED: "stopped", Verdict.MAXFEV: "budget", Verdict.BAD_START: "not_finite"}


class Fitted(NamedTuple):
    """The run whose point is the answer."""

    solver: Solver
    reason: str
    wrong_jac: bool = False  # whether differences took its place
    unused: tuple[int, ...] = ()  # the variables that had no effect at the guess, nor since


def settle(problem: Problem, solver: Solver, x0: Array, start: Point) -> Fitted:
    """From the first run, which began at `x0`, whose point is `start`."""
    if solver.verdict == Verdict.CONVERGED and not (problem.given or problem.is_sparse):
        return Fitted(solver, "converged")
    wrong_jac = False
    if _is_contradicted(problem, solver):
        if problem.is_sparse:
            return Fitted(solver, "wrong_jac")
        problem.given, wrong_jac = None, True
        problem.revise(scheme="2-point")
        solver = problem.descend(solver.x)
    if solver.verdict not in (*FINAL, Verdict.CONVERGED):
        noise = _measure_noise(problem, solver, max(_signal(start), _signal(solver.here)))
        if noise > 10 * solver.noise:
            problem.revise(noise=noise)
            solver = problem.descend(solver.x)
    unused = tuple(j for j in plateau.inert(solver) if solver.x[j] == x0[j])
    for _ in range(ROUNDS):
        solver, reason = _review(problem, solver)
        if reason == "converged" and solver.verdict != Verdict.CONVERGED:
            reason = "unverified" if _rank_is_in_doubt(problem, solver) else reason
            reason = "runaway" if _has_run_away(problem, solver.x, x0) else reason
        elif reason in ("stalled", "unverified") and solver.here.cost <= EPS**2 * start.cost:
            # A root at 0 has no rounding of its own to be compared with.
            reason = "converged" if peak(solver.x) <= EPS**0.4 * peak(x0) else reason
        if reason:
            return Fitted(solver, reason, wrong_jac, unused)
    return Fitted(solver, "unverified", wrong_jac, unused)


def _has_run_away(problem: Problem, x: Array, x0: Array) -> bool:
    guessed = np.where(x0, abs(x0), 1)
    return bool((abs(x) > RUNAWAY * abs(problem.anchor).clip(guessed, MISJUDGED * guessed)).any())


def _rank_is_in_doubt(problem: Problem, solver: Solver) -> bool:
    """Where a model's terms cancel, J may be singular by rounding alone, far from any minimum."""
    if problem.is_sparse or solver.verdict != Verdict.UNEXPLAINED:
        return False
    terms = norm(solver.x * solver.variables["norm"])
    model = norm(solver.jacobian.matrix @ solver.x * solver.here.gains)  # its linear part
    cancel = terms > CANCELLING * math.hypot(model, _signal(solver.here))
    return bool(cancel) and solver.invert() is None


def _review(problem: Problem, solver: Solver) -> tuple[Solver, str | None]:
    """The run's reason, or else a run that has ended lower."""
    if solver.verdict in FINAL:
        return solver, FINAL[solver.verdict]
    if solver.verdict == Verdict.CONVERGED:
        return solver, "converged"
    starts = plateau.scan(problem, solver)
    if solver.verdict == Verdict.PLATEAU and starts is None:
        return solver, "converged" if len(plateau.inert(solver)) < solver.x.size else "plateau"
    runs = []
    for start in starts or ():  # each leaves some of the budget for the rest
        if problem.left > SHARE:
            runs.append(problem.descend(start, share=SHARE))
            if runs[-1].verdict == Verdict.UNFINISHED:
                return runs[-1], "stopped"
    best = min(runs, key=lambda run: run.here.cost, default=solver)
    if best.here.cost < LOWER * solver.here.cost:
        return problem.descend(best.x) if best.verdict == Verdict.MAXFEV else best, None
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
        slopes = here.residuals * here.gains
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


def _signal(here: Point) -> float:
    """The size of the model's values and of the residuals."""
    return math.hypot(math.sqrt(here.cost), norm(here.values * here.gains))


def _way(problem: Problem, solver: Solver, most: Array | float) -> Array:
    """A direction that moves each variable by its size, or `most`. A tenth of it is in bounds."""
    sizes = np.fmin(np.maximum(solver.variables["max_abs"], abs(solver.x)), most)
    return 10 * inward(problem.settings.box, solver.x, sizes * scatter(sizes.size, 0) / 10)


def _is_contradicted(problem: Problem, solver: Solver) -> bool:
    """Whether J fails to predict the change in the values, over short steps and longer ones."""
    if not (problem.given or problem.is_sparse) or solver.verdict in FINAL:
        return False
    if solver.is_exact and problem.residuals.y is None:
        return False  # a root needs no J, though a curve's errors do
    here, norms = solver.here, solver.variables["norm"]
    way = _way(problem, solver, _signal(here) / norms)
    first = problem.residuals.precision**0.4
    for share in first, first / 100, min(100 * first, 0.1), 1e-2:
        point = project(problem.settings.box, solver.x + share * way)
        step = point - solver.x
        change = problem.residuals.values(point) - here.values
        gap = norm((change - solver.jacobian.matrix @ step) * here.gains)
        if not gap > MISMATCH * norm(step * norms) + 10 * solver.noise:
            return False
    return True


def _measure_noise(problem: Problem, solver: Solver, signal: float) -> float:
    """The norm of the residuals' noise is the deviation of their sum with random signs."""
    here = solver.here
    signs = np.sign(scatter(here.values.size, 1)) * here.gains

    def total(x: Array) -> float:
        return dot(signs, problem.residuals.values(project(problem.settings.box, x)) - here.values)

    probing = roughness.measure(solver.x, _way(problem, solver, math.inf), 1e-8, signal, EPS)
    noise = protocol.answer(probing, lambda x: (total(x), x), total)
    return noise if noise < NOISIEST * signal else 0.0
