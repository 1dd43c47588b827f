"""The limits on steps, evaluations and time, and the length of the next compiled stretch."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from fastopt._input.checks import UNLIMITED
from fastopt._input.options import DEFAULT_STEPS
from fastopt._objective.batches import Once
from fastopt._objective.feeds import Feed, Minibatches
from fastopt._objective.objective import BudgetSpent, Objective, PassesSpent
from fastopt._probes.protocol import Probing, T, answer
from fastopt._run.descent import Descent
from fastopt._run.endings import Ending
from fastopt._run.problem import Problem
from fastopt._types import Array
from fastopt.schedules import Schedule

DEFAULT_EPOCHS = 20
FEWEST_MINIBATCH_STEPS = 2_000
PROBING = (
    0.05  # the share of maxfev that an exact run's decay leaves to the automatic rate's probes
)
MARGIN = 2.0  # on the time that the closing calls are expected to take
STRETCH = 0.05  # seconds between looks at the clock, the progress bar and Ctrl-C
LONGEST_STRETCH = 1 << 14  # steps


def default_steps(feed: Feed) -> int:
    """Those of a stochastic run with no budget."""
    if not isinstance(feed, Minibatches):
        return DEFAULT_STEPS
    return max(DEFAULT_EPOCHS, -(-FEWEST_MINIBATCH_STEPS // feed.per_epoch)) * feed.per_epoch


def check_maxfev(maxfev: int, cost: int) -> None:
    if maxfev < cost:
        raise ValueError(f"maxfev={maxfev} is too small: one gradient takes {cost} calls")


class Budget:
    """All limits count from the start of the whole run, across resumes."""

    descent: Descent

    def __init__(self, problem: Problem, objective: Objective, began: int = 0) -> None:
        """The default budget counts from the step at which the method last `began`."""
        options, feed = problem.options, objective.feed
        self.objective, self.ranks = objective, problem.ranks
        self.maxfev = options.get("maxfev", UNLIMITED)
        self.maxtime = options.get("maxtime", math.inf)
        self.steps, self.ending = options.get("maxiter", UNLIMITED), Ending.MAXITER
        budgeted = bool({"maxiter", "maxfev", "maxtime"} & options.keys())
        self.out_of_passes = Ending.PASSES if problem.to_noise else Ending.EPOCHS
        if "epochs" in options and objective.joined:
            objective.most_passes = options["epochs"]
        elif "epochs" in options:
            if not isinstance(feed, Once) and options["epochs"] * feed.per_epoch < self.steps:
                self.steps, self.ending = options["epochs"] * feed.per_epoch, Ending.EPOCHS
        elif not budgeted:
            self.steps = DEFAULT_STEPS if feed.length is None else UNLIMITED
            if isinstance(feed, Minibatches):
                self.steps, self.ending = default_steps(feed), Ending.EPOCHS
            self.steps = min(self.steps + began, UNLIMITED)
        affordable = int(self.maxfev * (1 - PROBING * problem.automatic)) // objective.cost
        self.planned = min(self.steps, affordable if "maxfev" in options else UNLIMITED)
        # An iterator may end at any step, and only a budget tells how long it is meant to last.
        self.open_ended = isinstance(feed, Once) and not (feed.length or budgeted)
        decays = isinstance(problem.schedule, Schedule) and problem.schedule.needs_length
        if self.open_ended and decays and "epochs" in options:
            raise ValueError("batches has no length for the schedule to decay over; give maxiter")
        check_maxfev(self.maxfev, objective.cost)
        # The best validated x of an exact run needs one evaluation at the end.
        reserve = objective.cost * ("validation" in options and not feed.varies)
        objective.limit = max(self.maxfev - reserve, objective.cost)
        self.reserved: tuple[int, float] | None = None  # see `reserve`
        self.aside = 0  # calls that were no steps
        self.aside_before: int | None = None  # a measurement that is under way
        self.elapsed = 0.0
        self.stretch = 1
        self.clock = time.perf_counter()

    def save(self) -> dict[str, Any]:
        aside = self.aside if self.aside_before is None else self.aside_before
        return {"elapsed": self.elapsed, "aside": aside}

    def load(self, saved: dict[str, Any]) -> None:
        self.elapsed, self.aside = saved["elapsed"], saved["aside"]

    def begin(self) -> None:
        """Until `end`, a resumed run would make the calls again, so a state does not count them."""
        self.objective.begin_anew()
        self.aside_before = self.aside

    def end(self) -> None:
        self.objective.under_way, self.aside_before = False, None

    def start(self, descent: Descent) -> None:
        self.descent = descent
        left = self.objective.feed.length
        if left is not None:
            self.planned = min(self.planned, self.descent.nit + left)

    def recount(self, steps: int) -> None:
        """The steps so far were of another kind, and did not each cost one gradient."""
        self.aside = self.objective.nfev - steps * self.objective.cost

    def reserve(self, calls: int, share: float) -> None:
        """Keep calls for the end of a stochastic run, and their time up to a share of `maxtime`."""
        if self.reserved is None:
            self.planned, self.aside = self.steps, self.objective.nfev
        self.reserved, self.objective.limit = (calls, share), self.maxfev - calls

    def completes(self, ending: Ending) -> bool:
        """Whether a stochastic run that ended so has taken all the steps that were asked for."""
        if ending in (Ending.MAXFEV, Ending.MAXTIME):
            return self.planned == UNLIMITED
        return ending in (Ending.MAXITER, Ending.EPOCHS, Ending.EXHAUSTED)

    @property
    def deadline(self) -> float:
        """`maxtime`, less the reserve."""
        calls, share = self.reserved or (0, 0.0)
        if not calls or self.maxtime == math.inf:
            return self.maxtime
        return self.maxtime - min(share * self.maxtime, MARGIN * self._seconds(calls))

    def _seconds(self, calls: int) -> float:
        return calls * self.elapsed / max(self.objective.nfev, 1)

    @property
    def _last_step(self) -> int:
        """The steps that a stochastic run's `maxfev` pays for, after all the probes so far."""
        if self.reserved is None or self.maxfev == UNLIMITED:
            return UNLIMITED
        return max((self.objective.limit - self.aside) // self.objective.cost, 0)

    @property
    def known_length(self) -> int:
        return min(self.planned, self._last_step)

    @property
    def length(self) -> int:
        """The steps that the run is expected to take, for a schedule to decay over."""
        nit = self.descent.nit
        if self.known_length < UNLIMITED:
            return self.known_length
        if self.maxtime < math.inf and nit and self.elapsed:
            return max(int(nit * self.deadline / self.elapsed), nit + 1)
        return max(DEFAULT_STEPS, 2 * nit)

    def lap(self) -> float:
        """The seconds since the last lap."""
        before, self.clock = self.clock, time.perf_counter()
        return self.clock - before

    def probe(self, x: Array, batch: Any = None) -> tuple[float, Array]:
        """An evaluation between steps. Many may come in a row, so it minds the clock."""
        self.tick()
        return self.call(x, batch)

    def call(self, x: Array, batch: Any) -> tuple[float, Array]:
        """The same, whatever the time."""
        before = self.objective.nfev
        answer = self.objective(x, batch)
        self.aside += self.objective.nfev - before
        return answer

    def probe_value(self, x: Array, batch: Any = None) -> float:
        self.tick()
        before = self.objective.nfev
        value = self.objective.value(x, batch)
        self.aside += self.objective.nfev - before
        return value

    def answer(self, probing: Probing[T], batch: Any = None) -> T:
        """Run a measurement between steps."""
        return answer(
            probing, partial(self.probe, batch=batch), partial(self.probe_value, batch=batch)
        )

    def affords(self, calls: int) -> bool:
        """Whether so many more calls fit, in number and in time."""
        in_time = self._read_clock() + self._seconds(calls) < self.deadline
        return in_time and self.objective.nfev + calls <= self.objective.limit

    def allowance(self, share: float, calls: int) -> Callable[[bool], bool]:
        """A test of whether `calls` more fit in a share of the budgets that begins now.

        Those that are `needed` may be late.
        """
        objective = self.objective
        limit = min(objective.nfev + share * self.maxfev, objective.limit)
        end = self._read_clock() + share * self.maxtime

        def fits(needed: bool) -> bool:
            in_time = self._read_clock() < min(end, self.deadline)
            return objective.nfev + calls <= limit and (in_time or needed)

        return fits

    def _read_clock(self) -> float:
        if self.maxtime < math.inf:
            self.elapsed += self.ranks.average(self.lap())[0]
        return self.elapsed

    def tick(self) -> None:
        """Raise if the time is up."""
        if self._read_clock() >= self.deadline:
            raise BudgetSpent

    def spent(self, error: BudgetSpent) -> Ending:
        """Which budget raised it."""
        if isinstance(error, PassesSpent):
            return self.out_of_passes
        return Ending.MAXTIME if self.elapsed >= self.deadline else Ending.MAXFEV

    def spend(self, seconds: float, steps: int, calls: int) -> None:
        """Count a stretch, and size the next one to take about `STRETCH` seconds."""
        steps = max(steps, calls // self.objective.cost)  # the finish may take many to a step
        self.elapsed += seconds
        wanted = min(STRETCH, self.maxtime / 100, (self.deadline - self.elapsed) / 2)
        fits = int(steps * wanted / max(seconds, 1e-9))
        self.stretch = max(1, min(fits, max(64 * steps, self.stretch), LONGEST_STRETCH))

    @property
    def due(self) -> int:
        objective = self.objective
        affordable = max((objective.limit - objective.nfev) // objective.cost, 1)
        return min(self.steps, self._last_step, self.descent.nit + min(self.stretch, affordable))

    def review(self) -> Ending | None:
        objective = self.objective
        if self.descent.nit >= self.steps:
            return self.ending
        if objective.nfev + objective.cost > objective.limit or self.descent.nit >= self._last_step:
            return Ending.MAXFEV
        return Ending.MAXTIME if self.elapsed >= self.deadline else None
