"""The automatic rate of a stochastic run.

The run is cut into windows, and each is compared with the one before:

- Moves that line up mean that x is still travelling, so the rate grows. Moves that undo each
  other mean that x is rattling around a minimum, so it shrinks.
- A clear rise in the mean loss halves the rate. A very large one also takes the window back.
- So does a jump in the share of coordinates that no longer move, as when ReLU units die. The
  loss shows that too late, so from then on the rate grows only slowly.

All the tests are ratios, so the units of x and f, and an offset in f, cancel.
"""

import math
from typing import Any

from fastopt._objective.feeds import Minibatches
from fastopt._run.budget import Budget
from fastopt._run.endings import Ending
from fastopt._run.problem import Problem
from fastopt._state.parts import Saved
from fastopt._stochastic.first_rate import FIRST_STEPS, Probes, Sample
from fastopt._stochastic.steps import Stochastic
from fastopt._types import Array
from fastopt._vectors import dot, peak, watched

WINDOWS = 30  # full windows in a run
PROBED_ROWS = 32
BIAS = 0.3  # the rate holds when the moves' cosine is this far below a random walk's
GROWTH = 1.5  # the most that the rate grows in one window
FREEZE = 0.8  # the share of the run after which only a rise changes the rate
RISE, BLOW_UP = 2.0, 5.0  # in standard errors of the difference between two windows' means
CUT = 3.0  # the rate's divisor after a blow-up
IDLE = 1e-3  # a coordinate that moves this little, against the typical one, is idle
DYING = 0.08  # the rise in the share of idle coordinates that counts, if they are 100 or more
EARLY = 0.25  # the share of the run in which reviving them is worth the steps that it costs
CAUTIOUS_GROWTH = 1.2  # `GROWTH`, once they have been revived
AFFORDS_PROBES = 1000  # steps in a run that can spare evaluations to look into a rise
HOPELESS = 30  # windows taken back in a row, which cut the rate by 2e14


class Tuner(Saved):
    """`level`, `spread` and `count` describe the losses of the last window that was kept."""

    version = 1
    saved = (
        *("due", "probes", "start", "level", "spread", "count", "slack", "failures"),
        *("idle", "growth", "last", "safe", "move"),
    )
    last: Array  # where the current window began
    safe: Array  # where the last window without a rise began

    def __init__(self, problem: Problem, descent: Stochastic, budget: Budget) -> None:
        self.problem, self.descent, self.budget = problem, descent, budget
        descent.forgiving = True
        feed = descent.objective.feed
        sampler = feed.sampler if isinstance(feed, Minibatches) else None
        self.epoch = sampler.per_epoch if sampler else 0
        self.batch_size = sampler.batch_size if sampler else PROBED_ROWS
        # In the given order, a window's batches are no fair sample, so probes stand in for them.
        self.ordered = bool(sampler and sampler.sampling == "sequential")
        self.due = self.probes = self.count = self.failures = 0
        self.start = self.level = self.spread = math.nan
        self.slack = 0.0  # how much more than noise the next window may rise
        self.idle = 1.0  # the lowest share of idle coordinates
        self.growth = GROWTH
        self.last = self.safe = descent.x[:0]
        self.move: Array | None = None  # the last window's

    def review(self) -> Ending | None:
        descent = self.descent
        if not self.probes:
            return self._begin() if self.budget.steps else None
        if descent.spoiled and self.failures >= HOPELESS:
            return Ending.NOT_FINITE
        if descent.spoiled or descent.nit >= self.due:
            self._judge_window()
        return None

    def _commit(self, rate: float, back_to: Array | None, **state: Any) -> None:
        """Change everything at once. Python takes Ctrl-C only at a call or in a loop."""
        self.__dict__ |= {**state, "due": self._window_end()}
        self.descent.retune(rate, back_to)

    def _begin(self) -> Ending | None:
        # More probes for a long run, and for batches of so few rows that three could mislead.
        x, steps = self.descent.x.copy(), self.budget.length
        count = min(max(3, steps // 1000, min(PROBED_ROWS // self.batch_size, steps // 100)), 32)
        rate, (mean, spread) = Probes(self.problem, self.budget, count).first_rate(x)
        if math.isnan(rate):
            return Ending.BAD_START
        first = {"start": mean, "level": mean, "spread": spread, "count": count}
        self._commit(rate, None, probes=count, last=x, safe=x, **first)
        return None

    def _window_end(self) -> int:
        """Windows lengthen with the run. Full ones end on multiples of their length."""
        t, steps = self.descent.nit, self.budget.length
        full = max(steps // WINDOWS, FIRST_STEPS)
        if 0 < self.epoch <= steps / 10:  # the halves of an epoch undo each other at any rate
            full = self.epoch * math.ceil(full / self.epoch)
        end = t + max(t // 3, FIRST_STEPS)
        if self.ordered or end - t >= full:
            end = (t + full * 3 // 2) // full * full
        return steps if t < steps < end + (end - t) // 2 else end

    def _window(self, x: Array) -> tuple[Sample, int]:
        """The window's penalised losses, and how many they are."""
        window, penalty = self.descent.window, self.descent.regulariser.penalty
        if self.descent.spoiled or not math.isfinite(peak(x)):
            return Sample(math.nan, math.nan), 1
        if self.ordered:
            return Probes(self.problem, self.budget, self.probes).sample(x), self.probes
        mean = window.mean + (penalty(x) + penalty(self.last)) / 2
        return Sample(mean, math.sqrt(window.variance)), window.count

    def _judge_window(self) -> None:
        descent, x = self.descent, self.descent.x
        (mean, spread), count = self._window(x)
        # The error comes from the earlier window alone: a blow-up inflates its own variance.
        rise = mean - self.level
        error = self.spread * math.sqrt(1 / count + 1 / self.count)
        error += self.problem.layout.precision * abs(self.level)
        # A rise that gives back all the progress is a blow-up too: it is how a ReLU network dies.
        limit = RISE if mean > self.start - RISE * error else BLOW_UP
        if rise > RISE * error and self._is_outlier(x, rise, spread / math.sqrt(count)):
            rise, mean, spread = 0.0, self.level, self.spread
        if not rise <= limit * error + self.slack:
            # A second try begins where the loss was low. If it is high there now, the data changed.
            there = descent.window.first - self.level if self.failures else 0.0
            if there > rise / 2 and there > 3 * self.spread:
                level = {"level": mean, "spread": spread, "count": count, "failures": 0}
                self._commit(descent.rate * CUT, None, start=max(self.start, mean), **level)
            else:
                self._take_back(rise)
            return
        move, rate, safe = watched(x) - watched(self.last), descent.rate / 2, self.safe
        idle = self._idle_share(move)
        early = descent.nit < EARLY * self.budget.length
        if early and idle - self.idle > max(DYING, 100 / move.size):
            self._take_back(math.nan, idle=idle, growth=CAUTIOUS_GROWTH)
            return
        if rise <= RISE * error:
            rate, safe = descent.rate, self.last
            if self.move is not None and descent.nit < FREEZE * self.budget.length:
                rate *= self._factor(move, self.move)
        kept = {"level": mean, "spread": spread, "count": count, "slack": 0.0, "failures": 0}
        self._commit(
            rate, None, safe=safe, last=x.copy(), move=move, idle=min(idle, self.idle), **kept
        )

    def _is_outlier(self, x: Array, rise: float, own_error: float) -> bool:
        """Whether one batch made the rise, and fixed batches show that x is not to blame."""
        if not rise < 1.5 * own_error or self.budget.length < AFFORDS_PROBES:
            return False
        probes = Probes(self.problem, self.budget, 3)
        change = probes.sample(x).mean - probes.sample(self.last).mean
        return change < min(rise / 4, self.spread / 2)

    def _idle_share(self, move: Array) -> float:
        if self.problem.box or self.descent.regulariser.has_l1:
            return 1.0  # these hold coordinates still on purpose
        move = abs(move) / (peak(move) or 1)
        return float((move < IDLE * math.sqrt(dot(move, move) / move.size)).mean())

    def _take_back(self, rise: float, **more: float) -> None:
        # The data may be the cause (an outlier, a lucky window, a drifting stream), and no cut
        # cures that: ask less of the next try.
        slack = (
            max(min(rise, (self.start - self.level) / 2), 0.0) if rise < math.inf else self.slack
        )
        self.descent.direction.reset()
        again = {"spread": 2 * self.spread, "slack": slack, "failures": self.failures + 1}
        self._commit(self.descent.rate / CUT, self.safe, last=self.safe, move=None, **again, **more)

    def _factor(self, move: Array, before: Array) -> float:
        """The change of rate that the angle between the last two moves asks for."""
        if not peak(before):
            return 1.0
        move, before = move / (peak(move) or 1), before / peak(before)
        cosine = dot(move, before) / (math.sqrt(dot(move, move) * dot(before, before)) or 1)
        # Momentum alone lines the moves up: this is their correlation when gradients are noise.
        beta, length = self.descent.direction.memory, self.descent.window.count
        faded = 1 - beta**length
        chance = beta * faded**2 / (length * (1 - beta**2) - 2 * beta * faded)
        # A window shorter than the momentum's memory has not yet felt the rate that it ran at.
        felt = min(length * (1 - beta), 1) ** 2
        return min(math.exp(cosine - chance + BIAS), math.pow(self.growth, felt))
