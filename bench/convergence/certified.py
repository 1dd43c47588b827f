"""NIST's nonlinear fits: who solves them, and who claims a success that is not one."""

import errno
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares

import fastopt

from ..problems.nist import MODELS, Fit, fits
from ..problems.problem import Array, Problem
from ..report import Report
from ..settings import Settings
from .attempts import scipy_solvers
from .smooth import SCIPY, Solver
from .workers import on_all_cores

FIXED = "adam, lr=1e-3"
PEERS = {
    FIXED: partial(fastopt.minimize, maxiter=10_000, lr=1e-3),
    **scipy_solvers(),
    "BFGS": SCIPY["BFGS"],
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
    calls = 0

    def counted(b: Array) -> tuple[float, Array]:
        nonlocal calls
        calls += 1
        return problem.value_and_grad(b)

    def residuals(b: Any) -> Any:
        return fit.residuals(b[:, None])[:, 0]

    with np.errstate(all="ignore"):
        result = solver(counted, problem.x0, jac=True)
        false = bool(result.success)
        if false and np.isfinite(result.fun):
            tight = {"ftol": 1e-14, "xtol": 1e-14, "gtol": 1e-14, "max_nfev": 5_000}
            polished = least_squares(residuals, result.x, "cs", method="lm", x_scale="jac", **tight)
            false = bool(2 * polished.cost < 0.99 * result.fun)
    return Outcome(float(result.fun / problem.minimum - 1), calls, bool(result.success), false)


def _row(fit: Fit, start: int, solvers: dict[str, Solver]) -> dict[str, Any]:
    problem = fit.problems()[start]
    outcomes = {name: attempt(fit, problem, solver) for name, solver in solvers.items()}
    return {"fit/start": problem.name, **outcomes}


def nist(settings: Settings, report: Report) -> None:
    """Every fit in the data folder, from both starts."""
    if not (found := fits(settings.data / "nist")):
        raise FileNotFoundError(errno.ENOENT, "", str(settings.data / "nist" / "*.dat"))
    if missing := sorted(set(MODELS) - {fit.name for fit in found}):
        with report.skipping(", ".join(missing)):
            raise FileNotFoundError(errno.ENOENT, "", str(settings.data / "nist" / "<name>.dat"))
    methods = settings.methods or ["adam", "lbfgs"]
    solvers = {method: partial(fastopt.minimize, method=method) for method in methods}
    solvers |= {name: peer for name, peer in PEERS.items() if name != FIXED or not settings.quick}
    rows = on_all_cores(_row, [(fit, start, solvers) for fit in found for start in (0, 1)])
    report.table("NIST: relative excess over the certified sum of squares, and evaluations", rows)
    totals = [
        {
            "solver": name,
            "solved to 0.1%": sum(row[name].solved for row in rows),
            "solved and says so": sum(row[name].solved and row[name].success for row in rows),
            "false successes": sum(row[name].false for row in rows),
            "evaluations": sum(row[name].evaluations for row in rows),
        }
        for name in solvers
    ]
    report.table(f"NIST: totals of {len(rows)} runs", totals)
    for total in totals[: len(methods)]:
        method, solved, said, false, evaluations = total.values()
        what = f"NIST, {method}"
        if method == "adam" and not missing:
            report.target(f"{what}: solved and says so, of 54", said, "≥", 51)
            report.target(f"{what}: evaluations in all", evaluations, "≤", 25_000)
        report.target(f"{what}: false successes", false, "≤", 0)
        report.target(f"{what}: share of the solved that say so", said / max(solved, 1), "≥", 0.95)
