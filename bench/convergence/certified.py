"""NIST's nonlinear fits: who solves them, and who claims a success that is not one."""

import errno
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares

import fastopt

from ..problems.nist import MODELS, Fit, fits
from ..problems.problem import Problem
from ..report import Report
from ..settings import Settings
from .smooth import SCIPY, Solver
from .workers import on_all_cores

SOLVERS = {
    "fastopt": partial(fastopt.minimize, maxiter=10_000),
    "Adam, lr=1e-3": partial(fastopt.minimize, maxiter=10_000, lr=1e-3),
    **SCIPY,
}


class Outcome(NamedTuple):
    """`excess` is the sum of squares over the certified one, less 1."""

    excess: float
    evaluations: int
    success: bool
    false: bool

    @property
    def solved(self) -> bool:
        return self.excess <= 1e-3

    def __str__(self) -> str:
        verdict = "**false success**" if self.false else "success" if self.success else "no success"
        return f"{max(self.excess, 0):.0e} in {self.evaluations:,}, {verdict}"


def attempt(fit: Fit, problem: Problem, solver: Solver) -> Outcome:
    """A success is false if Levenberg–Marquardt, started from it, gains over 1%."""

    def residuals(b: Any) -> Any:
        return fit.residuals(b[:, None])[:, 0]

    with np.errstate(all="ignore"):
        result = solver(problem.value_and_grad, problem.x0, jac=True)
        false = bool(result.success)
        if false and np.isfinite(result.fun):
            tight = {"ftol": 1e-14, "xtol": 1e-14, "gtol": 1e-14, "max_nfev": 5_000}
            polished = least_squares(residuals, result.x, "cs", method="lm", x_scale="jac", **tight)
            false = bool(2 * polished.cost < 0.99 * result.fun)
    return Outcome(
        float(result.fun / problem.minimum - 1), result.nfev, bool(result.success), false
    )


def _row(fit: Fit, start: int, solvers: list[str]) -> dict[str, Any]:
    problem = fit.problems()[start]
    return {"fit/start": problem.name, **{s: attempt(fit, problem, SOLVERS[s]) for s in solvers}}


def nist(settings: Settings, report: Report) -> None:
    """Every fit in the data folder, from both starts."""
    if not (found := fits(settings.data / "nist")):
        raise FileNotFoundError(errno.ENOENT, "", str(settings.data / "nist" / "*.dat"))
    if missing := sorted(set(MODELS) - {fit.name for fit in found}):
        with report.skipping(", ".join(missing)):
            raise FileNotFoundError(errno.ENOENT, "", str(settings.data / "nist" / "<name>.dat"))
    names = [name for name in SOLVERS if not (settings.quick and "lr" in name)]
    rows = on_all_cores(_row, [(fit, start, names) for fit in found for start in (0, 1)])
    report.table("NIST: relative excess over the certified sum of squares, and evaluations", rows)
    totals = [
        {
            "solver": name,
            "solved to 0.1%": sum(row[name].solved for row in rows),
            "solved and says so": sum(row[name].solved and row[name].success for row in rows),
            "false successes": sum(row[name].false for row in rows),
        }
        for name in names
    ]
    report.table(f"NIST: totals of {len(rows)} runs", totals)
    _, solved, said, false = totals[0].values()
    if not missing:
        report.target("NIST: solved, of 54", solved, "≥", 32)
    report.target("NIST: false successes", false, "≤", 0)
    report.target("NIST: share of the solved that report success", said / max(solved, 1), "≥", 0.75)
