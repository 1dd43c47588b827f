"""Exact gradients on the Moré–Garbow–Hillstrom problems and their kin."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

import fastopt

from ..peers.rules import RULES
from ..problems import mgh
from ..problems.problem import Array, Problem
from ..report import Report
from ..settings import Settings
from .workers import on_all_cores

GOAL, BUDGET = 1e-8, 20_000
GRID = 0.1, 1, 0.01, 10, 100, 1e-3  # the likely winners first, to cut the others short
UNITS = [(x, f) for x in (1, 1e-3, 1e3) for f in (1, 1e-6, 1e6)][1:]

Solver = Callable[..., Any]
SCIPY: dict[str, Solver] = {
    name: partial(optimize.minimize, method=name) for name in ("L-BFGS-B", "BFGS")
}


class Chase(NamedTuple):
    """The evaluations until the goal (infinite if never), and the least relative gap seen."""

    evaluations: float
    gap: float

    def __str__(self) -> str:
        return f"{self.evaluations:,}" if self.gap <= GOAL else f"no ({self.gap:.0e})"


class _Enough(Exception):
    pass


def _relative_gap(problem: Problem) -> Callable[[float], float]:
    start = problem.value_and_grad(problem.x0)[0] - problem.minimum
    return lambda f: (f - problem.minimum) / start


def chase(problem: Problem, solver: Solver, budget: float = BUDGET) -> Chase:
    """Count from outside, so that every probe and failed trial counts, for every solver alike."""
    gap, calls, least = _relative_gap(problem), 0, math.inf

    def counted(x: Array) -> tuple[float, Array]:
        nonlocal calls, least
        f, g = problem.value_and_grad(x)
        calls, least = calls + 1, min(least, gap(f))
        if least <= GOAL or calls >= budget:
            raise _Enough
        return f, g

    with suppress(_Enough), np.errstate(all="ignore"):
        solver(counted, problem.x0, jac=True)
    return Chase(calls if least <= GOAL else math.inf, least)


def _constant(lr: float) -> Solver:
    return partial(fastopt.minimize, lr=lr, tol=0)


def tuned(problem: Problem, known: dict[float, Chase] | None = None) -> tuple[Chase, float]:
    """Adam's best constant rate of the grid. The rates in `known` have been run already."""
    runs = dict(known or {})
    for lr in GRID:
        if lr not in runs:
            budget = min([BUDGET, *(run.evaluations for run in runs.values())])
            runs[lr] = chase(problem, _constant(lr), budget)
    return min((run, lr) for lr, run in runs.items())


def defaults(settings: Settings, report: Report) -> None:
    """Calls with nothing but a method's name."""
    result = fastopt.minimize(optimize.rosen, [-1.2, 1], method="adam")
    miss = float(np.abs(result.x - 1).max()) if result.success else math.inf
    report.target("Rosenbrock with no jac: distance from (1, 1) at success", miss, "≤", 1e-3)

    problem, rows = mgh.quadratic(50, 1e2), []
    for method in settings.methods or RULES:
        result = fastopt.minimize(
            problem.value_and_grad, problem.x0, method=method, jac=True, polish=False
        )
        gap = _relative_gap(problem)(result.fun)
        rows.append(
            {"method": method, "evaluations": result.nfev, "gap": gap, "status": result.status}
        )
    report.table("Each method alone on a 50-dimensional quadratic of condition 100", rows)
    solved = sum(row["status"] == 0 and row["gap"] <= GOAL for row in rows)
    report.target("methods that solve the quadratic, and say so", solved, "≥", len(rows))

    def wells(x: Array) -> tuple[float, Array]:  # Rastrigin's function, least at 0
        angle = 2 * np.pi * x
        return float(np.sum(x * x + 10 - 10 * np.cos(angle))), 2 * x + 20 * np.pi * np.sin(angle)

    local = {"method": fastopt.Adam(), "jac": True}
    result = optimize.basinhopping(wells, [3.2, -2.1], stepsize=1, minimizer_kwargs=local, rng=0)
    report.target("basinhopping on Rastrigin's function: final gap", float(result.fun), "≤", 1e-6)


def _compare(index: int) -> tuple[dict[str, Any], dict[str, str]]:
    """One problem's row in each of the two tables."""
    problem = mgh.problems()[index]
    usual = chase(problem, _constant(1e-3))
    best, lr = tuned(problem, {1e-3: usual})
    counts = {
        "problem": problem.name,
        "fastopt": chase(problem, fastopt.minimize),
        "Adam alone": chase(problem, partial(fastopt.minimize, polish=False)),
        "lr=1e-3": usual,
        "tuned Adam": best,
        "its lr": f"{lr:g}",
        **{name: chase(problem, partial(solver, tol=0)) for name, solver in SCIPY.items()},
    }
    endings = {"problem": problem.name}
    for name, solver in {"fastopt": fastopt.minimize, **SCIPY}.items():
        with np.errstate(all="ignore"):
            result = solver(problem.value_and_grad, problem.x0, jac=True)
        gap, verdict = _relative_gap(problem)(result.fun), "" if result.success else ", no success"
        endings[name] = f"{max(gap, 0):.0e} in {result.nfev:,}{verdict}"
    return counts, endings


def exact(settings: Settings, report: Report) -> None:
    """Automatic Adam beside constant rates and quasi-Newton methods."""
    report.note(
        "A gap is f − f* over its starting value. Tuned Adam has the best constant rate of 1e-3, "
        "1e-2, … 100 for each problem, and is not charged for the search."
    )
    classics = len(mgh.classics())
    jobs = [(k,) for k in range(classics if settings.quick else len(mgh.problems()))]
    counts, endings = map(list, zip(*on_all_cores(_compare, jobs), strict=True))
    solvers = [name for name, cell in counts[0].items() if isinstance(cell, Chase)]
    reached = {name: sum(row[name].gap <= GOAL for row in counts) for name in solvers}
    counts.append({"problem": f"reached, of {len(counts)}", **reached})
    report.table("Evaluations to a gap of 1e-8, or the least gap in 20,000 (SciPy: tol=0)", counts)
    report.table("With default stopping: the final gap, and the evaluations", endings)
    for name, where in ("fastopt", ""), ("Adam alone", ", polish=False"):
        _judge(where, [(row[name], row["tuned Adam"]) for row in counts[:classics]], report)


def units(settings: Settings, report: Report) -> None:
    """The classics in other units. Tuned Adam's count stands: rescale its lr and eps to match."""
    problems = mgh.classics()
    best = [tuned(problem)[0] for problem in problems]
    rows: list[dict[str, Any]] = [{"problem": problem.name} for problem in problems]
    for x, f in UNITS[-1:] if settings.quick else UNITS:
        name = f"x·{x:g}, f·{f:g}"
        ours = [chase(problem.rescaled(x, f), fastopt.minimize) for problem in problems]
        for row, cell in zip(rows, ours, strict=True):
            row[name] = cell
        _judge(f", {name}", list(zip(ours, best, strict=True)), report)
    report.table("Evaluations to a gap of 1e-8 in other units", rows)


def _judge(where: str, pairs: list[tuple[Chase, Chase]], report: Report) -> None:
    counts = np.array([[ours.evaluations, best.evaluations] for ours, best in pairs])
    reached = int(np.isfinite(counts[:, 0]).sum())
    report.target(f"classics{where}: reach 1e-8 in 20,000 evaluations", reached, "≥", len(pairs))
    ratio = float(np.median(counts[:, 0] / np.minimum(counts[:, 1], BUDGET)))
    report.target(f"classics{where}: median of evaluations over tuned Adam's", ratio, "<", 1)
