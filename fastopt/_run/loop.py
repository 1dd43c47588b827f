"""The one loop, for every method, objective and number of ranks."""

import math
from typing import Any

from scipy.optimize import OptimizeResult

from fastopt import _checkpoint, schedules
from fastopt._input import checks
from fastopt._objective.feeds import Exhausted
from fastopt._objective.objective import BudgetSpent, Objective
from fastopt._run.assembly import Watcher, assemble
from fastopt._run.budget import Budget
from fastopt._run.endings import Ending, Outcome
from fastopt._run.epochs import Epochs
from fastopt._run.problem import Problem
from fastopt._run.report import Report
from fastopt._run.result import build_result
from fastopt._state import State, Stateful, capture


def run(problem: Problem, objective: Objective) -> OptimizeResult:
    """Run to the end. An exception leaves with the run so far as its `result`."""
    try:
        ready = Run(problem, objective)
    except BaseException as error:
        vars(error)["result"] = build_result(problem, objective, None, None, problem.state)
        raise
    return ready.go()


class Run:
    def __init__(self, problem: Problem, objective: Objective) -> None:
        self.problem, self.objective = problem, objective
        self.budget = Budget(problem, objective)
        self.parts = parts = assemble(problem, objective, self.budget)
        self.descent, self.judge = parts.descent, parts.judge
        self.epochs = Epochs(problem, self.descent)
        self.report = Report(problem, self.descent)
        self.watchers: list[Watcher] = [self.epochs, *parts.watchers]
        self.stateful: dict[str, Stateful] = {
            "problem": problem,
            "objective": objective,
            "feed": problem.feed,
            "update": problem.update,
            "descent": self.descent,
            "history": self.descent.history,
            "budget": self.budget,
            "epochs": self.epochs,
            "judge": self.judge,
            **parts.stateful,
        }
        self.checkpoint = problem.options.get("checkpoint") if problem.ranks.rank == 0 else None
        self.saved_at = -math.inf
        if problem.state:
            self._load(problem.state)

    def go(self) -> OptimizeResult:
        state = None
        try:
            ending = self._loop()
            ending = self.epochs.objection(ending)
            state = self._save(force=True)  # before the closing evaluations, which a resume repeats
            outcome = self.judge.conclude(ending, self.epochs.best, self.epochs.best_loss)
            self.problem.ranks.average()  # no rank leaves while another may still fail
        except BaseException as error:
            self._attach(error, state)
            raise
        finally:
            self.report.close()
        self.objective.close()
        result = self._result(outcome, state)
        self.report.summarise(result)
        return result

    def _loop(self) -> Ending:
        descent, budget, report = self.descent, self.budget, self.report
        budget.start(descent)
        report.start(budget.planned)
        try:
            while True:
                for watcher in self.watchers:
                    if ending := watcher.review():
                        return ending
                self._save()
                first, until = descent.nit, min(report.due, *[part.due for part in self.watchers])
                descent.advance(until, self._factors(first, until))
                asked = descent.nit > first and report.step()
                stop, seconds = self.problem.ranks.average(asked, budget.lap())
                budget.spend(seconds, descent.nit - first)
                if stop:
                    self.epochs.review()  # an epoch that just ended may be the best
                    return Ending.CALLBACK
        except BudgetSpent:
            return budget.spent
        except Exhausted:
            return Ending.EXHAUSTED

    def _factors(self, first: int, until: int) -> Any:
        """The schedule's factors for a stretch, as `Descent.advance` takes them."""
        schedule = self.problem.schedule or self.parts.schedule
        if not isinstance(schedule, schedules.Schedule):
            return schedule
        return schedule.factors(first, until, self.budget.length) * self.epochs.cut

    def _save(self, force: bool = False) -> State | None:
        """Write the checkpoint if it is time. With `force`, always return the state."""
        every = self.problem.options.get("checkpoint_every", 60)
        if not (force or (self.checkpoint and self.budget.elapsed - self.saved_at >= every)):
            return None
        state = capture(self.problem.identity, self.stateful)
        if self.checkpoint:
            path, self.checkpoint = checks.path("checkpoint", self.checkpoint), None
            _checkpoint.write(path, state)  # if it fails, it is not tried again on the way out
            self.checkpoint, self.saved_at = path, self.budget.elapsed
        return state

    def _load(self, state: State) -> None:
        for name, part in self.stateful.items():
            if state.parts.get(name, {}).keys() != part.save().keys():
                raise ValueError(
                    f"{self.problem.source} is damaged, or is from another problem: its {name} "
                    "does not fit. Resume with the same kind of jac and of data (dense or sparse)"
                )
            part.load(state.parts[name])
        limit, self.objective.limit = self.objective.limit, checks.UNLIMITED
        if not self.judge.confirm():
            raise ValueError(
                f"{self.problem.source} is from another problem: "
                "fun, args or data give another value than the one that it recorded"
            )
        self.objective.load(state.parts["objective"])  # counts stay those of an unbroken run
        self.objective.limit = limit

    def _attach(self, error: BaseException, state: State | None) -> None:
        outcome = self.judge.so_far()
        if self.epochs.best is not None:
            outcome = outcome._replace(x=self.epochs.best, f=self.epochs.best_loss, g=None)
        result = self._result(outcome, state or capture(self.problem.identity, self.stateful))
        vars(error)["result"] = result
        try:
            if state is None:
                self._save(force=True)
        except OSError as failure:
            error.add_note(str(failure))

    def _result(self, outcome: Outcome, state: State | None) -> OptimizeResult:
        result = build_result(self.problem, self.objective, self.descent, outcome, state)
        if outcome.x is self.epochs.best:
            result["message"] += " Of all its epochs, x is the one with the lowest validation loss."
        if self.report.allvecs is not None:
            result["allvecs"] = self.report.allvecs
        return result
