"""Ends a stochastic run. A subclass for each kind of source tests for a minimum."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastopt._input.checks import UNLIMITED
from fastopt._input.tolerances import Tolerances
from fastopt._objective.objective import BudgetSpent
from fastopt._objective.rounding import noticeable
from fastopt._probes.covariance import DENSE, Moments, rounding_of
from fastopt._rows.pieces import Piece
from fastopt._rows.probe import BATCHES, Probe
from fastopt._rows.survey import Survey, survey
from fastopt._run.budget import Budget
from fastopt._run.endings import DISTANCE, SAMPLED, Ending, Outcome
from fastopt._run.judge import ALARMS, Judge
from fastopt._run.problem import Problem
from fastopt._stochastic.estimates import Estimate
from fastopt._stochastic.gradient_check import GradientCheck
from fastopt._stochastic.steps import Stochastic
from fastopt._stochastic.verdict import Score
from fastopt._types import Array
from fastopt._vectors import distance, dot, peak, sample_of

CLOSING = 0.1  # the share of maxfev or maxtime that the closing estimate may take
SMALL = 50  # variables, with which a run is likely to be a fit that can reach its minimum
CHECKING = 0.04  # the share of maxfev in the batches that check jac
CHECKS = 5  # evaluations to keep for each of them


class Start(NamedTuple):
    """The loss at x0, and how far above it a batch's may be by chance."""

    f: float
    margin: float


class StochasticJudge(Judge):
    """Tolerances are tested once an epoch. Otherwise the run takes all its steps.

    `fun` may keep statistics of its calls, so the run's last one is at the x that it returns.
    """

    version = 1
    saved = ("seen", "loss_then", "x_then")
    success: Ending

    def __init__(self, problem: Problem, descent: Stochastic, budget: Budget) -> None:
        super().__init__(problem, descent, Tolerances.read(problem.options, exact=False))
        self.descent, self.budget, self.x0 = descent, budget, descent.x0
        self.seen, self.loss_then = 0, math.nan
        self.x_then: Array | None = None
        self.answer = self.x0  # the x that the run returns
        self.latest: Array | None = None  # the point that was evaluated last
        self.has_jac = not (self.objective.differenced or self.objective.deterministic)
        self.closing = self.checking = self.checked = 0
        self.was_cut = False  # whether the budget ended the latest survey
        self.sampled = 0  # batches in the closing estimate, if the budget cut its pass short

    # What a subclass gives.

    def _estimate(self, x: Array, judged: bool) -> Estimate:
        """The loss and gradient at x, with what `_score` needs if the run is to be `judged`."""
        raise NotImplementedError

    def _score(self, x: Array, end: Estimate, fallen: float) -> Score:
        raise NotImplementedError

    def _start(self, end: Estimate) -> Start:
        raise NotImplementedError

    def _some(self, count: int) -> list[Piece]:
        """Up to so many fixed batches."""
        raise NotImplementedError

    def _meets_gtol(self, x: Array) -> bool:
        raise NotImplementedError

    def _tidy(self, x: Array, end: Estimate) -> tuple[Array, Estimate]:
        """A better answer than the last step's, if there is one."""
        return x, end

    def _improve(self, x: Array, end: Estimate, score: Score) -> tuple[Array, Estimate]:
        """The same, once the score is known."""
        return x, end

    # During the run.

    def _reserve(self, closing: int, batches: int = BATCHES) -> None:
        """Keep calls for the `closing` estimate, and for the check of `jac` on some `batches`."""
        self.closing, cost = max(closing, self.objective.cost), self.objective.cost
        checked = min(batches, int(CHECKING * (self.budget.maxfev // cost)))
        self.checked = checked if checked > 1 else 0
        self.checking = CHECKS * self.checked * self.has_jac
        self.budget.reserve(self.closing + self.checking, CLOSING)

    @property
    def due(self) -> int:
        if not (self.gtol or self.ftol or self.xtol):
            return UNLIMITED
        return (self.seen // self.descent.per_epoch + 1) * self.descent.per_epoch

    def review(self) -> Ending | None:
        descent = self.descent
        if alarm := ALARMS.get(descent.alarm):
            return Ending.BAD_START if alarm is Ending.NOT_FINITE and not descent.nit else alarm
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

    # At its end.

    def conclude(self, ending: Ending, best: Array | None, best_loss: float) -> Outcome:
        descent = self.descent
        x = self._last_finite() if ending is Ending.NOT_FINITE else descent.x
        x = x if best is None else best
        judged = descent.nit > 0 and ending.status not in (3, 99) and ending is not Ending.GTOL
        self.budget.reserve(self.closing, CLOSING / 2)
        # A success makes this check needless, but a network's last calls should be at x.
        wrong = judged and x.size > SMALL and self._finds_wrong_jac(x)
        self.budget.reserve(self.checking * (judged and x.size <= DENSE), 0)
        end = self._estimate(x, judged)
        if end.survey and not end.survey.pieces and best is not None:
            end = end._replace(f=best_loss)
        elif best is None and descent.nit and ending.status != 3 and _is_broken(end):
            del end
            ending, x, judged = Ending.NOT_FINITE, self._last_finite(), False
            end = self._estimate(x, False)
        if ending.status != 3 and best is None:
            x, end = self._tidy(x, end)
        outcome = Outcome(ending, x, end.f, end.g)
        if judged:
            self.budget.reserve(1, 0)
            outcome, end = self._judge(outcome, end, wrong, best is None)
        self.budget.reserve(0, 0)
        if outcome.ending.status in (1, 3) and self._runs_away(outcome.x, end):
            outcome = outcome._replace(ending=Ending.RUNAWAY, notes=())
        self.answer = outcome.x
        if not (ending is Ending.CALLBACK and self.objective.noisy):  # a resume needs that noise
            self._leave_at(outcome.x)
        if self.sampled:
            self.witness = None
            return outcome._replace(notes=(*outcome.notes, SAMPLED.format(self.sampled)))
        self.witness = end.f if end.whole else self.witness
        return outcome

    def _judge(
        self, outcome: Outcome, end: Estimate, wrong: bool, may_move: bool
    ) -> tuple[Outcome, Estimate]:
        ending, x, penalty = outcome.ending, outcome.x, self.regulariser.penalty
        start, score = self._start(end), Score(math.nan)
        fallen = start.f + penalty(self.x0) - end.f - penalty(x)
        typical = end.f if not end.survey else min(end.f, end.survey.median)
        rise = typical - end.f - fallen
        diverged = rise > start.margin + noticeable(start.f, start.f, self.problem.layout.precision)
        if not (wrong or diverged):
            score = self._score(x, end, fallen)
            if may_move and not score.biased:
                x, better = self._improve(x, end, score)
                score, end = score if better is end else self._score(x, better, fallen), better
        if not (wrong or score.passes):
            wrong = score.biased or (x.size <= SMALL and self._finds_wrong_jac(x))
        errors = self._distance(score)
        about = "at least about" if score.diagonal else "about"
        notes = [DISTANCE.format(about, errors)] if math.isfinite(errors) else []
        if wrong or diverged:
            ending, notes, errors = Ending.WRONG_JAC if wrong else Ending.DIVERGED, [], math.nan
        elif ending is Ending.PATIENCE:
            ending = ending if distance(x, self.x0) else Ending.UNIMPROVED
        elif self.gtol is not None:
            ending = Ending.GTOL if self.within_gtol(x, end.g, end.g_error) else ending
        elif score.passes:
            ending = self.success
        elif self.budget.completes(ending):
            ending = Ending.COMPLETED
        budget = "batches" if outcome.ending is Ending.EXHAUSTED else outcome.ending.name.lower()
        fall = f"fell by {start.f - end.f:.3g}, to" if end.f < start.f else "ended at"
        details = {"budget": budget, "fall": fall, "end": end.f}
        return Outcome(ending, x, end.f, end.g, details, tuple(notes), distance=errors), end

    def _distance(self, score: Score) -> float:
        """In standard errors, if there are rows for that to mean anything."""
        return math.nan

    def _survey(
        self,
        x: Array,
        pieces: Iterable[Piece],
        calls: int,
        count: int,
        pooled: int,
        random: bool = True,
    ) -> Survey:
        """As far as the budget allows. Each of the `count` pieces takes so many `calls`."""
        fits = self.budget.allowance(1, calls)

        def affordable() -> Iterator[Piece]:
            for k, piece in enumerate(pieces):
                self.was_cut = not fits(k == 0)
                if self.was_cut:
                    return
                self.latest = x
                yield piece

        rounding = rounding_of(self.problem.layout.precision, self.objective.differenced)
        moments = Moments(x[sample_of(x)].size, rounding, keep=x.size <= DENSE and count > x.size)
        return survey(self.budget.call, x, affordable(), moments, pooled, random, sample_of(x))

    def _probe(self, x: Array, pooled: int = 1) -> Probe:
        def evaluate(point: Array, batch: Any) -> tuple[float, Array]:
            """An error at a point that the steps never chose is no reason to lose the run."""
            self.latest, self.objective.refuge = None, x
            try:
                return self.budget.probe(point, batch)
            finally:
                self.objective.refuge = None

        pieces = self._some(BATCHES * pooled)
        return Probe(self.problem, self.regulariser, evaluate, x, pieces, pooled, self.has_jac)

    def _finds_wrong_jac(self, x: Array) -> bool:
        travel, objective = distance(x, self.x0), self.objective
        if not (self.has_jac and self.checked and 0 < travel < math.inf):
            return False
        batches, self.latest = [batch for batch, _ in self._some(self.checked)], None
        if not batches:
            return False
        try:
            check = GradientCheck(self.budget.probe, batches, x, self.problem.box)
            change = abs(self.descent.first_loss - check.loss)
            return any(
                finds(travel, change, objective.limit - objective.nfev)
                for finds in (check.finds_fault, check.finds_omission)
            )
        except BudgetSpent:
            return False

    def _runs_away(self, x: Array, end: Estimate) -> bool:
        """Whether x has left all the digits of its start behind, and the loss falls on."""
        horizon = max(self.problem.reach, 1) / self.problem.layout.precision
        if not (peak(x) > horizon and end.f < self.descent.first_loss):
            return False
        return not dot(self.regulariser.residual(x, end.g), x / peak(x)) >= 0

    def _leave_at(self, x: Array) -> None:
        objective = self.objective
        if self.latest is not x and objective.nfev < objective.limit:
            for batch, _ in self._some(1):
                self.witness = objective.value(x, batch)
            self.latest = x

    def _last_finite(self) -> Array:
        x = self.descent.x if self.descent.spoiled else self.descent.other
        return x if math.isfinite(peak(x)) else self.x0

    # For a resumed run.

    def so_far(self) -> Outcome:
        return Outcome(Ending.INTERRUPTED, self.descent.x, self.descent.f, None)

    def vouches(self, witness: float | None) -> bool:
        if not self.objective.feed.recognise_finished():
            return False
        value = partial(self.objective.value, self.answer, self.objective.feed.spare(0))
        if witness is not None and self.witness is not None and value() == value():
            return self.repeats(self.witness, witness, 1e-7, self.descent.first_loss, value)
        return self._holds(value)

    def _holds(self, value: Callable[[], float]) -> bool:
        """Whether the loss is still what it was, where no recorded value can be repeated."""
        return True


def _is_broken(end: Estimate) -> bool:
    measured = end.survey.pieces if end.survey else not math.isnan(end.spread)
    return bool(measured) and not math.isfinite(end.f + peak(end.g))
