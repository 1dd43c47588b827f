"""When an exact run is put to the stopping criterion, and what its result then says."""

import contextlib
import math
from typing import ClassVar

import numpy as np

from fastopt._exact.adapter import Adapter
from fastopt._exact.diagnosis import diagnose, nearby_roughness
from fastopt._exact.driver import Driver
from fastopt._exact.finish import Polished
from fastopt._exact.screen import is_plainly_far
from fastopt._exact.steps import CALM, COLLAPSES, Backtracking, Exact
from fastopt._input.box import widths
from fastopt._input.checks import UNLIMITED
from fastopt._objective import determinism
from fastopt._objective.objective import BudgetSpent
from fastopt._objective.rounding import noticeable, rounding
from fastopt._run.budget import Budget
from fastopt._run.endings import Ending, Outcome
from fastopt._run.judge import ALARMS, Judge
from fastopt._run.problem import FEW_VARIABLES, Problem
from fastopt._types import Array
from fastopt._vectors import detached, peak, watched

LEVEL = 100  # f has all but stopped if it falls by so many tolerances between looks
PATIENCE = 1000  # steps, before the method alone may be found to have stalled
STUCK = Ending.STALLED, Ending.GTOL_UNMET, Ending.STEPS, Ending.SADDLE, Ending.PLATEAU
ROUGH_ENDINGS = Ending.STALLED, Ending.UNEXPLAINED  # to which noise may have led
ROUGH = "fun is rough: it varies by about {:.2g} near x, and no smaller fall can be seen."
NO_INVERSE = ", so there is no hess_inv."
SINGULAR = "The Hessian is singular or cannot be measured" + NO_INVERSE
SCALED_JAC = (
    "jac is not the gradient of fun: where measured, it is about {:.3g} times that. x is a minimum "
    "all the same, but there is no hess_inv."
)


def _noting(noise: float, outcome: Outcome) -> Outcome:
    return outcome._replace(notes=(ROUGH.format(noise), *outcome.notes)) if noise else outcome


class ExactJudge(Judge):
    """The finish gives its own verdict. Without one, the judge looks every tenth of the run so
    far, and asks for a verdict once f has all but stopped.
    """

    version = 1
    saved: ClassVar[tuple[str, ...]] = ("look", "f_then", "x_then")

    def __init__(self, problem: Problem, descent: Exact, budget: Budget) -> None:
        super().__init__(problem, descent, problem.tolerances)
        self.descent, self.budget = descent, budget
        self.adapter = Adapter(problem, descent)
        self.passed: Driver | None = None  # the one that found x to be a minimum
        self.f_then = self._penalised
        self.look = 0  # the step of the next look
        self.x_then: Array | None = None

    @property
    def due(self) -> int:
        if self.gtol == 0 or isinstance(self.descent, Polished):
            return UNLIMITED
        return max(self.look, self.descent.nit + 1)

    @property
    def _penalised(self) -> float:
        return self.descent.f + self.descent.penalty

    def review(self) -> Ending | None:
        descent = self.descent
        if self.budget.maxtime < math.inf:
            self.objective.tick = self.budget.tick
        if not math.isfinite(descent.f if descent.nit else descent.f + peak(descent.g)):
            return Ending.BAD_START
        if descent.alarm in ALARMS:
            return ALARMS[descent.alarm]
        if descent.pending:
            return None
        if met := self._tolerance():
            return met
        ending = self._verdict()
        is_smooth = self.passed and self.passed.has_checked_gradient
        if ending and not (self.objective.deterministic or is_smooth):
            self._check_determinism(ending)
        return ending

    def _tolerance(self) -> Ending | None:
        descent = self.descent
        if self.gtol and self._meets_gtol():
            return Ending.GTOL
        # Forward differences come to rest short of the minimum, and the finish will replace them.
        early = isinstance(descent, Polished) and self.objective.is_rough
        least = early * math.sqrt(self.problem.layout.precision)
        if self.ftol > least and descent.calm_f >= CALM:
            return Ending.FTOL
        return Ending.XTOL if self.xtol > least and descent.calm_x >= CALM else None

    def _meets_gtol(self) -> bool:
        """A difference of exactly 0 is lost in rounding, and bounds nothing."""
        x, g = self.descent.x, self.descent.g
        lost = not (self.adapter.exact or g[widths(self.problem.box, g.size) > 0].all())
        return not lost and self.within_gtol(x, g)

    def _verdict(self) -> Ending | None:
        descent = self.descent
        if isinstance(descent, Polished):
            ending = descent.verdict and Ending[descent.verdict.name]
            self.passed = descent.driver if ending and not ending.status else None
            return ending or None
        if self.gtol == 0:
            return None
        collapses = descent.collapses if isinstance(descent, Backtracking) else 0
        if collapses:
            self._sharpen()
        if collapses >= COLLAPSES:
            return self._test(stuck=True)
        return self._look() if descent.nit >= self.look else None

    def _look(self) -> Ending | None:
        descent, f, x = self.descent, self._penalised, watched(self.descent.x)
        noise = rounding(f, self.problem.layout.precision)
        level = abs(f - self.f_then) <= LEVEL * self.tol * (descent.first_loss - f) + noise
        if level and descent.nit:
            self._sharpen()
        if self.problem.automatic:  # a tenth of a long run has not lowered f
            still = descent.nit > PATIENCE and f >= self.f_then - noise
        else:  # the steps are lost in rounding
            still = self.x_then is not None and np.array_equal(x, self.x_then) and f == self.f_then
        still = still and level and not self.problem.schedule
        calls = self.objective.nfev
        verdict = self._test(still) if level else None
        if (
            still
            or verdict is Ending.CONVERGED
            or (verdict is Ending.RUNAWAY and self.problem.automatic)
        ):
            return verdict
        # Steps must outweigh the gradients that tests take.
        wait = max(10, descent.nit // 10) + (self.objective.nfev - calls) // self.objective.cost
        self.look, self.f_then, self.x_then = descent.nit + wait, f, x
        return None

    def _sharpen(self) -> None:
        """Switch to central differences for good: forward ones miss the minimum by about √eps."""
        if self.objective.is_rough:
            with self.objective.accurately(None):
                f, g = self.budget.probe(self.descent.x)
            if math.isfinite(peak(g)):
                self.descent.take(f, g)
                self.objective.sharpen()
                self.budget.begin()  # a resumed run keeps this much

    def _test(self, stuck: bool) -> Ending:
        """A run that is `stuck` gets the criterion whatever its tolerances."""
        if self._meets_gtol():
            return Ending.GTOL
        failure = Ending.STALLED if self.gtol is None else Ending.GTOL_UNMET
        if not (stuck or self.gtol is None) or is_plainly_far(
            self.problem, self.descent, self.budget
        ):
            return failure
        driver = self.adapter.examine(self.budget)
        ending = Ending[driver.verdict.name] if driver else Ending.STALLED
        self.passed = driver if ending is Ending.CONVERGED else None
        return failure if ending is Ending.STALLED else ending

    def _check_determinism(self, ending: Ending) -> None:
        """A verdict assumes that `fun` repeats itself. A stall is often the first sign of noise."""
        descent, objective = self.descent, self.objective
        least = noticeable(self._penalised, descent.first_loss, self.problem.layout.precision)
        with contextlib.suppress(BudgetSpent):
            determinism.recheck(objective, [(descent.x, descent.f)], least)
            if ending in STUCK:
                determinism.check(
                    objective, descent.x, descent.f, descent.g, determinism.PATIENCE, least
                )

    def conclude(self, ending: Ending, best: Array | None, best_loss: float) -> Outcome:
        descent = self.descent
        outcome = Outcome(ending, descent.x, descent.f, None)
        with contextlib.suppress(BudgetSpent):
            outcome = outcome._replace(ending=self._last_verdict(ending))
            if outcome.ending in STUCK:
                outcome = self._explain(outcome)
            elif outcome.ending in (Ending.CONVERGED, Ending.GTOL) and best is None:
                outcome = self._with_roughness(self._with_inverse_hessian(outcome))
            if outcome.ending in ROUGH_ENDINGS and isinstance(descent, Polished):
                outcome = _noting(descent.driver.noise, outcome)
        self.passed = None
        self.objective.close()  # makes room for the copy
        outcome = outcome._replace(g=descent.g.copy())
        if best is not None:
            self.objective.limit, self.objective.tick = UNLIMITED, None  # the budget kept room
            self.objective.most_passes = math.inf
            f, g = self.objective(best)
            outcome = outcome._replace(x=best, f=f, g=g)
        unfinished = ending.status in (1, 2) or ending is Ending.PATIENCE
        rise = outcome.f + self.regulariser.penalty(outcome.x) - descent.first_loss
        allowed = math.sqrt(self.problem.layout.precision) * abs(descent.first_loss)
        if unfinished and outcome.ending is not Ending.CONVERGED and not rise <= allowed:
            return outcome._replace(ending=Ending.DIVERGED, details={})
        return outcome

    def _last_verdict(self, ending: Ending) -> Ending:
        """A run that something else ended may have converged, or be stuck, all the same."""
        if ending.status != 1 and ending not in (Ending.FTOL, Ending.XTOL):
            return ending
        verdict = self._test(stuck=ending.status == 2)
        if not verdict.status or verdict is Ending.RUNAWAY:
            return verdict
        if isinstance(self.descent, Polished) or self.gtol is not None:  # it could still get on
            return ending
        return ending if verdict is Ending.STALLED else verdict

    def _explain(self, outcome: Outcome) -> Outcome:
        if cause := self.budget.answer(diagnose(self.problem, self.descent)):
            return outcome._replace(ending=cause[0], details=cause[1])
        return outcome

    def _with_roughness(self, outcome: Outcome) -> Outcome:
        if not self.passed:
            return outcome
        noise = self.passed.noise
        if outcome.x.size <= FEW_VARIABLES and self.problem.automatic and not self.adapter.exact:
            with contextlib.suppress(BudgetSpent):
                probing = nearby_roughness(self.problem, self.descent, self.passed.model_inverse)
                noise = max(noise, self.budget.answer(probing))
        return _noting(noise, outcome)

    def _with_inverse_hessian(self, outcome: Outcome) -> Outcome:
        if not self.problem.measures_inverse:
            return outcome
        try:
            inverse = self._inverse_hessian()
        except BudgetSpent:
            inverse = "The budget left no room to measure hess_inv."
        if isinstance(inverse, str):
            return outcome._replace(notes=(*outcome.notes, inverse))
        return outcome._replace(hess_inv=inverse)

    def _inverse_hessian(self) -> Array | str:
        """Or a sentence on why there is none."""
        driver = self.passed or self.adapter.examine(self.budget, judge=False)
        if not driver:
            return SINGULAR
        driver.ask_inverse()
        self.adapter.serve(driver, self.budget)
        if (inverse := driver.inverse) is not None:
            return inverse
        factor = driver.finding.jac_factor if driver.finding else 1
        return SINGULAR if factor == 1 else SCALED_JAC.format(factor)

    def so_far(self) -> Outcome:
        return Outcome(Ending.INTERRUPTED, self.descent.x, self.descent.f, detached(self.descent.g))

    def confirm(self) -> bool:
        """The run goes on from today's value and gradient, so its verdict is on today's fun."""
        descent, objective, recorded = self.descent, self.objective, self.descent.f
        # Differences taken again might use other steps, and so give other bits.
        if (
            descent.g is not None
            and objective.differenced
            and objective.value(descent.x) == recorded
        ):
            return True
        f, g = objective(descent.x)
        if descent.g is None or math.isfinite(f + peak(g)):
            descent.take(f, g)
        start = descent.first_loss
        return self.repeats(f, recorded, 1e-4, start, lambda: objective.value(descent.x))
