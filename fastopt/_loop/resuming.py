"""A run as a `State`, and back: with the checks that the state is this problem's."""

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import zip_longest
from typing import Any, cast

import numpy as np

from fastopt import schedules
from fastopt._exact.steps import Exact
from fastopt._input.checks import UNLIMITED
from fastopt._loop.assembly import Parts
from fastopt._loop.epochs import Epochs
from fastopt._objective.feeds import Feed
from fastopt._run.budget import Budget
from fastopt._run.endings import Ending, Outcome
from fastopt._run.problem import Problem
from fastopt._state import State, reading
from fastopt._state.parts import Stateful, Versioned
from fastopt._stochastic.steps import Stochastic
from fastopt._types import Array

# After these, going on as before would end the run again at once.
FAILURES = (Ending.BAD_START, Ending.NOT_FINITE, Ending.OVERFLOW, Ending.STALLED, Ending.PLATEAU)
# These blame the run, though it may be its data that has changed since.
REPROACHES = (Ending.WRONG_JAC, Ending.DIVERGED)
Evaluation = tuple[float, Array]
ANOTHER_VALUE = "fun, args, data or constraints give another value than the one that it recorded"


def _is_finished(outcome: Outcome) -> bool:
    return not outcome.ending.status or outcome.ending is Ending.COMPLETED


def _current(parts: dict[str, Versioned], state: State) -> dict[str, Versioned]:
    """The parts that the state holds in today's version."""
    return {name: part for name, part in parts.items() if state.versions.get(name) == part.version}


class Snapshots:
    """Knows every part that a run saves."""

    def __init__(
        self, problem: Problem, parts: Parts, budget: Budget, epochs: Epochs, feed: Feed
    ) -> None:
        self.budget, self.feed = budget, feed
        self.problem, self.parts, self.epochs = problem, parts, epochs
        self.descent, self.objective = parts.descent, parts.descent.objective
        self.core: dict[str, Stateful] = {
            "descent": self.descent,
            "update": self.descent.direction,
            "objective": self.objective,
            "batches": feed,
            "history": self.descent.history,
            "budget": budget,
            "epochs": epochs,
        }
        self.source = "state"
        self.resumed_at: int | None = None
        self.counts: tuple[int, int, float] | None = (
            None  # nfev, njev and passes, if not the objective's own
        )
        self.untried = False  # whether the rate was new at that step
        self.closing: list[float] | None = None  # of a finished run: x's checksum, and the loss

    def capture(self, ending: Ending | None = None) -> State:
        """The run as it stands. The state shares its arrays."""
        problem, versioned = self.problem, self.parts.controllers | self.parts.records
        idle = self.descent.nit == self.resumed_at
        run = {
            "form": problem.layout.form.outline(),
            "lr": problem.rates,
            "frozen": problem.frozen,
            "reach": problem.reach,
            # This and the schedule's name are for plots.
            "per_epoch": (self.feed if problem.to_noise else self.descent).per_epoch,
            "schedule": problem.schedule and schedules._name(problem.schedule),
            "seed": problem.seed,
            "data": problem.checksums,
            "failed": ending in FAILURES,
            "closing": self.closing if idle else None,
            "untried": self.untried and idle,
        }
        parts = {name: part.save() for name, part in {**self.core, **versioned}.items()}
        if self.counts:
            parts["objective"].update(zip(("nfev", "njev", "passes"), self.counts, strict=True))
        versions = {name: part.version for name, part in versioned.items()}
        return State(dict(problem.identity), {"run": run, **parts}, versions)

    def restore(self, state: State, source: str, first: Evaluation | None, own: bool) -> None:
        """Continue from `state`, or raise if it was saved on other data. The call's `own` was not.

        A finish that begins here has made its `first` evaluation.
        """
        self.source, problem = source, self.problem
        with reading(source):
            run = state.parts["run"]
            self._check_data(run["data"])
            self.closing, old, failed = run["closing"], run["lr"], run["failed"]
            self.untried = run["untried"] or old != problem.rates
            restarts = old != problem.rates or (failed and problem.automatic)
            restarts |= problem.automatic and run.get("frozen", []) != problem.frozen
            restarts |= _current(self.parts.controllers, state) != self.parts.controllers
            handed_back = not self.parts.exact and (own or state.parts["descent"]["exact"])
            restarts |= handed_back
            parts = {**self.core, **_current(self.parts.records, state)}
            if not restarts:
                parts |= self.parts.controllers
            elif problem.automatic or old is None:
                del parts["update"]  # an automatic rate keeps the moments in units of its own
            for name, part in parts.items():
                part.load(state.parts[name])
            if "opening" in self.parts.records and state.versions.get("opening") == 1:
                self._discount_opening(state.parts["opening"])
            if handed_back:
                self.budget.recount(self.descent.nit)
                if problem.to_noise:  # from the finish's point, the rate would come out too low
                    cast(Stochastic, self.descent).start_from(state.parts["descent"]["x0"])
        if first:
            cast(Exact, self.descent).take(*first)
            self.descent.first_loss = max(
                self.descent.first_loss, state.parts["descent"]["first_loss"]
            )
        elif not own:
            self._check_objective()
        if restarts:
            self.descent.restart(self._rate_ratios(old), failed)
        if old != problem.rates:
            self.epochs.renew()
        self.resumed_at = None if own else self.descent.nit

    def _discount_opening(self, saved: dict[str, Any]) -> None:
        """0.2.0's sample at x0, with its one repeat, is taken anew, and is not counted twice."""
        objective, pieces = self.objective, len(saved["losses"])
        batches = saved["size"] // (self.problem.identity["batch_size"] or 1)  # in a piece
        gradients = (pieces + (pieces > 1)) * batches
        objective.nfev -= gradients * objective.cost
        objective.njev -= gradients
        self.budget.aside -= gradients * objective.cost

    def _check_objective(self) -> None:
        if self.feed.recognise() is False:
            raise self._refusal("the data in batches is not what it was trained on")
        with self._uncounted():
            if not self.parts.judge.confirm():
                raise self._refusal(ANOTHER_VALUE)

    def verify(self, outcome: Outcome) -> Outcome:
        """A run that was resumed and took no step succeeds only if its data is still the same."""
        judged = _is_finished(outcome) or outcome.ending in REPROACHES
        if self.descent.nit != self.resumed_at or not judged:
            return outcome
        if self.untried and outcome.ending not in (Ending.CONVERGED, Ending.GTOL, Ending.DIVERGED):
            return outcome._replace(ending=Ending.UNTRIED)
        same_x = self.closing and self.closing[0] == zlib.crc32(outcome.x.data)
        with self._uncounted():
            vouched = self.parts.judge.vouches(self.closing[1] if self.closing and same_x else None)
            if not vouched and self.objective.feed.table and not self.objective.noisy:
                raise self._refusal(ANOTHER_VALUE)
            verified = vouched and self.epochs.vouches()
        return outcome if verified else outcome._replace(ending=Ending.UNVERIFIED)

    def close(self, state: State, outcome: Outcome) -> State:
        """The last state, with the loss by which `verify` will know it."""
        witness = self.parts.judge.witness
        if not _is_finished(outcome) or witness is None:
            return state
        run = {**state.parts["run"], "closing": [zlib.crc32(outcome.x.data), witness]}
        return replace(state, parts={**state.parts, "run": run})

    def _check_data(self, recorded: list[list[int]] | None) -> None:
        """Format 1 recorded no checksums."""
        checksums = self.problem.checksums
        for rank, shard in enumerate(recorded or ()):
            for k, (then, now) in enumerate(zip_longest(shard, checksums[rank])):
                if then != now:
                    name = "data" + f"[{k}]" * (len(shard) > 1)
                    where = f" on rank {rank}" * (len(checksums) > 1)
                    raise self._refusal(f"{name}{where} is not what it was trained on")

    def _rate_ratios(self, old: list[float] | None) -> list[tuple[slice, float]] | None:
        """Each leaf's place, and its new rate over its old one, if both were given."""
        new = self.problem.rates
        if old is None or new is None:
            return None
        ratios = np.nan_to_num(np.divide(new, old), nan=0, posinf=0)
        return [(a.place, r) for a, r in zip(self.problem.layout.leaves, ratios, strict=True)]

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"{self.source} is from another problem: {reason}. "
            "To start a new run from where it ended, pass its x as x0; fastopt.load reads a file's"
        )

    @contextmanager
    def _uncounted(self) -> Iterator[None]:
        """Counts stay those of an unbroken run."""
        objective = self.objective
        names = "nfev", "njev", "limit", "passes", "most_passes"
        before = {name: getattr(objective, name) for name in names}
        objective.limit, objective.most_passes = UNLIMITED, math.inf
        try:
            yield
        finally:
            for name, value in before.items():
                setattr(objective, name, value)
