"""Images, fields and wave functions: does a start that looks badly scaled cost evaluations?"""

from dataclasses import replace
from functools import partial

import fastopt

from ..problems.fields import problems
from ..problems.problem import Problem
from ..report import Report
from ..settings import Settings
from .attempts import TIGHT, Attempt, Totals, attempt, scipy_solvers
from .workers import on_all_cores

QUICK = 2_000  # variables


def _target(problem: Problem) -> float:
    fall = problem.value_and_grad(problem.x0)[0] - problem.minimum
    return problem.minimum + 1e-7 * min(abs(problem.minimum), fall)


def _compare(index: int, methods: list[str]) -> dict[str, Attempt]:
    """The least value is the lowest that any solver reaches in a first run."""
    problem = problems()[index]
    solvers = {method: partial(fastopt.minimize, method=method) for method in methods}
    solvers[TIGHT] = scipy_solvers()[TIGHT]
    least = min(attempt(problem, solver).fun for solver in solvers.values())
    problem = replace(problem, minimum=least)
    return {key: attempt(problem, solver, target=_target) for key, solver in solvers.items()}


def fields(settings: Settings, report: Report) -> None:
    """fastopt with nothing but a method's name, beside L-BFGS-B at its best."""
    methods = settings.methods or ["adam", "lbfgs"]
    chosen = {k: p for k, p in enumerate(problems()) if p.x0.size <= QUICK or not settings.quick}
    rows = on_all_cores(_compare, [(index, methods) for index in chosen])
    report.table(
        "Fields: evaluations until f − f* ≤ 1e-7·min(|f*|, f₀ − f*), of those in all",
        [
            {"problem": problem.name, "variables": problem.x0.size, **row}
            for problem, row in zip(chosen.values(), rows, strict=True)
        ],
    )
    for method in methods:
        what = f"Fields, {method}"
        totals = Totals.of([row[method] for row in rows], [row[TIGHT] for row in rows])
        worst = max(row[method].to_target / row[TIGHT].to_target for row in rows)
        report.target(f"{what}: solved and says so", totals.says_so, "≥", len(rows))
        report.target(f"{what}: evaluations to the target", totals.to_target, "≤", 2)
        report.target(f"{what}: the same, at worst", worst, "≤", 4)
        report.target(f"{what}: evaluations in all", totals.in_all, "≤", 3)
