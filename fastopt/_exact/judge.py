"""When an exact run is tested for convergence, and when it has stalled."""

import contextlib
import math

import numpy as np

from fastopt._exact import convergence
from fastopt._exact.legs import Legs
from fastopt._exact.steps import CALM, COLLAPSES, DROWNED, Adaptive, Exact
from fastopt._exact.terrain import Terrain
from fastopt._input.checks import UNLIMITED
from fastopt._objective.objective import BudgetSpent
from fastopt._run.budget import Budget
from fastopt._run.endings import Ending, Outcome
from fastopt._run.judge import ALARMS, Judge
from fastopt._run.problem import Problem
from fastopt._types import Array
from fastopt._vectors import detached, peak, watched

CREEP = 1e-7  # a tenth of a long run that moves x by less than this has stalled


class ExactJudge(Judge):
    """Looks every tenth of the run so far, and runs the test only if f has all but stopped."""

    version = 1
    saved = ("look", "f_then", "x_then")

    def __init__(self, problem: Problem, descent: Exact, budget: Budget, legs: Legs | None) -> None:
        super().__init__(problem, descent)
        self.descent, self.budget, self.legs = descent, budget, legs
        self.f_then = self._penalised
        self.look = 0  # the step of the next look
        self.x_then: Array | None = None

    @property
    def due(self) -> int:
        return UNLIMITED if self.gtol == 0 else max(self.look, self.descent.nit + 1)

    @property
    def f0(self) -> float:
        return self.descent.first_loss

    @property
    def _penalised(self) -> float:
        return self.descent.f + self.descent.penalty

    def review(self) -> Ending | None:
        descent = self.descent
        if not math.isfinite(descent.f if descent.nit else descent.f + peak(descent.g)):
            return Ending.BAD_START
        if descent.alarm in ALARMS:
            return ALARMS[descent.alarm]
        if descent.pending:
            return None
        if self.gtol and self.within_gtol(descent.x, descent.g):
            return Ending.GTOL
        if self.ftol and descent.calm_f >= CALM:
            return Ending.FTOL
        if self.xtol and descent.calm_x >= CALM:
            return Ending.XTOL
        if self.gtol == 0:
            return None
        collapses = descent.collapses if isinstance(descent, Adaptive) else 0
        if collapses:
            self._sharpen()
        if collapses >= COLLAPSES:
            return self._test(stalled=True) or Ending.STALLED
        return self._look() if descent.nit >= self.look else None

    def _look(self) -> Ending | None:
        descent, f = self.descent, self._penalised
        rounding = DROWNED * self.problem.layout.precision * abs(f)
        level = abs(f - self.f_then) <= 100 * convergence.SHARE * (self.f0 - f) + rounding
        if level and descent.nit:
            self._sharpen()
        if self._stuck(f, rounding):
            return self._test(stalled=bool(self.legs) or f < self.f0) or Ending.STALLED
        calls = self.objective.nfev
        if level and self._test() is Ending.CONVERGED:
            return Ending.CONVERGED
        # Steps must outweigh the gradients that tests take.
        wait = max(10, descent.nit // 10) + (self.objective.nfev - calls) // self.objective.cost
        x = watched(descent.x)
        self.look, self.f_then, self.x_then = descent.nit + wait, f, x
        return None

    def _stuck(self, f: float, rounding: float) -> bool:
        descent, legs = self.descent, self.legs
        x = watched(descent.x)
        if legs is None:  # the steps are lost in rounding, and no schedule will lengthen them
            still = self.x_then is not None and np.array_equal(x, self.x_then)
            return still and f == self.f_then and self.problem.schedule is None
        if f > self.f0 + rounding:  # only a wrong gradient can lead the control uphill
            return True
        if self.regulariser.is_flat(descent.x, descent.g, 0.0):
            return not self.objective.is_rough
        if descent.nit < convergence.PATIENCE or self.x_then is None:
            return False
        unit = legs.length * (1.0 if legs.scale is None else watched(legs.scale))
        seen = x.size == descent.x.size or f == self.f_then
        return seen and peak((x - self.x_then) / np.maximum(unit, abs(x))) <= CREEP

    def _sharpen(self) -> None:
        """Switch to central differences for good: forward ones miss the minimum by about √eps."""
        if self.objective.is_rough:
            with self.objective.accurately():
                f, g = self.budget.probe(self.descent.x)
            if math.isfinite(peak(g)):
                self.descent.take(f, g)
                self.objective.sharpen()

    def _test(self, stalled: bool = False, last: bool = False) -> Ending | None:
        if self.gtol is not None:
            return Ending.GTOL if self.within_gtol(self.descent.x, self.descent.g) else None
        legs = self.legs
        run = convergence.Context(
            self.f0,
            self.problem.reach,
            legs.size if legs else None,
            legs.scale if legs else None,
            self.descent.nit,
            stalled,
            last,
        )
        return convergence.test(Terrain(self.problem, self.descent, self.budget), run)

    def conclude(self, ending: Ending, best: Array | None, best_loss: float) -> Outcome:
        descent = self.descent
        if ending.status == 1 or ending in (Ending.FTOL, Ending.XTOL):
            with contextlib.suppress(BudgetSpent):
                verdict = self._test(last=True)
                ending = verdict if verdict and not verdict.status else ending
        self.objective.close()  # makes room for the copy
        outcome = Outcome(ending, descent.x, descent.f, descent.g.copy())
        if best is not None:
            self.objective.limit = UNLIMITED  # the budget kept room for it
            outcome = Outcome(ending, best, *self.objective(best))
        unfinished = ending.status in (1, 2) or ending is Ending.PATIENCE
        rise = outcome.f + self.regulariser.penalty(outcome.x) - self.f0
        if unfinished and not rise <= math.sqrt(self.problem.layout.precision) * abs(self.f0):
            return outcome._replace(ending=Ending.DIVERGED)
        return outcome

    def so_far(self) -> Outcome:
        return Outcome(Ending.INTERRUPTED, self.descent.x, self.descent.f, detached(self.descent.g))

    def confirm(self) -> bool:
        """The run goes on from today's value and gradient, so its verdict is on today's fun."""
        descent, objective, recorded = self.descent, self.objective, self.descent.f
        # Differences taken again might use other steps, and so give other bits.
        if descent.g is not None and objective.cost > 1 and objective.value(descent.x) == recorded:
            return True
        f, g = objective(descent.x)
        if descent.g is None or math.isfinite(f + peak(g)):
            descent.take(f, g)
        return self.repeats(f, recorded, 1e-4, self.f0, lambda: objective.value(descent.x))
