"""What a fit says of its ending, in the user's names for the parameters."""

from collections.abc import Iterable

import numpy as np

from fastopt._run.endings import Ending
from fastopt._squares import plateau
from fastopt._squares.doubts import Fitted
from fastopt._squares.normal import weighted
from fastopt._squares.problem import Problem

# By the reasons of `minimize`.
MESSAGES = {
    "converged": Ending.CONVERGED.message,
    "budget": "Reached {budget} before convergence. Raise it, or start nearer. If the parameters "
    "keep growing, the model has no best fit to these data.",
    "stalled": "Progress has stalled short of a minimum. A kink, a jump, or the edge of the "
    "model's domain may be the cause. Give bounds for an edge, or try another start.",
    "plateau": "Stalled on a plateau, where the model ignores {inert}. Try another start.",
    "saddle": "Stalled at a saddle point or a maximum. Try a slightly different start.",
    "runaway": "No minimum was found: the fit keeps improving as the parameters run away. Give "
    "bounds, or try another start or model.",
    "unverified": "This may be a minimum, but that is not verified: some parameters are nearly "
    "redundant. Centre and scale the data, drop a parameter, or try another start.",
    "wrong_jac": "The Jacobian does not predict how the function changes. Check jac or "
    "jac_sparsity against finite differences.",
    "not_finite": "The residuals or their Jacobian are not finite at the start.",
    "stopped": Ending.CALLBACK.message,
}
WRONG_JAC = (
    "jac does not predict how the function changes, so the fit was finished with finite "
    "differences. Check each column of jac, or leave it out"
)
SINGULAR = "Covariance of the parameters could not be estimated"
MOST_NAMES = 6
PART = 0.01  # of a direction in which J is singular, that gets a parameter named


def listed(problem: Problem, variables: Iterable[int]) -> str:
    *others, last = [problem.name(j) for j in variables] or ["some parameters"]
    if len(others) >= MOST_NAMES:
        others, last = others[:MOST_NAMES], f"{len(others) + 1 - MOST_NAMES:,} more"
    return f"{', '.join(others)} and {last}" if others else last


def message(problem: Problem, fitted: Fitted) -> str:
    if fitted.reason == "converged":
        return MESSAGES["converged"]
    text = MESSAGES[fitted.reason].format(
        budget=f"{problem.settings.budget_name}={problem.settings.budget}",
        inert=listed(problem, plateau.inert(fitted.solver)),
    )
    if fitted.unused and fitted.reason not in ("stopped", "not_finite"):
        text += f" At the start, {listed(problem, fitted.unused)} had no effect on the model."
    return text


def singular(problem: Problem, fitted: Fitted) -> str:
    """Why J has no inverse."""
    solver = fitted.solver
    if inert := plateau.inert(solver):
        verb = "have" if inert[1:] else "has"
        return f"{SINGULAR}: {listed(problem, inert)} {verb} no effect on the model"
    scaled = weighted(solver.jacobian.matrix, solver.here.weights) / solver.variables["norm"]
    weakest = np.linalg.eigh(np.nan_to_num(scaled.T @ scaled))[1][:, 0]
    names = listed(problem, np.flatnonzero(abs(weakest) > PART))
    return f"{SINGULAR}: the data do not determine {names} separately"
