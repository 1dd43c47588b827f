"""Every way a run can end: its reason, its status, and the message that says what to try next."""

import math
from collections.abc import Mapping
from enum import Enum
from types import MappingProxyType
from typing import Any, NamedTuple

from fastopt._types import Array

# The values of `res.reason`, each with its status.
STATUSES = {
    **dict.fromkeys(["converged", "patience"], 0),
    "budget": 1,
    **dict.fromkeys(["stalled", "plateau", "saddle", "runaway"], 2),
    **dict.fromkeys(["unverified", "wrong_jac", "unimproved", "infeasible"], 2),
    **dict.fromkeys(["not_finite", "diverged"], 3),
    "stopped": 99,
}

_BUDGET = "Reached {0} before convergence. Continue with state=res.state and a larger {0}."
SAMPLED = (
    "The budget left no room for a whole pass, so fun and jac are estimates from a sample of "
    "{0} of the batches."
)
DISTANCE = "The distance to a minimum is {} {:.2g} standard errors."
_UNMET = "the convergence test is not met."


class Ending(Enum):
    CONVERGED = "converged", "Converged: the estimated distance to a minimum is negligible."
    GTOL = "converged", "Converged: no entry of the gradient is above gtol."
    PATIENCE = (
        "patience",
        "Stopped early: the validation loss has not fallen for `patience` epochs.",
    )
    WITHIN_NOISE = "converged", "Converged: x is at a minimum, to within the noise of the rows."
    NO_SLOPE = "converged", "The run completed at a minimum: no slope stands out from the noise."
    NO_GAIN = "converged", "The run completed, with less left to gain than the noise of one call."

    COMPLETED = (
        "budget",
        "The run completed its budget ({budget}), and the loss {fall} "
        "{end:.4g}. x was not shown to be a minimum, which for a network is the normal ending. "
        "To go further, continue with state=res.state and a larger budget.",
    )
    PASSES = (
        "budget",
        "The finish used its passes over the rows before convergence. Continue with "
        "state=res.state and polish=True.",
    )
    MAXITER = "budget", _BUDGET.format("maxiter")
    EPOCHS = (
        "budget",
        "Ran all the epochs before convergence. Continue with state=res.state and more.",
    )
    MAXFEV = "budget", _BUDGET.format("maxfev")
    MAXTIME = "budget", _BUDGET.format("maxtime")
    UNTRIED = (
        "budget",
        "The saved run had used its budget, so x owes nothing to the new lr. Raise the budget.",
    )
    EXHAUSTED = "budget", "The batches ran out before convergence. Continue with state=res.state."

    STALLED = (
        "stalled",
        f"Progress has stalled, and {_UNMET} Rounding in fun, a kink, or the edge of its domain "
        "may be the cause. Give bounds for an edge, use l1 for a penalty, or try another x0.",
    )
    GTOL_UNMET = (
        "stalled",
        "Progress has stalled with the gradient above gtol. Raise it, or leave it out.",
    )
    ROUNDED = (
        "stalled",
        f"Progress has stalled in rounding, and {_UNMET} Centre any column whose mean is far "
        "larger than its spread, add a penalty, and if x0 is float32, make it float64.",
    )
    WRONG_ENTRY = (
        "wrong_jac",
        "Stalled, because jac is not the gradient of fun: near x, {entry} is {given:.4g}, but the "
        "slope of fun there is {measured:.4g}. Check that entry first.",
    )
    STEPS = (
        "stalled",
        "Stalled on steps in fun: near x it jumps{jump}, as from rounding, a solver's "
        "tolerance or fixed random samples. Make fun smooth, or draw its samples in batches.",
    )
    RUNAWAY = (
        "runaway",
        "No minimum was found: fun keeps falling as x runs away. Add bounds or a penalty. In a "
        "classifier, the classes may be separable, or one may have no rows or no weight.",
    )
    SADDLE = "saddle", "Stalled at a saddle point or a maximum. Start from a slightly different x0."
    PLATEAU = "plateau", "Stalled on a plateau, where fun ignores some or all of x. Try another x0."
    UNEXPLAINED = (
        "unverified",
        "x may be a minimum, but that is not verified: fun is flat in some direction, and rounding "
        "hides whether it falls there. Centre and scale the data, drop variables that are nearly "
        "redundant, or try another x0.",
    )
    FTOL = (
        "stalled",
        f"The change in fun fell below ftol, but {_UNMET} Lower ftol, or leave it out.",
    )
    XTOL = "stalled", f"The change in x fell below xtol, but {_UNMET} Lower xtol, or leave it out."
    WRONG_JAC = (
        "wrong_jac",
        "jac is not the gradient of fun: at x, fun falls in a direction in which jac says that it "
        "rises or is level. Check each entry of jac against finite differences. To hold a "
        "variable still, give it equal bounds.",
    )
    CONTRADICTED = (
        "wrong_jac",
        "The jac of {function} is not its derivative: near x, its value changes at another rate. "
        "Check each entry against finite differences.",
    )
    CONJUGATE = (
        "wrong_jac",
        "jac is the conjugate of the gradient, as from jax.grad or autograd.grad: its imaginary "
        "part has the wrong sign. Return its conjugate, or pass jac='jax' or jac='autograd'.",
    )
    GROUPED = (
        "unverified",
        "fun is no mean over rows, and its minimum depends on how they are grouped, so x is not "
        "verified. Return the mean of a loss for each row, with any weights divided by their "
        "overall mean; or pass the whole of the data in args.",
    )
    INFEASIBLE = (
        "infeasible",
        "No feasible point was found: {constraint} is violated by {violation:.3g}, and no step "
        "nearby lessens that. It may conflict with {others} or a bound; if not, try "
        "another x0.",
    )
    UNIMPROVED = (
        "unimproved",
        "The validation loss never fell below its value at x0. Check jac and validation; if you "
        "gave an lr, lower it or leave it out; or raise patience.",
    )

    UNVERIFIED = (
        "unverified",
        "The saved run had finished, and x is its answer, but that is not verified: the data in "
        "batches, or fun or validation, has changed or cannot be replayed. Go on with a larger "
        "budget, or start a new run.",
    )

    STALE = (
        "unverified",
        "fun reads Python state that changed late in the run, and its jitted copy did not follow. "
        "Pass that state in batches, or call minimize under `with jax.disable_jit()`.",
    )

    BAD_START = (
        "not_finite",
        "The value or gradient is not finite at x0. Check fun, the data and x0.",
    )
    BAD_CONSTRAINT = "not_finite", "The value or the jac of {constraint} is not finite at x0."
    NOT_FINITE = (
        "not_finite",
        "Met a non-finite value or gradient after step {step}, so step {next} could not be "
        "taken; x is the last point where both were finite. {advice}",
    )
    OVERFLOW = (
        "not_finite",
        (
            "The gradient for step {next} is so large that it would overflow the state. "
            "Set clip_norm, or rescale fun. {advice}"
        ),
    )
    DIVERGED = "diverged", "Diverged: the run ended clearly above its start. {advice}"
    BAD_VALIDATION = "not_finite", "validation never returned a finite number."

    CALLBACK = "stopped", "`callback` raised `StopIteration`."
    INTERRUPTED = (
        "stopped",
        "An exception interrupted the run. Continue with state=error.result.state.",
    )

    def __init__(self, reason: str, message: str) -> None:
        self.reason, self.status, self.message = reason, STATUSES[reason], message


class Outcome(NamedTuple):
    """How a run ended, and the flat point to return with its value and a new gradient array."""

    ending: Ending
    x: Array
    f: float
    g: Array | None
    details: Mapping[str, Any] = MappingProxyType({})  # what the ending's message leaves blank
    notes: tuple[str, ...] = ()  # sentences that follow it
    hess_inv: Array | None = None
    distance: float = math.nan  # from a minimum, in standard errors
