"""The verdict on a noisy `fun` that has neither a gradient nor batches."""

import math

import numpy as np

from fastopt._input.checks import UNLIMITED
from fastopt._objective.objective import BudgetSpent
from fastopt._run.budget import Budget
from fastopt._run.endings import Ending, Outcome
from fastopt._run.problem import Problem
from fastopt._stochastic.estimates import UNPAIRED, Estimate
from fastopt._stochastic.judge import CLOSING, Start
from fastopt._stochastic.remaining import calls_wanted, is_within_noise
from fastopt._stochastic.spacing import REPEATS, Spacing
from fastopt._stochastic.steps import Stochastic
from fastopt._stochastic.stream_judge import StreamJudge
from fastopt._stochastic.verdict import Score
from fastopt._types import Array


class ValueJudge(StreamJudge):
    """It takes fresh values at the end, the `last`: SPSA's steps never see x itself."""

    success = Ending.NO_GAIN

    def __init__(
        self, problem: Problem, descent: Stochastic, budget: Budget, spacing: Spacing
    ) -> None:
        super().__init__(problem, descent, budget)
        self.spacing, self.last, self.may_call = spacing, np.empty(0), True

    def _closing_calls(self) -> int:
        wanted = REPEATS + calls_wanted(self.x0.size)
        return self.objective.cost + min(wanted, int(CLOSING * self.budget.maxfev))

    def conclude(self, ending: Ending, best: Array | None, best_loss: float) -> Outcome:
        self.may_call = ending is not Ending.CALLBACK  # a resume needs that noise
        return super().conclude(ending, best, best_loss)

    def _estimate(self, x: Array, judged: bool) -> Estimate:
        estimate, self.last = self.recent.estimate(), np.empty(0)
        if not self.may_call:
            return estimate
        try:
            self.last = self.spacing.repeat(x, None, self.budget.allowance(1, 1))
        except BudgetSpent:
            if self.descent.nit or not self.spacing.opening.size:
                return estimate
            self.last = self.spacing.opening
        self.latest = x
        return estimate._replace(f=float(self.last.mean()))

    def _score(self, x: Array, end: Estimate, fallen: float) -> Score:
        budget, nfev = self.budget, self.objective.nfev
        spare = self.objective.limit - nfev if budget.maxfev < UNLIMITED else CLOSING * nfev
        calls, self.latest = min(calls_wanted(x.size), int(spare)), None
        site = self.problem, budget, self.spacing, self.regulariser, x
        return Score(math.nan, bool(is_within_noise(*site, self.last, calls)))

    def _start(self, end: Estimate) -> Start:
        first = self.spacing.opening
        if not first.size:
            return super()._start(end)
        spread = max(first.std(), self.last.std() if self.last.size else 0.0)
        return Start(float(first.mean()), max(UNPAIRED * float(spread), self.spacing.lift))
