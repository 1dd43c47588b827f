"""The `OptimizeResult` that a run returns."""

import math

from scipy.optimize import OptimizeResult

from fastopt._objective.objective import Objective
from fastopt._run.descent import Descent
from fastopt._run.endings import Ending, Outcome
from fastopt._run.problem import Problem
from fastopt._run.records import History
from fastopt._state import State


def build_result(
    problem: Problem,
    objective: Objective,
    descent: Descent | None,
    outcome: Outcome | None,
    state: State | None,
) -> OptimizeResult:
    """`descent` and `outcome` are None if an exception came before the first step."""
    ending, x, f, g = outcome or Outcome(Ending.INTERRUPTED, problem.x0, math.nan, None)
    nit, history = (descent.nit, descent.history) if descent else (0, History(averaged=False))
    # An exact run counts a step once it is evaluated, so the one that failed is not yet counted.
    step = nit + bool(descent and descent.pending)
    advice = (
        "Check that fun is finite on every batch, or give a small lr."
        if problem.automatic
        else "Lower lr, or leave it out."
    )
    return OptimizeResult(
        message=ending.message.format(step=step, next=step + 1, advice=advice),
        success=ending.status == 0,
        status=ending.status,
        fun=f,
        x=problem.layout.export(x),
        nit=nit,
        jac=None if g is None else problem.layout.unflatten(g),
        nfev=objective.nfev,
        njev=objective.njev,
        history=OptimizeResult(history.arrays()),
        state=state,
    )
