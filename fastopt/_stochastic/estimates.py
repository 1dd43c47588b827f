"""What a stochastic run knows of its loss before the verdict: at x0, and over the latest steps."""

import math
from typing import NamedTuple

import numpy as np

from fastopt._objective.batches import Cycle
from fastopt._rows.pieces import Pieces
from fastopt._rows.survey import Survey
from fastopt._run.budget import Budget
from fastopt._state.parts import Saved
from fastopt._stochastic.steps import Stochastic
from fastopt._stochastic.sums import Sums
from fastopt._types import Array
from fastopt._vectors import watched

FEW = 4  # batches in the smallest sample
FEW_ROWS = 128  # and its rows
UNPAIRED = 5.0  # deviations of a batch's loss that chance does not explain, if its tails are heavy


class Estimate(NamedTuple):
    """The mean loss and gradient at the end of a run, with their `survey` if they are from one."""

    f: float
    g: Array
    spread: float = math.nan  # the standard deviation of a batch's loss
    survey: Survey | None = None
    whole: bool = False  # whether it was of all the batches
    g_error: float = math.inf  # the largest standard error of an entry of g

    @classmethod
    def of(cls, survey: Survey, whole: bool) -> "Estimate":
        spread = survey.spread * math.sqrt(survey.pieces / max(survey.rows, 1))
        return cls(survey.f, survey.g, spread, survey, whole, 0 if whole else math.inf)


class Opening(Saved):
    """A few batches' `losses` at x0, taken before training: `fun` may keep running statistics."""

    version = 2
    saved = ("losses", "budgets")

    SHARE = 0.1  # of maxfev or maxtime, at most

    def __init__(self) -> None:
        self.losses = np.empty(0)
        self.budgets: list[float] | None = []  # those that cut the sample short; None if none did

    def take(self, pieces: Pieces, budget: Budget, x0: Array) -> None:
        """A resumed run does so again only if it may now afford more."""
        budgets = [budget.maxfev, budget.maxtime]
        if self.budgets in (None, budgets):
            return
        size, losses, cut = pieces.batch_size, list[float](), False
        fits = budget.allowance(self.SHARE, 1)
        count = min(max(FEW, FEW_ROWS // size * pieces.random), max(pieces.count(size), FEW))
        for batch, _ in pieces.some(count):
            if cut := not fits(False):
                break
            losses.append(budget.probe_value(x0, batch))
        finite = np.array(losses)[np.isfinite(losses)]
        vars(self).update(losses=finite, budgets=budgets if cut else None)  # at once, for Ctrl-C


class Recent(Sums, Saved):
    """Averages the last twentieth to tenth of the steps, at no cost in evaluations."""

    version = 1
    saved = ("counts", "losses", "gradients", "squares", "origin")

    RELIABLE = 30  # steps, before their standard error is
    REPEATS = 8  # batches that `holds_at` takes

    def __init__(self, descent: Stochastic) -> None:
        feed = descent.objective.feed
        super().__init__(descent.x, feed.per_epoch if isinstance(feed, Cycle) else 1)
        self.descent, descent.sums = descent, self

    def estimate(self) -> Estimate:
        count = sum(self.counts)
        if not count:
            return Estimate(math.nan, np.full_like(self.descent.x, np.nan))
        g = self.gradients.mean(axis=0)
        g *= 2 / count
        f, spread = self._loss()
        if count < self.RELIABLE:
            return Estimate(f, g, spread)
        variance = (self.squares.sum(axis=0) / count - watched(g) ** 2).max(initial=0)
        return Estimate(f, g, spread, g_error=math.sqrt(variance / (count - 1)))

    def holds_at(self, x: Array) -> bool:
        """Whether a few batches give a loss at `x` that is not far above the recent ones."""
        objective, (f, spread) = self.descent.objective, self._loss()
        losses = [objective.value(x, objective.feed.spare(k)) for k in range(self.REPEATS)]
        rounding = 100 * objective.layout.precision * abs(self.descent.first_loss)
        return bool(np.mean(losses) <= f + UNPAIRED * spread + rounding)

    def _loss(self) -> tuple[float, float]:
        """The mean, and the standard deviation."""
        count = sum(self.counts)
        shift, square = (self.losses.sum(axis=0) / count).tolist()
        variance = max(square - shift * shift, 0) * count / (count - 1) if count > 1 else math.inf
        return self.origin + shift, math.sqrt(variance)
