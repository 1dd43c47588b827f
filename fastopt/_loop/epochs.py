"""What happens once an epoch: validation, early stopping, and the plateau schedule."""

import math
from typing import Any

import numpy as np

from fastopt import schedules
from fastopt._input.arrays import as_loss
from fastopt._input.checks import UNLIMITED
from fastopt._run.descent import Descent
from fastopt._run.endings import Ending
from fastopt._run.problem import Problem
from fastopt._state.parts import copied
from fastopt._types import Array

COOLING = 0.01  # the factor on an automatic rate by the time that the patience runs out
LEARNING = 0.02  # of the training loss's fall
LONGEST_CURVE = 2048  # entries, as in the history


class Epochs:
    """Watches the validation loss if there is one, and otherwise each epoch's mean loss.

    The start, and an end inside an epoch, are validated too. Either may be the answer, but they
    count towards no patience: a run must take the same steps wherever it was stopped.

    A high rate holds the validation loss up by its noise. So with `patience`, each epoch without a
    new low cools an automatic rate, and the run stops only when that has not helped.
    """

    # These belong to one kind of loss, so they restart if `validation` comes or goes.
    SCORES = ("lowest", "waited", "stuck", "best", "best_loss", "best_step", "opening", "curve")

    def __init__(self, problem: Problem, descent: Descent) -> None:
        self.problem, self.descent, self.per_epoch = problem, descent, descent.per_epoch
        self.validation = problem.options.get("validation")
        self.patience = problem.options.get("patience", UNLIMITED)
        self.plateau = problem.schedule if isinstance(problem.schedule, schedules.plateau) else None
        self.cools = problem.automatic and not problem.schedule and self.patience < UNLIMITED
        self.seen = 0  # the step at the last look
        self.lowest = math.inf  # of the whole epochs
        self.waited = 0  # epochs since the lowest loss
        self.stuck = 0  # the same, or since the last cut if that is later
        self.cut = 1.0  # the factor from the plateau schedule, or from cooling
        self.best: Array | None = None  # of the start and the whole epochs
        self.best_loss = math.nan  # the training loss at the time
        self.best_step: int | None = None
        self.opening = math.inf  # the validation loss at x0
        self.curve = np.empty((0, 2))  # steps, and their validation losses
        self.final: float | None = None  # the validation loss at an end inside an epoch

    def save(self) -> dict[str, Any]:
        return {
            "validated": bool(self.validation),
            "seen": self.seen,
            "cut": self.cut,
            "final": self.final,
            **{name: getattr(self, name) for name in self.SCORES},
        }

    def load(self, saved: dict[str, Any]) -> None:
        self.seen, self.cut = saved["seen"], saved["cut"]
        if saved["validated"] == bool(self.validation):
            vars(self).update({name: copied(saved[name]) for name in self.SCORES})

    def vouches(self) -> bool:
        """Whether `validation` still gives the loss by which the best point was chosen."""
        if self.best is None:
            return True
        loss = self._validate(self.best)
        recorded = min(self.lowest, self.opening)
        return math.isclose(loss, recorded, rel_tol=1e-6) or loss != self._validate(self.best)

    def renew(self) -> None:
        """A new rate gets the whole of the patience."""
        self.waited = self.stuck = 0

    @property
    def due(self) -> int:
        if not (self.validation or self.plateau):
            return UNLIMITED
        return (self.seen // self.per_epoch + 1) * self.per_epoch

    def review(self) -> Ending | None:
        if self.validation and not self.descent.nit and not self.curve.size:
            vars(self).update(self._open())
        if self.descent.nit >= self.due:
            if self.descent.nit % self.per_epoch == 0 and not self.descent.rejected:
                vars(self).update(self._look())  # all at once, for Ctrl-C's sake
            self.seen = self.descent.nit
        return None if self.waited < self.patience else Ending.PATIENCE

    def finish(self, ending: Ending) -> None:
        """Validate the steps since the last whole epoch."""
        if self.validation and self.descent.nit % self.per_epoch and ending.status != 3:
            self.final = self._validate(self.descent.x)

    def choice(self) -> tuple[Array | None, float, int | None]:
        """The x with the lowest validation loss, its training loss, and its step if known."""
        descent = self.descent
        if not descent.nit:  # there is nothing to choose between
            return None, math.nan, None
        if ends_lowest(self.save()):
            return descent.x, descent.f, descent.nit
        return (
            self.best,
            descent.first_loss if self.best_step == 0 else self.best_loss,
            self.best_step,
        )

    def objection(self, ending: Ending) -> Ending:
        """The ending, unless `validation` gave no number to choose by, or it never fell."""
        if not self.validation:
            return ending
        best, _, step = self.choice()
        if best is None and (self.waited or self.final is not None) and ending.status < 3:
            return Ending.BAD_VALIDATION
        return Ending.UNIMPROVED if step == 0 and ending.status == 0 else ending

    def _open(self) -> dict[str, Any]:
        loss = self._validate(self.descent.x)
        new: dict[str, Any] = {"curve": _extended(self.curve, 0, loss)}
        if loss < math.inf:
            new.update(opening=loss, best=self.descent.x.copy(), best_step=0)
        return new

    def _validate(self, x: Array) -> float:
        assert self.validation is not None
        loss = as_loss(self.validation(self.problem.layout.export(x)), "validation")
        return self.problem.ranks.average(loss)[0]

    def _is_learning(self) -> bool:
        """Whether the latest quarter of the run has added much to the training loss's fall."""
        losses = self.descent.history.arrays()["fun"]
        count = max(len(losses) // 4, 1)
        before, last = losses[-2 * count : -count], losses[-count:].mean()
        fall = self.descent.first_loss - last
        return bool(before.size and before.mean() - last > LEARNING * fall > 0)

    def _look(self) -> dict[str, Any]:
        x, nit = self.descent.x, self.descent.nit
        new: dict[str, Any] = {"seen": nit}
        if self.validation:
            loss = self._validate(self.descent.x)
            new["curve"] = _extended(self.curve, nit, loss)
            if loss < min(self.lowest, self.opening):
                new.update(best=x.copy(), best_loss=self.descent.epoch_loss, best_step=nit)
        else:
            loss = self.descent.epoch_loss + self.descent.regulariser.penalty(x)
        if loss < self.lowest:
            return {**new, "lowest": loss, "waited": 0, "stuck": 0}
        losses = new.get("curve", self.curve)[:, 1]
        if self.problem.automatic and len(set(losses)) < len(losses) and self._is_learning():
            return new  # a measure that repeats itself, such as an error rate, is slow to show that
        new["waited"] = self.waited + 1
        if self.cools:  # slowly at first: the exponents add up to (waited / patience)²
            new["cut"] = self.cut * COOLING ** ((2 * self.waited + 1) / self.patience**2)
        if self.plateau and self.stuck + 1 >= self.plateau.patience:
            return {**new, "stuck": 0, "cut": self.cut * self.plateau.factor}
        return {**new, "stuck": self.stuck + 1}


def ends_lowest(saved: dict[str, Any]) -> bool:
    """Whether the final x of a saved `Epochs` beats its `best`."""
    return saved["final"] is not None and saved["final"] < min(saved["lowest"], saved["opening"])


def validation_curve(saved: dict[str, Any], nit: int) -> dict[str, Array]:
    """`step` and `fun`, from a saved `Epochs`."""
    curve = saved["curve"]
    if saved["final"] is not None:
        curve = _extended(curve, nit, saved["final"])
    return {"step": curve[:, 0].astype(np.int64), "fun": curve[:, 1].copy()}


def _extended(curve: Array, step: int, loss: float) -> Array:
    """A full curve keeps its first entry, and the lowest in each of many equal spans of steps."""
    if len(curve) >= LONGEST_CURVE:
        spans = curve[:, 0] * (LONGEST_CURVE // 2) // step
        spans[0] = -1
        order = np.lexsort((curve[:, 1], spans))
        curve = curve[order[np.unique(spans[order], return_index=True)[1]]]
    return np.concatenate([curve, [(step, loss)]])
