"""The verdict on `data` or a list of batches, from one pass at the end."""

import math
from functools import partial

import numpy as np

from fastopt._objective.objective import BudgetSpent
from fastopt._probes.covariance import DENSE, SPARE
from fastopt._rows.pieces import Piece, Pieces
from fastopt._rows.probe import BATCHES, pooling
from fastopt._run.budget import Budget
from fastopt._run.endings import Ending
from fastopt._run.problem import Problem
from fastopt._run.stage import Stage
from fastopt._stochastic.estimates import UNPAIRED, Estimate, Opening
from fastopt._stochastic.judge import CLOSING, SMALL, Start, StochasticJudge
from fastopt._stochastic.steps import Stochastic
from fastopt._stochastic.verdict import Score, ScoreTest
from fastopt._types import Array
from fastopt._vectors import distance, peak

FEWEST_SAMPLES = 64  # of the covariance, and two more for each variable that it is dense in
FARTHEST = 3  # standard errors that a success is within, however a list's batches were formed
FINEST = 100  # pieces that maxfev must afford, where a compiled objective takes batches in bulk
NEAR_ZERO = (1e-2, 1e-3, 1e-4)  # shares of the largest parameter, below which l1 may mean 0


class RowJudge(StochasticJudge):
    """The pass is in pieces of `size` rows, or `bulk` batches. It is made in so many `rounds`."""

    success = Ending.WITHIN_NOISE

    def __init__(
        self,
        problem: Problem,
        descent: Stochastic,
        budget: Budget,
        pieces: Pieces,
        opening: Opening,
        stage: Stage,
    ) -> None:
        super().__init__(problem, descent, budget)
        self.pieces, self.opening, n, cost = pieces, opening, descent.x.size, self.objective.cost
        batches, self.stage = pieces.count(pieces.batch_size), stage
        self.samples = FEWEST_SAMPLES + 2 * n * (n <= DENSE)
        most = min(self.objective.bulk, budget.maxfev // FINEST, batches // self.samples)
        self.bulk, self.pooled = max(most, 1), pooling(pieces)
        self.size = pieces.batch_size * self.bulk
        self.count = pieces.count(self.size)
        # A short pass is repeated in other orders, for more samples.
        self.rounds = -(-(n + SPARE) // self.count) if n <= SMALL and pieces.random else 1
        whole = self.count * self.bulk * (1 + self.regulariser.has_l1)
        affordable = int(CLOSING * (budget.maxfev // cost))
        if 2 * whole * self.rounds > affordable:
            self.rounds = 1
        closing = whole * self.rounds + 1 if whole < 2 * affordable else affordable
        self._reserve(cost * closing, BATCHES * self.pooled)

    def review(self) -> Ending | None:
        if not self.descent.alarm:
            self.opening.take(self.pieces, self.budget, self.x0)
        return super().review()

    def confirm(self) -> bool:
        descent = self.descent
        if (
            not descent.nit
            or descent.was_exact
            or self.objective.noisy
            or self.objective.feed.is_list
        ):
            return True
        step, x, recorded = descent.nit - 1, descent.other, descent.f
        if descent.spoiled or np.array_equal(x, descent.x):  # the last step was taken back
            step, x, recorded = 0, self.x0, descent.first_loss
        value = partial(self.objective.value, x, self.objective.feed.draw(step))
        return self.repeats(value(), recorded, 1e-4, descent.first_loss, value)

    def _estimate(self, x: Array, judged: bool) -> Estimate:
        objective, calls = self.objective, self.bulk * self.objective.cost
        most = max((objective.limit - objective.nfev) // calls, 1)
        rounds = range(self.rounds if judged and most >= self.rounds * self.count else 1)
        some = (piece for draw in rounds for piece in self.pieces.sampled(self.size, most, draw))
        pooled = max(min(most, self.count) // self.samples, 1)
        survey = self._survey(x, some, calls, self.count * len(rounds), pooled, self.pieces.random)
        whole = survey.pieces and survey.pieces % self.count == 0
        self.sampled = 0 if whole or not math.isfinite(survey.f) else survey.pieces * self.bulk
        return Estimate.of(survey, bool(whole))

    def _score(self, x: Array, end: Estimate, fallen: float) -> Score:
        """A sample's own noise adds about 1 for each variable, and so hides a minimum."""
        assert end.survey
        if end.survey.pieces < 2:
            return Score(math.nan)
        rows = min(end.survey.rows, self.pieces.total)
        test = ScoreTest(end.survey, rows, self._probe(x, self.pooled), self.x0, fallen)
        if end.whole:
            return test.run(
                min(FARTHEST**2 * self.pieces.certainty, 1), end.survey.pieces // self.count
            )
        excess = test.run(-1).statistic - x.size
        return Score(excess * self.pieces.total / rows if excess > x.size else math.nan)

    def _distance(self, score: Score) -> float:
        return math.sqrt(score.statistic) if self.pieces.random else math.nan

    def _start(self, end: Estimate) -> Start:
        losses = self.opening.losses
        if not losses.size:
            return Start(self.descent.first_loss, UNPAIRED * end.spread)
        return Start(float(losses.mean()), float(np.ptp(losses)))

    def _some(self, count: int) -> list[Piece]:
        return self.pieces.some(count)

    def _meets_gtol(self, x: Array) -> bool:
        pieces, calls = self.pieces.in_order(self.size), self.bulk * self.objective.cost
        survey = self._survey(x, pieces, calls, 0, self.count)
        if self.was_cut:
            raise BudgetSpent
        return self.within_gtol(x, survey.g)

    def _tidy(self, x: Array, end: Estimate) -> tuple[Array, Estimate]:
        if not end.whole:
            return x, end
        if self.stage.x is not None and self.stage.loss < end.f + self.regulariser.penalty(x):
            return self._better(self.stage.x, x, end) or (x, end)
        sparse = self.regulariser.has_l1 and not self.objective.feed.is_list
        return self._sparsify(x, end) if sparse else (x, end)

    def _better(self, other: Array, x: Array, end: Estimate) -> tuple[Array, Estimate] | None:
        """The other point and its estimate, if all the rows prefer it to x."""
        if not self.budget.affords((self.count * self.bulk + 1) * self.objective.cost):
            return None
        there, self.sampled, penalty = self._estimate(other, True), 0, self.regulariser.penalty
        lower = there.whole and there.f + penalty(other) <= end.f + penalty(x)
        return (other, there) if lower else None

    def _sparsify(self, x: Array, end: Estimate) -> tuple[Array, Estimate]:
        """Noise keeps l1's zeros slightly off 0."""
        penalty = self.regulariser.penalty
        l1, box = self.regulariser.l1_weights(), self.problem.box
        pulled = (l1 > 0) & (x * self.regulariser.residual(x, end.g) > 0)
        if box:
            pulled &= (box.lower <= 0) & (box.upper >= 0)
        # At the minimum the loss's slope is l1 in size where x is not 0, and less where it is.
        pulled &= abs(end.g) < l1
        losses = self.opening.losses
        error = losses.std() / math.sqrt(losses.size) if losses.size else 0
        fell = end.f + penalty(x) < self._start(end).f + penalty(self.x0) - error
        for size in NEAR_ZERO if x[~pulled].any() else (1, *NEAR_ZERO):
            held = pulled & (abs(x) <= size * peak(x))
            sparse = np.where(held, 0, x)
            beaten = fell and not distance(sparse, self.x0)
            if held.any() and not beaten and (better := self._better(sparse, x, end)):
                return better
        return x, end
