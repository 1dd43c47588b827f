"""The verdict on a noisy `fun` that has neither a gradient nor batches."""

import math

import numpy as np

from fastopt._objective.objective import BudgetSpent
from fastopt._run.budget import Budget
from fastopt._run.endings import Ending, Outcome
from fastopt._run.problem import Problem
from fastopt._stochastic.estimates import Estimate, Survey
from fastopt._stochastic.judge import CLOSING, StochasticJudge
from fastopt._stochastic.spacing import REPEATS, Spacing
from fastopt._stochastic.steps import Stochastic
from fastopt._stochastic.verdict import UNPAIRED, Progress
from fastopt._types import Array


class ValueJudge(StochasticJudge):
    """Compares fresh values at the end with those at the start: SPSA's steps see neither point.

    A gradient within its noise shows a minimum only where `fun` was seen to curve upwards.
    """

    def __init__(
        self, problem: Problem, descent: Stochastic, budget: Budget, spacing: Spacing
    ) -> None:
        super().__init__(problem, descent, budget)
        self.spacing, self.last, self.may_call = spacing, np.empty(0), True
        self.closing += min(REPEATS, int(CLOSING * budget.maxfev))
        budget.reserve(self.closing, CLOSING)

    def conclude(self, ending: Ending, best: Array | None, best_loss: float) -> Outcome:
        self.may_call = ending is not Ending.CALLBACK  # a resume needs that noise
        return super().conclude(ending, best, best_loss)

    def _close(self, x: Array) -> Survey:
        survey, self.last = super()._close(x), np.empty(0)
        if not self.may_call:
            return survey
        try:
            self.last = self.spacing.repeat(x, None, self.budget.allowance(1, 1))
        except BudgetSpent:
            if self.descent.nit or not self.spacing.opening.size:
                return survey
            self.last = self.spacing.opening
        self.passes.latest = x
        return survey._replace(estimate=survey.estimate._replace(f=float(self.last.mean())))

    def _verdict(self, ending: Ending, progress: Progress, x: Array, end: Estimate) -> Ending:
        ending = super()._verdict(ending, progress, x, end)
        return Ending.STEEP if ending is Ending.FALLING and not self.spacing.bent else ending

    def _progress(self, x: Array, survey: Survey, bowl: bool) -> Progress:
        progress, spacing = super()._progress(x, survey, bowl), self.spacing
        # Random directions must have had the time to try every variable.
        tried = self.descent.nit >= x.size or not spacing.values.simultaneous
        progress = progress._replace(stationary=progress.stationary and spacing.bowl and tried)
        first, last = spacing.opening, self.last
        if min(first.size, last.size) < 2:
            return progress
        noise = math.sqrt(sum(np.var(values, ddof=1) / values.size for values in (first, last)))
        fall = float(first.mean() - last.mean())
        fall += self.regulariser.penalty(self.x0) - self.regulariser.penalty(x)
        margin = max(UNPAIRED * noise, spacing.rounding(float(first[0])))
        if not noise:  # then x is only as exact as the steps are short
            margin = max(margin, spacing.lift)
        return progress._replace(
            fall=fall, margin=margin, noise=noise, spread=float(np.std(last, ddof=1))
        )
