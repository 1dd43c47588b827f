"""The one loop, for every method, objective and number of ranks."""

import math
import time
import traceback
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from scipy.optimize import OptimizeResult

from fastopt import schedules
from fastopt._checkpoint.checkpoint import Checkpoint
from fastopt._checkpoint.signals import Termination
from fastopt._exact.finish_judge import FEW
from fastopt._input.checks import UNLIMITED
from fastopt._loop import conjugate, raw_columns
from fastopt._loop.assembly import Kept, Watcher, assemble, join, run_on
from fastopt._loop.epochs import Epochs, validation_curve
from fastopt._loop.reading import Start
from fastopt._loop.report import Report
from fastopt._loop.result import build_result, unstarted_result
from fastopt._loop.resuming import Evaluation, Snapshots
from fastopt._objective.batches import Exhausted
from fastopt._objective.objective import BudgetSpent, Objective
from fastopt._rows import inspection
from fastopt._rows.full_batch import FullBatch
from fastopt._rows.inspection import Kind
from fastopt._run.budget import Budget
from fastopt._run.endings import Ending, Outcome
from fastopt._run.problem import Problem
from fastopt._run.result import attach
from fastopt._state import State
from fastopt._vectors import peak

FEWEST_PASSES = 20  # that maxfev or maxtime must afford, for the default finish to be tried


def run(
    problem: Problem, objective: Objective, start: Start, checkpoint: Checkpoint | None
) -> OptimizeResult:
    """Run to the end. An exception leaves with the run so far as its `result`."""
    try:
        ready = Run(problem, objective, start, checkpoint)
    except BaseException as error:
        attach(error, unstarted_result(problem, objective, start))
        raise
    with ready.watching_signals():
        return ready.go()


class Run:
    def __init__(
        self, problem: Problem, objective: Objective, start: Start, checkpoint: Checkpoint | None
    ) -> None:
        self.problem, self.given, self.checkpoint = problem, objective, checkpoint
        self.report = Report(problem)
        self.termination = Termination()
        self.last: State | None = None  # from before the closing evaluations: a resume repeats them
        self.kept = Kept.read(start)
        began = time.perf_counter()
        self._assemble(start, run_on(problem, objective, start, self.kept.stage))
        self.budget.clock = began

    def _assemble(
        self, start: Start, objective: Objective, first: Evaluation | None = None, own: bool = False
    ) -> None:
        """A state that is this call's `own` needs no check. `first` is the evaluation at its x."""
        budget = Budget(self.problem, objective, self.kept.stage.began)
        parts = assemble(self.problem, objective, budget, start, self.kept)
        epochs = Epochs(self.problem, parts.descent)
        snapshots = Snapshots(self.problem, parts, budget, epochs, self.given.feed)
        if start.state:
            snapshots.restore(start.state, start.source, first, own)
        budget.start(parts.descent)
        self.objective, self.budget = objective, budget
        self.watchers: list[Watcher] = [epochs, *parts.watchers]
        self.parts, self.epochs, self.snapshots = parts, epochs, snapshots
        self.descent, self.judge = parts.descent, parts.judge
        self.report.descent, self.report.epochs = parts.descent, epochs

    def watching_signals(self) -> AbstractContextManager[None]:
        """One process saves at once. Ranks must first meet, or rank 0 would wait for the dead."""
        if not self.problem.checkpointed:
            return nullcontext()
        save = self._save if self.problem.ranks.size == 1 else None
        return self.termination.watching(save, self.checkpoint.close if self.checkpoint else None)

    def go(self) -> OptimizeResult:
        try:
            ending = self._loop()
            self.budget.end()
            self.epochs.finish(ending)
            self.last = state = self.snapshots.capture(ending)
            self._save()
            outcome = self.judge.conclude(ending, *self.epochs.choice()[:2])
            outcome = outcome._replace(ending=self.epochs.objection(outcome.ending))
            outcome = conjugate.explain(self.problem, self.descent, self.budget, outcome)
            outcome = raw_columns.explain(self.given.feed, self.snapshots.verify(outcome))
            if outcome.ending.status < 3 and self.problem.ranks.average(self.given.is_stale())[0]:
                outcome = outcome._replace(ending=Ending.STALE, notes=())
            self.last = self.snapshots.close(state, outcome)
            if self.last is not state:
                self._save()
            self.problem.ranks.average()  # no rank leaves while another may still fail
        except BaseException as error:
            self._attach(error)
            raise
        finally:
            self.report.close()
        self.objective.close()
        result = self._result(outcome)
        self.report.summarise(result)
        return result

    def _loop(self) -> Ending:
        report, ranks = self.report, self.problem.ranks
        report.start(self.budget.known_length)
        try:
            while True:
                if self.checkpoint and self.checkpoint.is_due(self.budget.elapsed):
                    self._save()
                if ending := self._review():
                    return ending
                descent, budget, calls = self.descent, self.budget, self.objective.nfev
                first, until = descent.nit, min(report.due, *[part.due for part in self.watchers])
                descent.advance(until, self._factors(first, until))
                asked = descent.nit > first and report.step()
                signals = len(self.termination.pending)
                stop, seconds, signalled = ranks.average(asked, budget.lap(), signals)
                budget.spend(seconds, descent.nit - first, self.objective.nfev - calls)
                if signalled:
                    self._save()
                    ranks.average()  # no rank dies before the file is whole
                    self.termination.deliver()
                if stop:
                    self.epochs.review()  # an epoch that just ended may be the best
                    return Ending.CALLBACK
        except BudgetSpent as error:
            return self.budget.spent(error)
        except Exhausted:
            return Ending.EXHAUSTED

    def _review(self) -> Ending | None:
        """The watchers look, and the run may change its kind."""
        for watcher in self.watchers:
            counts = self.objective.nfev, self.objective.njev, self.objective.passes
            self.budget.begin()
            ending = watcher.review()
            self.budget.end()
            if ending:
                break
        stage, to_noise = self.kept.stage, self.problem.to_noise
        if self.parts.exact and (self.objective.noisy or (to_noise and stage.is_over)):
            self._hand_back()
            return self._review()
        if to_noise and not (ending or self.parts.exact) and self.descent.nit >= stage.due:
            self._hand_over()
            return self._review()
        if ending:
            self.snapshots.counts = counts  # a resumed run repeats that look
        return ending

    def _hand_over(self) -> None:
        """To the finish on all the rows, unless `fun` or the budget rules that out."""
        x, state = self.descent.x.copy(), self.snapshots.capture()
        rows, first = join(self.problem, self.given), None
        rows.load({**state.parts["objective"], "passes": self.descent.nit / self.descent.per_epoch})
        if isinstance(rows, FullBatch) and self.budget.affords(inspection.CALLS * self.given.cost):
            rows.inspect(x, may_grow="batch_size" not in self.problem.options)
        # With many variables, a loss that is no mean over rows is a network's, with batch norm.
        hopeless = rows.noisy or (getattr(rows, "kind", None) == Kind.GROUPED and x.size > FEW)
        if not hopeless and self.budget.affords(FEWEST_PASSES * rows.cost):
            first = rows(x)
        if first and math.isfinite(first[0] + peak(first[1])):
            state = replace(state, parts={**state.parts, "objective": rows.save()})
            self._assemble(Start(x, state, "state"), rows, first, own=True)
        elif hopeless:
            self._hand_back()
        else:
            self.budget.recount(self.descent.nit)
            self.kept.stage.give_up()

    def _hand_back(self) -> None:
        """To new stochastic steps: `fun` has proved noisy, or the finish does not pay."""
        if self.problem.to_noise:
            self.kept.stage.give_up(self.descent.nit)
        start = Start(self.descent.x.copy(), self.snapshots.capture(), "state")
        self._assemble(start, self.given, own=True)

    def _factors(self, first: int, until: int) -> Any:
        """The schedule's factors for a stretch, as `Descent.advance` takes them."""
        schedule = self.problem.schedule or self.parts.schedule
        if not isinstance(schedule, schedules.Schedule):
            return None if schedule is None else self.problem.ranks.factors(schedule, first, until)
        length = min(
            self.budget.length, self.kept.stage.due if self.problem.to_noise else UNLIMITED
        )
        return schedule.factors(first, until, length) * self.epochs.cut

    def _save(self) -> None:
        if self.checkpoint:
            with self.termination.held():
                self.checkpoint.write(self.last or self.snapshots.capture(), self.budget.elapsed)

    def _attach(self, error: BaseException) -> None:
        """Memory may have run out, so free what can be, and save before the result is copied."""
        if isinstance(error, MemoryError):
            traceback.clear_frames(error.__traceback__)
        self.objective.close()
        self.last = self.last or self.snapshots.capture()
        try:
            if self.checkpoint and not self.checkpoint.failed:
                self._save()
        except (OSError, MemoryError) as failure:
            error.add_note(f"The checkpoint was not saved: {failure}")
        outcome = self.judge.so_far()
        best, loss, _ = self.epochs.choice()
        if best is not None:
            outcome = outcome._replace(x=best, f=loss, g=None)
        attach(error, self._result(outcome))

    def _result(self, outcome: Outcome) -> OptimizeResult:
        result = build_result(self.problem, self.descent, outcome, self.last)
        if self.epochs.validation:
            curve = validation_curve(self.epochs.save(), self.descent.nit)
            result["validation"] = OptimizeResult(curve)
        if outcome.x is self.epochs.choice()[0]:
            result["message"] += " Of all its epochs, x is the one with the lowest validation loss."
        if self.report.allvecs is not None:
            result["allvecs"] = self.report.allvecs
        return result
