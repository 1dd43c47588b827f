"""The `OptimizeResult` that a run returns."""

import math

from scipy.optimize import OptimizeResult

from fastopt._constrained.steps import ConstrainedSteps
from fastopt._loop import scipy_fields
from fastopt._loop.reading import Start
from fastopt._objective.objective import Objective
from fastopt._rows.full_batch import FullBatch
from fastopt._run.descent import Descent
from fastopt._run.endings import Ending, Outcome
from fastopt._run.problem import Problem
from fastopt._run.records import History
from fastopt._run.result import Result
from fastopt._state import State
from fastopt._vectors import detached


def build_result(
    problem: Problem, descent: Descent, outcome: Outcome, state: State | None
) -> OptimizeResult:
    # An exact run counts a step once it is evaluated, so the one that failed is not yet counted.
    step = descent.nit + descent.pending
    advice = (
        "Check that fun is finite on every batch, or give a small lr."
        if problem.automatic
        else "Lower lr, or leave it out."
    )
    result = _result(problem, descent.objective, outcome, descent.history, state)
    blanks = {"step": step, "next": step + 1, "advice": advice, "jump": "", **outcome.details}
    notes, objective = list(outcome.notes), descent.objective
    if objective.errors:
        notes.append(f"Steps were shortened at {objective.errors} trial points where fun raised.")
    if objective.noisy and problem.pairs:
        notes.append("fun is noisy, so the run was stochastic, with no quasi-Newton finish.")
    result["message"] = " ".join([outcome.ending.message.format(**blanks), *notes])
    result["npolish"] = descent.npolish
    if "data" in problem.options:
        negligible = outcome.ending is Ending.CONVERGED and not isinstance(objective, FullBatch)
        result["distance"] = 0.0 if negligible else outcome.distance
    if outcome.hess_inv is not None:
        result["hess_inv"] = outcome.hess_inv
    if problem.hessian:
        result["nhev"] = problem.hessian.nhev
        if result.status == 2:
            result["message"] += (
                " hess and hessp are trusted: check the one given, or leave it out."
            )
    if isinstance(descent, ConstrainedSteps):
        result["multipliers"] = descent.constraints.as_slsqp(descent.multipliers)
        result["maxcv"] = descent.violation
    if problem.scipys_name:
        scipy_fields.add_to(result, problem, descent, outcome)
    return result


def unstarted_result(problem: Problem, objective: Objective, start: Start) -> OptimizeResult:
    """For an exception that came before the first step."""
    outcome = Outcome(Ending.INTERRUPTED, start.x, math.nan, None)
    return _result(problem, objective, outcome, History(averaged=False), start.state)


def _result(
    problem: Problem, objective: Objective, outcome: Outcome, history: History, state: State | None
) -> OptimizeResult:
    ending, x, f, g = outcome[:4]
    return Result(
        message=ending.message,
        success=ending.status == 0,
        status=ending.status,
        reason=ending.reason,
        fun=f,
        x=problem.layout.unflatten(detached(x)),
        nit=history.count,
        npolish=0,
        jac=None if g is None else problem.layout.unflatten(g),
        nfev=objective.nfev,
        njev=objective.njev,
        history=OptimizeResult(history.arrays()),
        state=state,
    )
