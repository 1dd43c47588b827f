"""What a result holds under the name of one of SciPy's methods, since its callers read it."""

from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from fastopt._constrained.steps import ConstrainedSteps
from fastopt._exact.judge import NO_INVERSE
from fastopt._input.box import widths
from fastopt._run.descent import Descent
from fastopt._run.endings import Ending, Outcome
from fastopt._run.inverse import InverseHessian, LimitedInverse, PackedInverse
from fastopt._run.problem import Problem

COUNT_HESSIANS = "newton-cg", "dogleg", "trust-ncg", "trust-krylov", "trust-exact", "trust-constr"
DENSE = 200  # variables, up to which an estimate is an array
ESTIMATED = "hess_inv is the model's estimate, and is not fit for standard errors."


def add_to(result: OptimizeResult, problem: Problem, descent: Descent, outcome: Outcome) -> None:
    name, constraints = problem.scipys_name, problem.constraints
    if name in COUNT_HESSIANS:
        result.setdefault("nhev", 0)
    if name == "trust-constr":
        result.update(trust_constr_fields(descent), grad=result.jac)
    if name == "slsqp":
        result.setdefault("multipliers", np.zeros(0))
    if outcome.g is not None and (
        descent.objective.differenced or (constraints and constraints.are_differenced)
    ):
        outcome.g[widths(problem.box, outcome.g.size) == 0] = np.nan  # no difference fits
    if name not in ("bfgs", "l-bfgs-b") or not problem.options.get("hess_inv", True):
        return
    if "hess_inv" not in result and not (constraints or outcome.ending is Ending.INTERRUPTED):
        result["hess_inv"] = _estimate(descent)
        result["message"] = f"{result.message.replace(NO_INVERSE, '.')} {ESTIMATED}"
    if name == "l-bfgs-b" and isinstance(result.get("hess_inv"), np.ndarray):
        result["hess_inv"] = result.hess_inv.view(InverseHessian)


def trust_constr_fields(descent: Descent) -> dict[str, Any]:
    """Its callback gets these too. Its multipliers `v` have the other sign."""
    fields = {"niter": descent.nit, "nfev": descent.objective.nfev}
    if not isinstance(descent, ConstrainedSteps):
        return fields | {"constr": [], "v": [], "constr_violation": 0.0}
    places = descent.constraints.places
    return fields | {
        "constr": [descent.values[place].copy() for place in places],
        "v": [-descent.multipliers[place] for place in places],
        "constr_violation": descent.violation,
    }


def _estimate(descent: Descent) -> Any:
    """The model's inverse Hessian, or the identity if the run has built none."""
    driver, size = getattr(descent, "driver", None), descent.x.size
    parts: Any = driver.estimate if driver else (np.ones(size), [])
    found = LimitedInverse(*parts) if isinstance(parts, tuple) else PackedInverse(parts, size)
    return found if size > DENSE else found.todense()
