"""The results of one fit, in SciPy's forms."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import qr

from fastopt._run.result import Result
from fastopt._squares import messages
from fastopt._squares.doubts import Fitted
from fastopt._squares.normal import weighted
from fastopt._squares.problem import Problem
from fastopt._squares.settings import Settings
from fastopt._types import Array, Tree

# SciPy's `status` is above 0 for a success. It has none for the other failures.
STATUSES = {"budget": 0, "stopped": -2}
FAILED = -3


def status(reason: str, settings: Settings, is_level: bool = False) -> int:
    """A success is by `gtol` (1) if the gradient `is_level`, else by `ftol` (2) or `xtol` (3)."""
    if reason != "converged":
        return STATUSES.get(reason, FAILED)
    return 1 if is_level else 3 if settings.xtol and not settings.ftol else 2


def curvature_weights(problem: Problem, fitted: Fitted) -> Array | None:
    """Those of the rows of J under a robust loss, or None without one."""
    residuals, loss = problem.residuals, problem.settings.loss
    if loss is None:
        return None
    return loss.curvature_weights(residuals.plain(fitted.solver.here), residuals.weights)


def optimize_result(problem: Problem, fitted: Fitted, x: Tree) -> Result:
    """That of `least_squares`."""
    solver, box = fitted.solver, problem.settings.box
    here, jac = solver.here, solver.jacobian.matrix
    grad = (here.residuals if here.weights is None else here.residuals * here.weights) @ jac
    if box:
        active = (solver.x == box.upper).astype(int) - (solver.x == box.lower)
        optimality = float(abs(grad[active * grad >= 0]).max(initial=0))
    else:
        active, optimality = np.zeros(grad.size, int), float(abs(grad).max())
    return Result(
        message=messages.message(problem, fitted),
        success=fitted.reason == "converged",
        status=status(fitted.reason, problem.settings, optimality < problem.settings.gtol),
        reason=fitted.reason,
        fun=here.values,
        x=x,
        cost=here.cost / 2,
        jac=_as_in_scipy(weighted(jac, curvature_weights(problem, fitted))),
        grad=grad,
        optimality=optimality,
        active_mask=active,
        nit=problem.nit,
        nfev=problem.nfev,
        njev=None if problem.settings.minpack and not problem.given else problem.njev,
    )


def _as_in_scipy(jac: Any) -> Any:
    return jac if type(jac) is np.ndarray or not sparse.issparse(jac) else jac.tocsr()


def infodict(problem: Problem, fitted: Fitted) -> dict[str, Any]:
    """That of `curve_fit`. With `method="lm"` it has MINPACK's pivoted QR factorisation of J."""
    solver, residuals = fitted.solver, problem.residuals
    fvec = residuals.plain(solver.here)
    info = {"nfev": problem.nfev, "fvec": fvec, "reason": fitted.reason}
    if problem.settings.minpack:
        jac = weighted(solver.jacobian.matrix, residuals.weights)
        q, r, ipvt = qr(jac, mode="economic", pivoting=True)
        fjac = np.zeros(jac.shape[::-1])
        fjac[:, : len(r)] = r.T
        info |= {"nfev": residuals.calls, "fjac": fjac, "ipvt": ipvt, "qtf": fvec @ q}
    return info | ({"njev": problem.njev} if problem.given else {})
