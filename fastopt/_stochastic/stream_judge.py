"""The verdict on a stream, a loader or a noisy `fun`, from fresh batches at the end."""

import math
from collections.abc import Callable

from scipy.special import chdtri

from fastopt._input.checks import UNLIMITED
from fastopt._objective.batches import Cycle, Once
from fastopt._probes.covariance import DENSE
from fastopt._rows.pieces import Piece
from fastopt._run.budget import Budget
from fastopt._run.endings import Ending
from fastopt._run.problem import Problem
from fastopt._stochastic.estimates import UNPAIRED, Estimate, Recent
from fastopt._stochastic.judge import CLOSING, Start, StochasticJudge
from fastopt._stochastic.steps import Stochastic
from fastopt._stochastic.verdict import Score, ScoreTest
from fastopt._types import Array

FRESH = 500  # batches that the test wants, or two for each variable if that is more
FEWEST = 50  # that it can be made on, likewise
AS_GOOD_AS = 100  # batches, whose exact fit passes the test
CHANCE = 0.01  # that the test fails at the minimum itself, if it has few batches
GROWING = 5  # losses at the end, all above as many at the start, are no matter of chance


class StreamJudge(StochasticJudge):
    """If x is clearly no minimum, `finish` may find a better one."""

    success = Ending.NO_SLOPE

    def __init__(self, problem: Problem, descent: Stochastic, budget: Budget) -> None:
        super().__init__(problem, descent, budget)
        self.recent, self.feed = Recent(descent), descent.objective.feed
        self.finish: Callable[[Array], Array | None] | None = None
        self.wanted = max(FRESH, 2 * descent.x.size) * (descent.x.size <= DENSE)
        if isinstance(self.feed, Once):
            self.feed.wanted = max(self.feed.wanted, self.wanted)
        self._reserve(self._closing_calls())

    def _closing_calls(self) -> int:
        affordable = self.budget.maxfev // self.objective.cost
        a_pass = self.feed.per_epoch if self._has_passes else 0
        batches = min(max(self._batches(affordable), a_pass), int(2 * CLOSING * affordable))
        return self.objective.cost * (batches + 1)

    def _batches(self, steps: int) -> int:
        """Those for the test, after so many steps: none, if there would be too few."""
        count = min(self.wanted, int(CLOSING * steps))
        return count * (count >= self._fewest)

    @property
    def _has_passes(self) -> bool:
        return isinstance(self.feed, Cycle) and self.feed.ends

    @property
    def _fewest(self) -> int:
        return max(FEWEST, 2 * self.descent.x.size)

    def confirm(self) -> bool:
        return True

    def _estimate(self, x: Array, judged: bool) -> Estimate:
        feed, budget, cost = self.feed, self.budget, self.objective.cost
        if judged and isinstance(feed, Once) and not feed.latest:  # this call took no step
            feed.recognise_finished()
        steps = self.descent.nit if budget.maxfev == UNLIMITED else budget.maxfev // cost
        count = self._batches(steps * judged)
        if not (count or self._has_passes):
            return self.recent.estimate()
        pieces = ((batch, feed.weight(batch)) for batch in feed.fresh(count))
        most = max(count, feed.per_epoch * self._has_passes)
        survey = self._survey(x, pieces, cost, most, max(most // (2 * self.wanted or FEWEST), 1))
        if self._has_passes:
            self.sampled = survey.pieces * self.was_cut
            return Estimate.of(survey, not self.was_cut)
        if not survey.pieces:
            return self.recent.estimate()
        return Estimate.of(survey, False)._replace(g_error=self.recent.estimate().g_error)

    def _score(self, x: Array, end: Estimate, fallen: float) -> Score:
        if not (end.survey and self.wanted and end.survey.pieces >= self._fewest):
            return Score(math.nan)
        allowed = max(x.size * (1 + end.survey.pieces / AS_GOOD_AS), chdtri(x.size, CHANCE))
        return ScoreTest(end.survey, end.survey.rows, self._probe(x), self.x0, fallen).run(allowed)

    def _improve(self, x: Array, end: Estimate, score: Score) -> tuple[Array, Estimate]:
        """The same fresh batches choose between the two points."""
        clear = max(2 * x.size, chdtri(x.size, CHANCE))
        if not (self.finish and score.statistic > clear):
            return x, end
        self.latest, other, penalty = None, self.finish(x), self.regulariser.penalty
        if other is not None:
            there = self._estimate(other, True)
            if there.f + penalty(other) < end.f + penalty(x):
                return other, there
        return x, end

    def _start(self, end: Estimate) -> Start:
        """Losses that grow without end inflate their own spread, and then there is no margin."""
        losses = self.descent.history.arrays()["fun"]
        count = len(losses) // 4
        grows = count >= GROWING and losses[-count:].min() > losses[:count].max()
        return Start(self.descent.first_loss, 0 if grows else UNPAIRED * end.spread)

    def _some(self, count: int) -> list[Piece]:
        return [(batch, self.feed.weight(batch)) for batch in self.feed.at_hand(count)]

    def _meets_gtol(self, x: Array) -> bool:
        estimate = self.recent.estimate()
        return self.within_gtol(x, estimate.g, estimate.g_error)

    def _holds(self, value: Callable[[], float]) -> bool:
        holds = self.recent.holds_at(self.descent.x)
        value()
        return holds
