"""A finish for a function of `batches`: the mean over fixed draws is an exact function.

That is the sample average approximation (Shapiro, 2003).
"""

import contextlib
from dataclasses import replace

from fastopt._exact.finish import Polished
from fastopt._exact.finish_judge import FinishJudge
from fastopt._loop.finishing import ROW_PAIRS
from fastopt._objective.batches import keepable
from fastopt._objective.objective import BudgetSpent
from fastopt._rows.full_batch import FullBatch
from fastopt._rows.pieces import Listed
from fastopt._run.budget import Budget
from fastopt._run.problem import Problem
from fastopt._run.stage import Stage
from fastopt._stochastic.steps import Stochastic
from fastopt._stochastic.stream_judge import FRESH
from fastopt._types import Array


def finish(problem: Problem, method: Stochastic, x: Array) -> Array | None:
    """The point that it reaches from x, with at most the calls that the `method`'s steps took."""
    objective, feed = method.objective, method.objective.feed
    count = max(FRESH, 2 * x.size)
    draws = list(feed.fresh(min(count, keepable(feed.spare(0))), draw=1))
    rows = FullBatch(objective, Listed(feed, draws), problem.ranks)
    rows.inspect(x, may_grow=False)
    maxfev = (2 * method.nit - count) * objective.cost
    if rows.noisy or rows.nfev + rows.cost > maxfev:
        return None
    problem = replace(problem, options={"maxfev": maxfev}, pairs=ROW_PAIRS, to_noise=True)
    budget, stage = Budget(problem, rows), Stage()
    descent = Polished(rows, method.direction, x.copy(), problem)
    descent.take(*rows(x))
    budget.start(descent)
    judge = FinishJudge(problem, descent, budget, stage)
    with contextlib.suppress(BudgetSpent):
        while not (judge.review() or stage.is_over or rows.noisy):
            descent.advance(descent.nit + 1, None)
    return descent.x.copy()
