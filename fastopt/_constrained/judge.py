"""What a constrained run's result says. Its steps give their own verdict."""

import contextlib

import numpy as np

from fastopt._constrained.derivatives import contradicted
from fastopt._constrained.steps import ConstrainedSteps
from fastopt._exact.judge import SINGULAR, ExactJudge
from fastopt._input.checks import UNLIMITED
from fastopt._objective.objective import BudgetSpent
from fastopt._run.endings import Ending, Outcome
from fastopt._types import Array

NAMED = 3  # of the constraints in conflict


class ConstrainedJudge(ExactJudge):
    descent: ConstrainedSteps
    blamed: str | None = None  # the function whose jac is wrong

    @property
    def due(self) -> int:
        return UNLIMITED

    def _tolerance(self) -> Ending | None:
        return None

    def _verdict(self) -> Ending | None:
        ending = Ending[self.descent.verdict] if self.descent.verdict else None
        if ending and ending.status in (0, 2):
            self.blamed = contradicted(self.descent)
        return Ending.CONTRADICTED if self.blamed else ending

    def _check_determinism(self, ending: Ending) -> None:
        """Noise could only be met by stochastic steps, which take no constraints."""

    def conclude(self, ending: Ending, best: Array | None, best_loss: float) -> Outcome:
        descent, constraints = self.descent, self.descent.constraints
        outcome = Outcome(ending, descent.x, descent.f, descent.g.copy())
        if ending in (Ending.INFEASIBLE, Ending.BAD_CONSTRAINT):
            violation = constraints.violations(descent.values)[descent.culprit]
            details = {"constraint": constraints.name(descent.culprit), "violation": violation}
            outcome = outcome._replace(details=details | {"others": self._in_conflict()})
        elif ending is Ending.CONTRADICTED:
            outcome = outcome._replace(details={"function": self.blamed})
        with contextlib.suppress(BudgetSpent):
            if ending is Ending.STALLED or self.blamed == "fun":
                outcome = self._explain(outcome)
            elif not ending.status:
                outcome = self._with_inverse_hessian(outcome)
        return outcome

    def _in_conflict(self) -> str:
        """The other constraints that hold x where it is."""
        descent, constraints = self.descent, self.descent.constraints
        holds = (descent.multipliers != 0) | (constraints.violations(descent.values) > 0)
        holds[descent.culprit] = False
        names = map(constraints.name, np.flatnonzero(holds)[:NAMED])
        return ", ".join(names) + ", others" * bool(holds.sum() > NAMED) or "another constraint"

    def _inverse_hessian(self) -> Array | str:
        inverse = self.descent.inverse_hessian()
        return SINGULAR if inverse is None else inverse

    def _are_alike(self, now: Array, then: Array) -> bool:
        """But for the rounding that another machine may add."""
        descent, x = self.descent, self.descent.x.astype(float)
        if np.array_equal(now, then, equal_nan=True):
            return True
        J = descent.constraints.jacobian(x, now, descent.sizes, False)
        return bool(
            (abs(now - then) <= descent.leeway * descent.negligible(x, J, descent.sizes)).all()
        )

    def confirm(self) -> bool:
        """The constraints too must give what they did, and have the same limits."""
        descent, constraints = self.descent, self.descent.constraints
        if not np.array_equal(descent.limits, [constraints.lower, constraints.upper]):
            return False
        now, then = constraints.values(descent.x.astype(float)), descent.values
        if not descent.sizes.size:  # the solver begins anew
            descent.values = now
        elif now.shape != then.shape or not self._are_alike(now, then):
            return False
        return super().confirm()
