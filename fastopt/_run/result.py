"""The `OptimizeResult` that a run returns."""

from scipy.optimize import OptimizeResult

from fastopt._run.descent import Descent
from fastopt._run.endings import Outcome
from fastopt._run.problem import Problem
from fastopt._state import State


def build_result(
    problem: Problem, descent: Descent, outcome: Outcome, state: State | None
) -> OptimizeResult:
    ending = outcome.ending
    # An exact run counts a step once it is evaluated, so the one that failed is not yet counted.
    step = descent.nit + getattr(descent, "pending", False)
    advice = (
        "Check that fun is finite on every batch, or give a small lr."
        if problem.automatic
        else "Lower lr, or leave it out."
    )
    return OptimizeResult(
        message=ending.message.format(step=step, next=step + 1, advice=advice),
        success=ending.status == 0,
        status=ending.status,
        fun=outcome.f,
        x=problem.layout.export(outcome.x),
        nit=descent.nit,
        jac=None if outcome.g is None else problem.layout.unflatten(outcome.g),
        nfev=descent.objective.nfev,
        njev=descent.objective.njev,
        history=OptimizeResult(descent.history.arrays()),
        state=state,
    )
