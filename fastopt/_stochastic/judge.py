"""Ends a stochastic run, and gathers the evidence for its `verdict`."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from fastopt._input.checks import UNLIMITED
from fastopt._input.tolerances import Tolerances
from fastopt._objective.batches import Batches
from fastopt._objective.objective import BudgetSpent
from fastopt._objective.rounding import rounding
from fastopt._run.budget import Budget
from fastopt._run.endings import Ending, Outcome
from fastopt._run.judge import ALARMS, Judge
from fastopt._run.problem import Problem
from fastopt._stochastic.estimates import Estimate, Opening, Passes, Recent, Survey
from fastopt._stochastic.gradient_check import GradientCheck
from fastopt._stochastic.probes import is_finite
from fastopt._stochastic.steps import Stochastic
from fastopt._stochastic.verdict import Progress, is_falling, verdict
from fastopt._types import Array
from fastopt._vectors import distance, dot, peak

CLOSING = 0.1  # the share of maxfev or maxtime that a sample for the closing estimate may take
CHECKING = 0.04  # the share of maxfev in the batches that check jac
CHECKS = 5  # evaluations to keep for each of them
STILL_STEEP = 0.7  # the share of the fall that the last slope explains, if there is more to come
NEAR_ZERO = (1e-2, 1e-3, 1e-4)  # shares of the largest parameter, below which l1 may mean 0
UNPROVEN = (  # the endings that bad scaling can explain, or fake
    *(Ending.COMPLETED, Ending.FALLING, Ending.AT_MINIMUM, Ending.PATIENCE),
    *(Ending.NO_PROGRESS, Ending.STEEP),
)


class StochasticJudge(Judge):
    """Tolerances are tested once an epoch; without any, the end is compared with the start.

    `fun` may keep statistics of its calls, so the run's last one is at the x that it returns.
    """

    version = 1
    saved = ("seen", "loss_then", "x_then")

    def __init__(self, problem: Problem, descent: Stochastic, budget: Budget) -> None:
        super().__init__(problem, descent, Tolerances.read(problem.options, exact=False))
        self.descent, self.budget, self.x0 = descent, budget, descent.x0
        self.passes = Passes(descent, budget, self.objective.bulk)
        self.singles = Passes(descent, budget, 1)  # for what is budgeted at a call to a batch
        self.opening = Opening(self.passes)
        streamed = self.objective.noisy or isinstance(self.objective.feed, Batches)
        self.recent = Recent(descent) if streamed else None
        self.seen = 0
        self.loss_then = math.nan
        self.x_then: Array | None = None
        self.answer = self.x0  # the x that the run returns
        self.unchecked = False  # whether a resumed iterator left no batch to check jac on
        self.falls_short: Callable[[Array, float, Array], bool] = lambda *_: False  # by scaling
        self._share_out()

    def _share_out(self) -> None:
        """Keep calls for the end: `closing` for its estimate, and more for `checked` batches."""
        passes, objective = self.passes, self.objective
        affordable = self.budget.maxfev // objective.cost
        whole = passes.count * passes.bulk * (1 + self.regulariser.has_l1) + 1
        closing = whole if whole <= 2 * CLOSING * affordable else int(CLOSING * affordable)
        streams = not passes.indexed and passes.listed is None
        self.closing = objective.cost * (1 if streams else max(closing, 1))
        self.has_jac = not (objective.differenced or objective.deterministic)  # else it is our own
        checked = min(self.singles.few, int(CHECKING * affordable))
        self.checked = checked if self.has_jac and checked > 1 else 0
        self.budget.reserve(self.closing + CHECKS * self.checked, CLOSING)

    @property
    def due(self) -> int:
        if not (self.gtol or self.ftol or self.xtol):
            return UNLIMITED
        return (self.seen // self.descent.per_epoch + 1) * self.descent.per_epoch

    def review(self) -> Ending | None:
        descent = self.descent
        if descent.alarm in ALARMS:
            return ALARMS[descent.alarm] if descent.nit else self._bad_start()
        self.opening.take()
        if descent.nit < self.due:
            return None
        x, loss = descent.x, descent.epoch_loss
        if descent.nit % descent.per_epoch == 0:
            if self.gtol and self._meets_gtol(x):
                return Ending.GTOL
            if abs(loss - self.loss_then) < self.ftol * max(abs(loss), abs(self.loss_then)):
                return Ending.FTOL
            moved = math.inf if self.x_then is None else np.linalg.norm(x - self.x_then)
            if moved < self.xtol * np.linalg.norm(x):
                return Ending.XTOL
        x_then = x.copy() if self.xtol else None
        self.seen, self.loss_then, self.x_then = descent.nit, loss, x_then
        return None

    def conclude(self, ending: Ending, best: Array | None, best_loss: float) -> Outcome:
        descent = self.descent
        x = self._last_finite() if ending is Ending.NOT_FINITE else descent.x
        x = x if best is None else best
        judged = descent.nit > 0 and ending.status not in (3, 99) and ending is not Ending.GTOL
        self.budget.reserve(self.closing, CLOSING / 2)
        objection, bowl = self._check_jac(x) if judged else (None, False)
        self.budget.reserve(0, 0)
        survey = self._close(x)
        if best is not None and not survey.losses.size:
            survey = survey._replace(estimate=survey.estimate._replace(f=best_loss))
        end = survey.estimate
        if best is None and descent.nit and ending.status != 3 and _is_broken(end):
            del survey, end
            ending, x = Ending.NOT_FINITE, self._last_finite()
            end = self._close(x).estimate
        elif judged:
            progress = self._progress(x, survey, bowl)
            del survey
            worse = self.problem.automatic and best is None and progress.fall < 0
            if worse and self.opening.stationary and self._affords_pass():
                del end  # it began at a minimum, which the search for a rate only disturbed
                x, progress = self.x0, progress._replace(fall=0.0)
                end = self._close(x).estimate
            ending = self._verdict(ending, progress, x, end)
            if objection is Ending.WRONG_JAC or (objection and not ending.status):
                ending = objection
        if ending.status != 3 and best is None:
            x, end = self._sparsify(x, end, ending in (Ending.COMPLETED, Ending.FALLING))
        if ending in UNPROVEN and self._is_badly_scaled(x, end):
            ending = Ending.BADLY_SCALED
        if (
            ending.status in (1, 2)
            and objection is not Ending.WRONG_JAC
            and self.within_gtol(x, end.g, end.g_error)
        ):
            ending = Ending.GTOL
        if ending is Ending.NO_PROGRESS and self.objective.differenced:
            ending = Ending.NO_SIGNAL  # there is no jac to check
        self.answer = x
        if not (ending is Ending.CALLBACK and self.objective.noisy):  # a resume needs that noise
            self._leave_at(x)
        if end.whole:
            self.witness = end.f
        sampled = self.passes.possible and not end.whole
        return Outcome(ending, x, end.f, end.g, end.batches * self.passes.bulk if sampled else None)

    def so_far(self) -> Outcome:
        return Outcome(Ending.INTERRUPTED, self.descent.x, self.descent.f, None)

    def confirm(self) -> bool:
        descent = self.descent
        if self.recent or not descent.nit:
            return True
        step, x, recorded = descent.nit - 1, descent.other, descent.f
        if descent.spoiled or np.array_equal(x, descent.x):  # the last step was taken back
            step, x, recorded = 0, self.x0, descent.first_loss
        value = partial(self.objective.value, x, self.objective.feed.draw(step))
        return self.repeats(value(), recorded, 1e-4, descent.first_loss, value)

    def vouches(self, witness: float | None) -> bool:
        if not self.objective.feed.recognise_finished():
            return False
        if self.unchecked:  # the iterator has only now given its batches
            if self._check_jac(self.answer)[0] is Ending.WRONG_JAC:
                return False
            self._leave_at(self.answer)
        value = partial(self.objective.value, self.answer, self.objective.feed.spare(0))
        if witness is not None and self.witness is not None and value() == value():
            return self.repeats(self.witness, witness, 1e-7, self.descent.first_loss, value)
        holds = not self.recent or self.recent.holds_at(self.descent.x)
        value()
        return holds

    def _last_finite(self) -> Array:
        x = self.descent.x if self.descent.spoiled else self.descent.other
        return x if math.isfinite(peak(x)) else self.x0

    def _bad_start(self) -> Ending:
        ending = ALARMS[self.descent.alarm]
        return Ending.BAD_START if ending is Ending.NOT_FINITE else ending

    def _meets_gtol(self, x: Array) -> bool:
        estimate = self.recent.estimate() if self.recent else self.passes.survey(x).estimate
        if not (self.recent or estimate.whole):
            raise BudgetSpent
        return self.within_gtol(x, estimate.g, estimate.g_error)

    def _check_jac(self, x: Array) -> tuple[Ending | None, bool]:
        """Any objection to a success; and whether x is a minimum at which `jac` is always 0."""
        travel, objective = distance(x, self.x0), self.objective
        if not (self.has_jac and math.isfinite(travel)):
            return None, False
        if not self.checked:
            return Ending.MAXFEV, False
        batches = self.singles.some(self.checked)
        self.unchecked, self.passes.latest = not batches, None
        if not batches:
            return None, False
        try:
            check = GradientCheck(self.budget.probe, batches, x, self.problem.box)
            if not travel:
                return None, not check.slope.any() and check.is_bowl(peak(x) or 1.0)
            change = abs(self.descent.first_loss - check.loss)
            wrong = any(
                finds(travel, change, objective.limit - objective.nfev)
                for finds in (check.finds_fault, check.finds_omission)
            )
        except BudgetSpent:
            return self.budget.spent, False
        return Ending.WRONG_JAC if wrong else None, False

    def _is_badly_scaled(self, x: Array, end: Estimate) -> bool:
        calls = self.objective.nfev
        try:
            return self.falls_short(x, end.f, end.g)
        except BudgetSpent:
            return False
        finally:
            if self.objective.nfev > calls:
                self.passes.latest = None

    def _close(self, x: Array) -> Survey:
        """The estimate at `x`: from a pass if there can be one, and else from the last steps."""
        if self.passes.possible:
            return self.passes.survey(x, len(self.opening.losses))
        assert self.recent
        return Survey(self.recent.estimate(), *np.empty((3, 0)))

    def _leave_at(self, x: Array) -> None:
        objective = self.objective
        if self.passes.latest is not x and objective.nfev + objective.cost <= objective.limit:
            for batch in self.singles.some(1):
                loss = objective.value(x, batch)
                self.witness = None if self.passes.possible else loss
            self.passes.latest = x

    def _affords_pass(self) -> bool:
        calls = (self.passes.count * self.passes.bulk + 1) * self.objective.cost
        return self.budget.affords(calls)

    def _progress(self, x: Array, survey: Survey, bowl: bool) -> Progress:
        end, recent, penalty = survey.estimate, self.recent, self.regulariser.penalty
        if recent and not self.passes.indexed:
            progress = recent.compare(end, distance(x, self.x0))
        else:
            progress = self.opening.compare(survey)
        perfect = (bowl or end.f == 0) and self.regulariser.is_flat(x, end.g, 0.0)
        return progress._replace(
            fall=progress.fall + penalty(self.x0) - penalty(x),
            margin=max(
                progress.margin, rounding(self.descent.first_loss, self.problem.layout.precision)
            ),
            stationary=progress.stationary
            or perfect
            or bool(recent and recent.is_stationary(x, end.g)),
            unbent=progress.unbent or bool(recent and recent.is_unbent(x)),
        )

    def _verdict(self, ending: Ending, progress: Progress, x: Array, end: Estimate) -> Ending:
        if ending is Ending.PATIENCE and not distance(x, self.x0):
            return Ending.UNIMPROVED
        tolerant = self.gtol is not None or self.ftol or self.xtol
        slope = self.regulariser.residual(x, end.g)
        falling = dot(slope, self.x0) - dot(slope, x) > STILL_STEEP * progress.fall
        history = self.descent.history.save()
        sums = history["values"][:-1]  # each of 2**shift losses; the last entry may have fewer
        falling = falling or is_falling(sums, progress.fall * 2 ** history["shift"])
        return verdict(ending, progress, self.budget.completes(ending) and not tolerant, falling)

    def _sparsify(self, x: Array, end: Estimate, fell: bool) -> tuple[Array, Estimate]:
        """Noise keeps l1's zeros slightly off 0. Zero them, if all the rows agree that it pays."""
        if self.recent or not (self.regulariser.has_l1 and end.whole):
            return x, end
        penalty = self.regulariser.penalty
        l1, box = self.regulariser.l1_weights(), self.problem.box
        pulled = (l1 > 0) & (x * self.regulariser.residual(x, end.g) > 0)
        if box:
            pulled &= (box.lower <= 0) & (box.upper >= 0)
        # At the minimum the loss's slope is l1 in size where x is not 0, and less where it is.
        pulled &= abs(end.g) < l1
        for size in NEAR_ZERO if x[~pulled].any() else (1, *NEAR_ZERO):
            held = pulled & (abs(x) <= size * peak(x))
            sparse = np.where(held, 0, x)
            beaten = fell and not distance(sparse, self.x0)
            if held.any() and not beaten and self._affords_pass():
                there = self.passes.survey(sparse).estimate
                if there.whole and there.f + penalty(sparse) <= end.f + penalty(x):
                    return sparse, there
        return x, end


def _is_broken(estimate: Estimate) -> bool:
    return estimate.batches > 0 and not is_finite(estimate.f, estimate.g)
