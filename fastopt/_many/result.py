"""The `OptimizeResult` of many problems."""

import numpy as np
from scipy.optimize import OptimizeResult

from fastopt._exact.verdict import Verdict
from fastopt._many.answers import Answers
from fastopt._run.endings import Ending
from fastopt._run.result import Result

# Other endings say what they do in `minimize`.
MESSAGES = {
    Ending.MAXITER: "Reached maxiter before convergence.",
    Ending.MAXFEV: "Reached maxfev before convergence.",
    Ending.MAXTIME: "Reached maxtime before convergence.",
    Ending.STALLED: "Progress has stalled before convergence. A wrong jac, noise, or the edge of "
    "fun's domain may be the cause. Run minimize on that problem to learn more.",
    Ending.STEPS: "Stalled on steps in fun, as from rounding.",
    Ending.BAD_START: "The start, its bounds, or the value or gradient there is not finite.",
    Ending.INTERRUPTED: "An exception interrupted the run.",
}


def build_result(
    answers: Answers, unfinished: Ending, errors: int, error: Exception | None
) -> OptimizeResult:
    """`unfinished` is the ending of the problems that have none of their own."""
    verdicts = np.asarray(answers.verdicts)
    status, reason, causes = np.empty(answers.k, int), np.empty(answers.k, "U10"), []
    for verdict in map(Verdict, np.unique(verdicts)):
        ending = unfinished if verdict is Verdict.UNFINISHED else Ending[verdict.name]
        these = verdicts == verdict
        status[these], reason[these] = ending.status, ending.reason
        if ending.status:
            count, text = np.count_nonzero(these), MESSAGES.get(ending, ending.message)
            causes.append(f"{count:,} did not, first problem {these.argmax()}: {text}")
    success = status == 0
    lines = [f"{np.count_nonzero(success):,} of {answers.k:,} problems converged.", *causes]
    if errors:
        lines.append(f"fun raised at {errors:,} points, which counted as not finite: {error!r}")
    result = Result(
        message="\n".join(lines),
        success=success,
        status=status,
        reason=reason,
        fun=np.asarray(answers.fun),
        x=answers.x,
        nit=np.asarray(answers.nit),
        jac=answers.jac,
        nfev=np.asarray(answers.nfev),
        njev=np.asarray(answers.njev),
    )
    if answers.hess_inv is not None:
        result["hess_inv"] = answers.hess_inv
    return result
