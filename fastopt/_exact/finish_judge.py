"""The verdict on a finish over all the rows: by default, it stops within their noise."""

import contextlib
import math
from typing import Any

import numpy as np

from fastopt._exact.finish import Polished
from fastopt._exact.judge import ExactJudge
from fastopt._exact.whitened import Whitened, noise_of
from fastopt._objective.objective import BudgetSpent
from fastopt._objective.rounding import noticeable
from fastopt._rows.probe import ALIKE, Calibration
from fastopt._rows.survey import Survey
from fastopt._run.budget import Budget, default_steps
from fastopt._run.endings import DISTANCE, Ending, Outcome
from fastopt._run.problem import Problem
from fastopt._run.stage import Stage
from fastopt._types import Array
from fastopt._vectors import magnitudes, scatter

PROMISED = 1e-2  # noise gaps, and one standard error, that a success is within
MARGIN = 10  # on those, for the error of the model's estimate; and as much again for a diagonal
STEADY = 5  # steps for which a diagonal's estimate must hold
SETTLING = 30  # the most that it may shrink by over those
FAINTEST = 1e-8  # noise gaps, at which it need not
CONFIRMING = 16  # samples of the covariance, in the survey that a success rests on
MOST_PASSES = 100
TRIAL = 17  # passes, after which the finish must be on course
FEW = 200  # variables. With no more, the finish is always the better use of the passes.
FAST = 10  # the factor by which the falls shrink, from one third of the passes to the next


class FinishJudge(ExactJudge):
    """It looks after every evaluation. It acts once at each step, and again if a test begins.

    `seen` has that step, and whether it was a test. The rows' noise is the criterion for as long
    as it is `trusted`. `course` has the passes, the loss and the noise gaps left, at each look.
    """

    version = 2
    saved = (*ExactJudge.saved, "seen", "trusted", "course")
    descent: Polished

    def __init__(self, problem: Problem, descent: Polished, budget: Budget, stage: Stage) -> None:
        super().__init__(problem, descent, budget)
        self.whitened, self.stage = Whitened(problem, descent, budget), stage
        self.rows = self.whitened.rows
        self.seen, self.trusted = [-1, False], True
        self.course: list[list[float]] = []
        self.promised = min(PROMISED, 1 / descent.x.size)
        self.gaps = math.nan  # that were left at a success
        feed = self.rows.inner.feed
        self.usual_passes = default_steps(feed) / feed.per_epoch  # of the method alone
        if problem.to_noise:
            self.rows.most_passes = max(MOST_PASSES, self.usual_passes) - 1  # for the last survey

    @property
    def due(self) -> int:
        return self.descent.nit + 1

    def review(self) -> Ending | None:
        descent, to_noise = self.descent, self.problem.to_noise
        if to_noise and not descent.polishing and math.isfinite(descent.f):
            descent.sizes = magnitudes(descent.x, self.problem.reach)
            descent.hand_over()
        if ending := super().review():
            return None if ending is Ending.STALLED and self._gives_up() else ending
        if not descent.polishing or self.objective.noisy:
            return None
        driver = descent.driver
        now = [descent.npolish, driver.is_testing]
        if now != self.seen and (driver.is_searching or driver.is_testing):
            new: dict[str, Any] = {"seen": now}
            if not driver.is_testing:
                self.whitened.follow()
            if to_noise or (driver.is_due and not self.problem.measures_inverse):
                gaps = self.whitened.gaps(self.whitened.noise)
                new["course"] = [*self.course, [self.rows.passes, self._penalised, gaps]]
                if self.trusted and self.gtol is None and (ending := self._test_noise(new)):
                    return ending
                suspect = driver.is_testing and not (driver.is_due and self.trusted)
                if to_noise and (suspect or "trusted" in new) and self._doubts_jac():
                    self.stage.given_up = descent.nit
            vars(self).update(new)  # all at once, for Ctrl-C's sake
        if to_noise and not self._is_on_course():
            self._gives_up()
        return None

    def _test_noise(self, new: dict[str, Any]) -> Ending | None:
        """The noise may have shrunk since it was measured, so a success rests on a new survey."""
        whitened, x, driver = self.whitened, self.descent.x, self.descent.driver
        sure = (
            whitened.is_dense or driver.is_testing or self.rows.passes + 3 > self.rows.most_passes
        )
        allowed = min(self.promised, PROMISED / (1 if sure else MARGIN)) / MARGIN
        estimates = [gaps for _, _, gaps in new["course"][-STEADY:]]
        if estimates[-1] > allowed or not (sure or _has_settled(estimates, allowed)):
            return None
        survey = self.whitened.survey(CONFIRMING)
        covariance, probe = survey.moments.covariance(), whitened.probe()
        noise, calibration = noise_of(covariance), Calibration(survey.spread)
        if not (gaps := whitened.gaps(noise)) <= 2 * allowed:
            whitened.noise = noise
            return None
        if self._depends_on_grouping(survey, noise):
            return Ending.GROUPED
        slope = self.regulariser.residual(x, survey.g)
        idle = (covariance.variances == 0) & (slope == 0) & driver.free
        if (
            whitened.hides(slope)
            or probe.is_affected_by(idle * scatter(x.size, 1))
            or probe.finds_bias(covariance, calibration, survey.g, survey.rows)
        ):
            new["trusted"] = False
            return None
        self.gaps = gaps
        return Ending.WITHIN_NOISE if self.problem.to_noise else Ending.CONVERGED

    def _depends_on_grouping(self, survey: Survey, noise: Array) -> bool:
        """Whether x is no minimum for the survey, whose pieces are not those of the steps."""
        descent = self.descent
        least = noticeable(descent.f, descent.first_loss, self.problem.layout.precision)
        least += ALIKE * survey.spread / math.sqrt(self.rows.pieces.batch_size)
        if not self.rows.grouped and abs(survey.f - descent.f) <= least:
            return False
        slope = self.regulariser.residual(descent.x, survey.g).astype(float)
        return not self.whitened.gaps(noise, slope[None]) <= self.promised

    def _doubts_jac(self) -> bool:
        """A line search needs the true gradient. The method's steps, and their verdict, do not."""
        survey, probe = self.whitened.survey(CONFIRMING), self.whitened.probe()
        return not probe.agrees(
            survey.moments.covariance(), Calibration(survey.spread), survey.rows
        )

    def _is_on_course(self) -> bool:
        """Whether it has come far enough for its passes, or is converging fast.

        Far enough is one noise gap after the trial, and less by a constant factor at each pass.
        """
        passes = self.rows.passes
        if (
            passes < TRIAL
            or self.descent.x.size <= FEW
            or not (self.whitened.noise.size and self.course)
        ):
            return True
        times, losses, gaps = np.array(self.course).T
        thirds = np.linspace(times[0], passes, 4)[1:]
        before, last = -np.diff(np.interp(thirds, times, losses))
        far_enough = PROMISED ** min((passes - TRIAL) / (MOST_PASSES - TRIAL), 1)
        # The estimate rises again if the model finds a direction that it had missed.
        reached = min(np.median(gaps[-STEADY:]), gaps.min() / PROMISED)
        return bool(reached <= far_enough or FAST * last < before)

    def _gives_up(self) -> bool:
        """The method takes over, if there are passes enough. The point so far is kept."""
        most = max(self.rows.most_passes, 2 * self.usual_passes)
        if self.problem.to_noise and self.rows.passes + self.usual_passes <= most:
            self.stage.give_up(self.descent.nit, self.descent.x, self._penalised)
        return self.stage.given_up is not None

    def conclude(self, ending: Ending, best: Array | None, best_loss: float) -> Outcome:
        if not ending.status and math.isnan(self.gaps):
            ending = self._check_grouping(ending)
        outcome = super().conclude(ending, best, best_loss)
        if outcome.ending is Ending.PASSES and self.trusted:
            self.rows.most_passes += 1
            with contextlib.suppress(BudgetSpent):
                survey = self.whitened.survey(CONFIRMING)
                self.gaps = self.whitened.gaps(noise_of(survey.moments.covariance()))
        if ending.status < 3:
            with contextlib.suppress(BudgetSpent):  # fun may keep statistics of its last call
                self.rows.on_batch(outcome.x, self.rows.pieces.some(1)[0][0])
        if not (math.isfinite(self.gaps) and self.rows.pieces.random):
            return outcome
        errors = math.sqrt(self.gaps * outcome.x.size)
        return outcome._replace(
            notes=(*outcome.notes, DISTANCE.format("about", errors)), distance=errors
        )

    def _check_grouping(self, ending: Ending) -> Ending:
        """After the exact criterion. Listed batches have only their own grouping."""
        if self.rows.deterministic or not (self.rows.pieces.random and self.descent.polishing):
            return ending
        try:
            survey = self.whitened.survey(CONFIRMING)
        except BudgetSpent as error:
            return self.budget.spent(error) if self.rows.grouped else ending
        noise = noise_of(survey.moments.covariance())
        return Ending.GROUPED if self._depends_on_grouping(survey, noise) else ending


def _has_settled(estimates: list[float], allowed: float) -> bool:
    """Whether the latest estimates from a diagonal can be believed.

    It misses a direction of little curvature until the others have converged. So for as long as
    they converge fast, the steps go on; and also while the estimate rises, as the model learns it.
    """
    steady = len(estimates) >= STEADY and max(estimates) <= allowed
    return estimates[-1] <= FAINTEST or (
        steady and estimates[0] / SETTLING < estimates[-1] <= min(estimates)
    )
