"""The verdict on a stochastic run. It never rests on one batch."""

import math
from functools import partial

import numpy as np

from fastopt._input.checks import UNLIMITED
from fastopt._run.endings import Ending, Outcome
from fastopt._run.judge import ALARMS, Judge
from fastopt._run.problem import Problem
from fastopt._stochastic.estimates import Estimate, Passes, Recent, Start
from fastopt._stochastic.steps import Stochastic
from fastopt._types import Array
from fastopt._vectors import dot, peak

PLANNED = (Ending.MAXITER, Ending.EPOCHS, Ending.EXHAUSTED)


class StochasticJudge(Judge):
    """Tolerances are tested once an epoch; without any, the end is compared with the start."""

    version = 1
    saved = ("seen", "loss_then", "x_then")

    def __init__(self, problem: Problem, descent: Stochastic, estimates: Passes | Recent) -> None:
        super().__init__(problem, descent)
        self.descent, self.estimates = descent, estimates
        self.x0 = descent.x0
        self.seen = 0
        self.loss_then = math.nan
        self.x_then: Array | None = None

    @property
    def due(self) -> int:
        if not (self.gtol or self.ftol or self.xtol):
            return UNLIMITED
        return (self.seen // self.descent.per_epoch + 1) * self.descent.per_epoch

    def review(self) -> Ending | None:
        descent = self.descent
        if descent.alarm in ALARMS:
            return ALARMS[descent.alarm] if descent.nit else self._bad_start()
        if descent.nit < self.due:
            return None
        x, loss = descent.x, descent.epoch_loss
        if descent.nit % descent.per_epoch == 0:
            if self.gtol and self._converged(x, self.estimates.at(x)):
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
        self.objective.limit = UNLIMITED  # the closing passes are outside the budget
        end = self.estimates.at(x if best is None else best)
        if best is not None:
            x = best
            end = end._replace(f=best_loss) if isinstance(self.estimates, Recent) else end
        elif descent.nit and ending.status != 3 and not _finite(end):
            ending, x = Ending.NOT_FINITE, self._last_finite()
            end = self.estimates.at(x)
        if descent.nit and ending.status not in (3, 99) and ending is not Ending.GTOL:
            start = self.estimates.start(self.x0, x, end)
            worse = end.f + self.regulariser.penalty(x) > start.f
            if (
                worse
                and start.estimate
                and start.at_minimum
                and self.problem.automatic
                and best is None
            ):
                x, end = self.x0, start.estimate  # the search for a rate only disturbed it
            ending = self._assess(ending, start, x, end)
        if ending.status != 3 and best is None and isinstance(self.estimates, Passes):
            x, end = self._sparsify(x, end)
        if ending.status in (1, 2) and self._converged(x, end):
            ending = Ending.GTOL
        return Outcome(ending, x, end.f, end.g)

    def so_far(self) -> Outcome:
        return Outcome(Ending.INTERRUPTED, self.descent.x, self.descent.f, None)

    def confirm(self) -> bool:
        descent = self.descent
        if isinstance(self.estimates, Recent) or not descent.nit:
            return True
        step, x, recorded = descent.nit - 1, descent.other, descent.f
        if descent.spoiled or np.array_equal(x, descent.x):  # the last step was taken back
            step, x, recorded = 0, self.x0, descent.first_loss
        value = partial(self.objective.value, x, self.objective.feed.draw(step))
        return self.repeats(value(), recorded, 1e-4, descent.first_loss, value)

    def closes_alike(self, f: float, recorded: float) -> bool:
        value = partial(self.objective.value, self.descent.x, self.objective.feed.spare(0))
        return self.repeats(f, recorded, 1e-7, self.descent.first_loss, value)

    def vouches(self) -> bool:
        if isinstance(self.estimates, Passes):  # the verdict came from passes that were just made
            return True
        return self.objective.feed.recognise_finished() and self.estimates.holds_at(self.descent.x)

    def _last_finite(self) -> Array:
        x = self.descent.x if self.descent.spoiled else self.descent.other
        return x if math.isfinite(peak(x)) else self.x0

    def _bad_start(self) -> Ending:
        ending = ALARMS[self.descent.alarm]
        return Ending.BAD_START if ending is Ending.NOT_FINITE else ending

    def _converged(self, x: Array, end: Estimate) -> bool:
        return self.within_gtol(x, end.g, end.g_error)

    def _assess(self, ending: Ending, start: Start, x: Array, end: Estimate) -> Ending:
        progress = start.f - end.f - self.regulariser.penalty(x)
        rounding = 10 * self.problem.layout.precision * abs(start.f)
        noise, passes = max(start.noise, rounding), isinstance(self.estimates, Passes)
        if not -progress <= max(noise * (3 if passes else 1), 0.01 * abs(start.f)):
            return Ending.DIVERGED
        if ending not in PLANNED or self.gtol is not None or self.ftol or self.xtol:
            return ending
        if progress > noise:
            # Batches may agree so well that any fall is beyond their noise. If the slope at the
            # end accounts for all of it, and it is a sliver of the loss, the run never got going.
            slope = self.regulariser.residual(x, end.g)
            explained = (dot(slope, self.x0) - dot(slope, x)) / progress
            straight = (
                abs(explained - 1) < 0.01 + rounding / progress if passes else explained > 0.7
            )
            if not straight or 1e-3 * abs(start.f) < progress <= abs(start.f):
                falling = explained > 0.7 or self._falling(progress)
                return Ending.FALLING if falling else Ending.COMPLETED
        level = -progress <= 3 * max(noise, end.error)
        return Ending.AT_MINIMUM if start.at_minimum and level else Ending.NO_PROGRESS

    def _falling(self, progress: float) -> bool:
        """Whether the last fifth of the run was clearly lower than the fifth before."""
        losses = self.descent.history.arrays()["fun"]
        count = len(losses) // 5
        if count < 2:
            return True
        before, last = losses[-2 * count :].reshape(2, count)
        error = math.sqrt(np.mean(np.diff(last) ** 2) / count)
        return bool(before.mean() - last.mean() > max(2 * error, 1e-3 * progress))

    def _sparsify(self, x: Array, end: Estimate) -> tuple[Array, Estimate]:
        """Noise keeps l1's zeros slightly off 0. Zero them, if all the rows agree that it pays."""
        if not self.regulariser.has_l1:
            return x, end
        l1, box = self.regulariser.l1_weights(), self.problem.box
        pulled = (l1 > 0) & (x * self.regulariser.residual(x, end.g) > 0)
        if box:
            pulled &= (box.lower <= 0) & (box.upper >= 0)
        # At the minimum the loss's slope is l1 in size where x is not 0, and less where it is.
        pulled &= abs(end.g) < l1
        for size in (1e-2, 1e-3, 1e-4) if x[~pulled].any() else (1, 1e-2, 1e-3, 1e-4):
            held = pulled & (abs(x) <= size * peak(x))
            if held.any():
                sparse = np.where(held, 0, x)
                there = self.estimates.at(sparse)
                if there.f + self.regulariser.penalty(sparse) <= end.f + self.regulariser.penalty(
                    x
                ):
                    return sparse, there
        return x, end


def _finite(estimate: Estimate) -> bool:
    return math.isfinite(estimate.f) and bool(np.isfinite(estimate.g).all())
