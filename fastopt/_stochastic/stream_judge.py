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
BLOW_UP = 100  # times the first loss, where the last ones are too wild to have a spread


class StreamJudge(StochasticJudge):
    """If x is clearly no minimum, `finish` may find a better one."""

    success = Ending.NO_SLOPE

    def __init__(self, problem: Problem, descent: Stochastic, budget: Budget) -> None:
        super().__init__(problem, descent, budget)
        self.recent, self.feed = Recent(descent), descent.objective.feed
        self.finish: Callable[[Array], Array | None] | None = None
        self.wanted = max(FRESH, 2 * descent.x.size) * (descent.x.size <= DENSE)
        self.sampled = 0
        if isinstance(self.feed, Once):
            self.feed.wanted = max(self.feed.wanted, self.wanted)
        self._reserve(self._closing_calls())

    def _closing_calls(self) -> int:
        affordable = self.budget.maxfev // self.objective.cost
        batches = min(self._batches(affordable), int(2 * CLOSING * affordable))
        return self.objective.cost * (batches + 1)

    def _batches(self, steps: int) -> int:
        """Those for the test, after so many steps. A loader gives whole passes, and at least one."""
        count = min(self.wanted, int(CLOSING * steps))
        count *= count >= self._fewest
        if isinstance(self.feed, Cycle) and self.feed.ends:
            return max(count // self.feed.pass_length, 1) * self.feed.pass_length
        return count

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
        if not count:
            return self.recent.estimate()
        pieces = ((batch, feed.weight(batch)) for batch in feed.fresh(count))
        survey = self._survey(x, pieces, cost, max(count // (2 * self.wanted or FEWEST), 1))
        if isinstance(feed, Cycle) and feed.ends:
            whole = survey.pieces >= feed.pass_length
            self.sampled = 0 if whole or not math.isfinite(survey.f) else survey.pieces
            return Estimate.of(survey, whole)
        if not survey.pieces:
            return self.recent.estimate()
        return Estimate.of(survey, False)._replace(g_error=self.recent.estimate().g_error)

    def _score(self, x: Array, end: Estimate, fallen: float) -> Score:
        if not (end.survey and self.wanted and end.survey.pieces >= self._fewest):
            return Score(math.nan)
        allowed = max(x.size * (1 + end.survey.pieces / AS_GOOD_AS), chdtri(x.size, CHANCE))
        return ScoreTest(end.survey, self._probe(x), fallen).run(allowed)

    def _refine(self, x: Array, end: Estimate, score: Score | None) -> tuple[Array, Estimate]:
        """The same fresh batches choose between the two points."""
        if not (
            self.finish and score and score.statistic > max(2 * x.size, chdtri(x.size, CHANCE))
        ):
            return x, end
        self.latest, other, penalty = None, self.finish(x), self.regulariser.penalty
        if other is not None:
            there = self._estimate(other, True)
            if there.f + penalty(other) < end.f + penalty(x):
                return other, there
        return x, end

    def _start(self, end: Estimate) -> Start:
        first = self.descent.first_loss
        return Start(first, min(UNPAIRED * end.spread, max(BLOW_UP * abs(first), end.spread / 2)))

    def _some(self, count: int) -> list[Piece]:
        return [(batch, self.feed.weight(batch)) for batch in self.feed.at_hand(count)]

    def _meets_gtol(self, x: Array) -> bool:
        estimate = self.recent.estimate()
        return self.within_gtol(x, estimate.g, estimate.g_error)

    def _holds(self, value: Callable[[], float]) -> bool:
        holds = self.recent.holds_at(self.descent.x)
        value()
        return holds
