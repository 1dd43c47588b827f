"""What happens once an epoch: validation, early stopping, and the plateau schedule."""

import math
from typing import Any

from fastopt import schedules
from fastopt._input.arrays import as_loss
from fastopt._input.checks import UNLIMITED
from fastopt._run.descent import Descent
from fastopt._run.endings import Ending
from fastopt._run.problem import Problem
from fastopt._state.parts import copied
from fastopt._types import Array


class Epochs:
    """Watches the validation loss if there is one, and otherwise each epoch's mean loss."""

    def __init__(self, problem: Problem, descent: Descent) -> None:
        self.problem, self.descent, self.per_epoch = problem, descent, descent.per_epoch
        self.validation = problem.options.get("validation")
        self.patience = problem.options.get("patience", UNLIMITED)
        self.plateau = problem.schedule if isinstance(problem.schedule, schedules.plateau) else None
        self.seen = 0  # the step at the last look
        self.lowest = math.inf
        self.waited = 0  # epochs since the lowest loss
        self.stuck = 0  # the same, or since the last cut if that is later
        self.cut = 1.0  # the plateau schedule's factor
        self.best: Array | None = None
        self.best_loss = math.nan  # the training loss at the time

    def save(self) -> dict[str, Any]:
        return {
            "validated": bool(self.validation),
            "seen": self.seen,
            "cut": self.cut,
            "lowest": self.lowest,
            "waited": self.waited,
            "stuck": self.stuck,
            "best": self.best,
            "best_loss": self.best_loss,
        }

    def load(self, saved: dict[str, Any]) -> None:
        self.seen, self.cut = saved["seen"], saved["cut"]
        if saved["validated"] == bool(self.validation):  # else its losses are of another kind
            self.lowest, self.waited, self.stuck = saved["lowest"], saved["waited"], saved["stuck"]
            self.best, self.best_loss = copied(saved["best"]), saved["best_loss"]

    def vouches(self) -> bool:
        """Whether `validation` still gives the loss by which the best point was chosen."""
        if self.best is None:
            return True
        loss = self._validate(self.best)
        return math.isclose(loss, self.lowest, rel_tol=1e-6) or loss != self._validate(self.best)

    def renew(self) -> None:
        """A new rate gets the whole of the patience."""
        self.waited = self.stuck = 0

    @property
    def due(self) -> int:
        if not (self.validation or self.plateau):
            return UNLIMITED
        return (self.seen // self.per_epoch + 1) * self.per_epoch

    def review(self) -> Ending | None:
        if self.descent.nit >= self.due:
            if self.descent.nit % self.per_epoch == 0 and not self.descent.rejected:
                vars(self).update(self._look())  # all at once, for Ctrl-C's sake
            self.seen = self.descent.nit
        return None if self.waited < self.patience else Ending.PATIENCE

    def objection(self, ending: Ending) -> Ending:
        """The ending, unless `validation` was called and never gave a number to choose by."""
        useless = self.validation and self.waited and self.best is None
        return Ending.BAD_VALIDATION if useless and ending.status < 3 else ending

    def _validate(self, x: Array) -> float:
        assert self.validation is not None
        loss = as_loss(self.validation(self.problem.layout.export(x)), "validation")
        return self.problem.ranks.average(loss)[0]

    def _look(self) -> dict[str, Any]:
        x = self.descent.x
        new: dict[str, Any] = {"seen": self.descent.nit}
        if self.validation:
            loss = self._validate(x)
        else:
            loss = self.descent.epoch_loss + self.descent.regulariser.penalty(x)
        if loss < self.lowest:
            if self.validation:
                new.update(best=x.copy(), best_loss=self.descent.epoch_loss)
            return {**new, "lowest": loss, "waited": 0, "stuck": 0}
        new["waited"] = self.waited + 1
        if self.plateau and self.stuck + 1 >= self.plateau.patience:
            return {**new, "stuck": 0, "cut": self.cut * self.plateau.factor}
        return {**new, "stuck": self.stuck + 1}
