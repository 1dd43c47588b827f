"""The verdict on a finish over all the rows: by default, it stops within their noise."""

import contextlib
import math
from typing import Any

from fastopt._exact import course
from fastopt._exact.course import MARGIN, PROMISED, Look
from fastopt._exact.finish import Polished
from fastopt._exact.judge import ExactJudge
from fastopt._exact.whitened import Whitened, noise_of
from fastopt._objective.objective import BudgetSpent
from fastopt._objective.rounding import noticeable
from fastopt._rows.inspection import Kind
from fastopt._rows.probe import ALIKE, Calibration
from fastopt._rows.survey import Survey
from fastopt._run.budget import Budget, default_steps
from fastopt._run.endings import DISTANCE, Ending, Outcome
from fastopt._run.problem import Problem
from fastopt._run.stage import FIRST_STEPS, Stage
from fastopt._types import Array
from fastopt._vectors import magnitudes

FEW = 200  # variables. With no more, the finish is always the better use of the passes.
REWEIGHTED = 0.1  # noise gaps by which two groupings of weighted rows may differ


class FinishJudge(ExactJudge):
    """It looks after every evaluation. It acts once at each step, and again if a test begins.

    `seen` has that step, and whether it was a test. The rows' noise is the criterion for as long
    as it is `trusted`; after that, only the driver's test is.
    """

    version = 2
    saved = (*ExactJudge.saved, "seen", "trusted", "looks")
    descent: Polished

    def __init__(self, problem: Problem, descent: Polished, budget: Budget, stage: Stage) -> None:
        super().__init__(problem, descent, budget)
        self.whitened, self.stage = Whitened(problem, descent, budget), stage
        self.rows = rows = self.whitened.rows
        self.seen, self.trusted = [-1, False], self.gtol is None
        self.looks: list[Any] = []
        # One standard error is 1/n noise gaps.
        self.promised = min(PROMISED, 1 / descent.x.size) * rows.pieces.certainty
        self.gaps = math.nan  # that are left at the end
        self.per_epoch = rows.inner.feed.per_epoch
        self.usual_passes = default_steps(rows.inner.feed) / self.per_epoch  # of the method alone
        if problem.to_noise:  # one is kept for the last survey
            rows.most_passes = max(course.MOST_PASSES, self.usual_passes) - 1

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
            if ending := self._look_again(new):
                return ending
            vars(self).update(new)  # all at once, for Ctrl-C's sake
        if to_noise and descent.x.size > FEW and self.whitened.noise.size:
            rows_each = self.rows.pieces.total / descent.x.size
            by_method = FIRST_STEPS / self.per_epoch
            if not course.is_on_course(self.looks, self.rows.passes, by_method, rows_each):
                self._gives_up()
        return None

    def _look_again(self, new: dict[str, Any]) -> Ending | None:
        """It puts what has changed in `new`."""
        driver, to_noise = self.descent.driver, self.problem.to_noise
        if not driver.is_testing:
            self.whitened.follow()
        replaces_hessian = self.whitened.is_dense and not self.problem.measures_inverse
        if not (to_noise or (driver.is_due and replaces_hessian)):
            return None
        look = [self.rows.passes, self._penalised, *self.whitened.estimate(self.whitened.noise)]
        new["looks"] = [*self.looks, look]
        looks = [Look(*each) for each in new["looks"]]
        if self.trusted and (allowed := self._allowance(looks)):
            ending = self._confirm(allowed, new)
            if ending:
                return ending
        suspect = "trusted" in new or (driver.is_testing and not (driver.is_due and self.trusted))
        if to_noise and suspect and not self._has_true_jac():
            self.stage.give_up(self.descent.nit)  # the method's steps, and their verdict, need none
        return None

    def _allowance(self, looks: list[Look]) -> float:
        """The noise gaps that a new survey may find for a success, or 0 if it is too early."""
        rows, gaps, dense = self.rows, looks[-1].gaps, self.whitened.is_dense
        is_last = self.descent.driver.is_testing or rows.passes + 3 > rows.most_passes
        if course.has_settled(looks, self.promised, dense) or is_last:
            allowed = 2 * self.promised / MARGIN
            if gaps <= allowed:
                return allowed
        stuck = self.descent.driver.is_testing and not self.descent.driver.is_due
        levelled = dense and (stuck or course.has_levelled(looks, self.promised))
        return 2 * self.promised * (levelled and gaps <= self.promised)

    def _confirm(self, allowed: float, new: dict[str, Any]) -> Ending | None:
        """The noise may have shrunk since it was measured, so a success rests on a new survey."""
        whitened, survey = self.whitened, self.whitened.last_survey()
        covariance = survey.moments.covariance()
        noise = noise_of(covariance)
        if not (gaps := whitened.estimate(noise)[0]) <= allowed:
            whitened.noise = noise
            return None
        if self._depends_on_grouping(survey, noise):
            return Ending.GROUPED
        calibration = Calibration(survey.spread)
        if whitened.has_blind_spot(covariance) or whitened.probe().finds_bias(
            covariance, calibration, survey.g, survey.rows
        ):
            new["trusted"] = False
            return None
        self.gaps = gaps
        return Ending.WITHIN_NOISE if self.problem.to_noise else Ending.CONVERGED

    def _depends_on_grouping(self, survey: Survey, noise: Array) -> bool:
        """Whether x is no minimum for the survey, whose pieces are not those of the steps."""
        descent, kind = self.descent, self.rows.kind
        least = noticeable(descent.f, descent.first_loss, self.problem.layout.precision)
        least += ALIKE * survey.spread / math.sqrt(self.rows.pieces.batch_size)
        if kind != Kind.GROUPED and abs(survey.f - descent.f) <= least:
            return False
        slope = self.regulariser.residual(descent.x, survey.g).astype(float)
        allowed = max(REWEIGHTED, 1 / slope.size) if kind == Kind.WEIGHTED else self.promised
        return not self.whitened.estimate(noise, slope[None])[0] <= allowed

    def _has_true_jac(self) -> bool:
        survey = self.whitened.last_survey()
        covariance, calibration = survey.moments.covariance(), Calibration(survey.spread)
        return self.whitened.probe().agrees(covariance, calibration, survey.rows)

    def _gives_up(self) -> bool:
        """The method takes over, if there are passes enough. The point so far is kept."""
        most = max(self.rows.most_passes, 2 * self.usual_passes)
        if self.problem.to_noise and self.rows.passes + self.usual_passes <= most:
            self.stage.give_up(self.descent.nit, self.descent.x, self._penalised)
        return self.stage.is_over

    def conclude(self, ending: Ending, best: Array | None, best_loss: float) -> Outcome:
        if ending is Ending.PASSES or not ending.status:
            ending = self._survey_end(ending)
        outcome = super().conclude(ending, best, best_loss)
        if ending.status < 3 and self.rows.passes + 1 / self.per_epoch <= self.rows.most_passes:
            with contextlib.suppress(BudgetSpent):  # fun may keep statistics of its last call
                self.rows.on_batch(outcome.x, self.rows.pieces.some(1)[0][0])
        errors = math.sqrt(self.gaps * outcome.x.size)
        # Where the rows fit exactly, their noise is only rounding.
        if not (self.rows.pieces.random and errors < (math.inf if ending.status else 1)):
            return outcome
        notes = *outcome.notes, DISTANCE.format("about", errors)
        return outcome._replace(notes=notes, distance=errors)

    def _survey_end(self, ending: Ending) -> Ending:
        """Measure the distance, and try another grouping, unless `_confirm` has just done so."""
        rows = self.rows
        if math.isfinite(self.gaps) or not (rows.pieces.random and self.descent.polishing):
            return ending
        rows.most_passes += self.problem.to_noise
        try:
            survey = self.whitened.last_survey()
        except BudgetSpent as error:
            return self.budget.spent(error) if rows.kind == Kind.GROUPED else ending
        noise = noise_of(survey.moments.covariance())
        if not ending.status and self._depends_on_grouping(survey, noise):
            return Ending.GROUPED
        if self.trusted or not ending.status:
            self.gaps = self.whitened.estimate(noise)[0]
        return ending
