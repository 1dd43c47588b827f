"""The automatic rate of a stochastic run: `RateControl`, with what the loss can add to it.

Probes find the preconditioner, and the first step's length. After that, each window's mean loss is
compared with that of the last one without a rise. A rise that gives back a real part of the
progress, or that is large and stays, is a blow-up: it is taken back, and the rate is cut. Lesser
spikes pass by themselves.

All the tests are ratios, so the units of x and f, and an offset in f, cancel.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastopt._input.options import DEFAULT_BATCH_SIZE
from fastopt._objective.feeds import Minibatches
from fastopt._probes.covariance import DENSE
from fastopt._run.budget import Budget
from fastopt._run.endings import Ending
from fastopt._run.problem import Problem
from fastopt._step.distance import Distance
from fastopt._step.rate import RateControl, cosine, window_end
from fastopt._stochastic.preconditioner import Preconditioner
from fastopt._stochastic.probes import Probes, first_length
from fastopt._stochastic.spacing import Spacing
from fastopt._stochastic.steps import Stochastic
from fastopt._types import Array
from fastopt._vectors import peak, watched

PROBES = 8  # at the start; a short run gets half as many
RISE = 2.0  # in standard errors of the difference between two windows' means
SLIGHT = 0.5  # in spreads of a batch's loss: a rise that is only the noise of the steps
LARGE = 10.0  # in the same: a rise that may not stay level for two windows
BLOW_UP = 0.1  # the share of all the progress that a rise may not give back
STRAIGHT = 0.9  # the cosine between two moves, above which the steps are too short
FADED = 0.02  # of the probes' gradient
ROOM = 4  # times the first length: the most that the distance may be, if variables saturate
WARM_UP = 100  # steps, roughly, in which the distance estimate grows to its size
CUT = 3.0  # the rate's divisor after a blow-up
HOPELESS = 30  # windows taken back in a row, which cut the rate by 2e14
LOOK = 16  # the run is given one part in so many, before its start is doubted


class Losses(NamedTuple):
    """The penalised losses of some batches."""

    mean: float
    spread: float
    size: int


def rise_in_errors(before: Losses, after: Losses, latest: float, precision: float) -> float:
    """Welch's statistic, by which one outlying batch is no rise.

    A blow-up inflates its own variance too. But its `latest` loss has not come back, and then only
    the earlier variance counts.
    """
    spread = after.spread if latest - before.mean <= RISE * before.spread else before.spread
    error = math.hypot(before.spread / math.sqrt(before.size), spread / math.sqrt(after.size))
    rise = after.mean - before.mean
    return 0.0 if rise <= 0 else rise / (error + precision * abs(before.mean) or math.nan)


class AutomaticRate(RateControl):
    """`kept` has the `Losses` of the last window that was kept, or None before the probes.

    `start` is the probes' mean loss, and `failures` counts the windows taken back in a row.
    `raised` is the last window's rise if it was large, and otherwise 0.
    """

    version = 5
    saved = (*RateControl.saved, "kept", "start", "measured", "failures", "raised", "last", "safe")
    last: Array  # where the current window began
    safe: Array  # where the last window without a rise began

    def __init__(
        self, problem: Problem, descent: Stochastic, budget: Budget, spacing: Spacing | None
    ) -> None:
        self.problem, self.descent, self.budget = problem, descent, budget
        self.spacing = spacing
        feed = descent.objective.feed
        self.sampler = sampler = feed.sampler if isinstance(feed, Minibatches) else None
        self.epoch = sampler.per_epoch if sampler else 0
        # In the given order, a window's batches are no fair sample, so probes stand in for them.
        self.ordered = bool(sampler and sampler.sampling == "sequential")
        # Plain SGD on single rows may be lazy, and never form the gradient that the ceiling needs.
        single = bool(sampler and sampler.batch_size == 1)
        self.blind = single and problem.method.rule().name == "sgd"
        descent.distance = Distance(() if self.blind else problem.leaves, problem.method.decoupled)
        super().__init__(descent.distance, descent.direction.memory)
        self.preconditioner = Preconditioner(problem, descent)
        self.is_brief = False  # whether a finish takes over before a second measurement could pay
        self.kept: list[Any] | None = None
        self.start, self.failures, self.raised = math.nan, 0, 0.0
        self.measured = [0, math.nan, 0, 0]  # the probes' step, spread, first gradient and length
        self.last = self.safe = descent.x[:0]

    def review(self) -> Ending | None:
        descent = self.descent
        if descent.spoiled and self.failures >= HOPELESS:
            return Ending.NOT_FINITE
        if self.kept and (descent.spoiled or descent.nit >= self.due):
            self._judge_window(Losses(*self.kept))
        if self.spacing and self.spacing.began > self.measured[0]:
            self.kept = None  # the gradients so far were of another size
        return self._begin() if self.kept is None and self.budget.steps else None

    def _commit(self, cap: float, back_to: Array | None, kept: Losses, **state: Any) -> None:
        """Change everything at once. Python takes Ctrl-C only at a call or in a loop."""
        due = window_end(self.descent.nit, self.budget.length, self.epoch, self.ordered)
        self.__dict__ |= {**state, "kept": [*kept], "due": due}
        self.descent.retune(cap, back_to)

    def _probes(self) -> Probes:
        return Probes(self.budget, self.sampler, self.descent.regulariser)

    def _position(self, x: Array) -> Array:
        basis = self.preconditioner.shortened
        return basis.coordinates(x) if basis else watched(x)

    def _new_window(self, x: Array) -> dict[str, Any]:
        window = {"began": self.descent.nit, "position": self._position(x), "move": None}
        return {**window, "last": x, "raised": 0.0}

    def _summary(self, x: Array, losses: list[float]) -> Losses:
        mean = float(np.mean(losses)) + self.descent.regulariser.penalty(x)
        return Losses(mean, float(np.std(losses, ddof=1)), len(losses))

    def _begin(self) -> Ending | None:
        x, probes = self.descent.x.copy(), self._probes()
        if self.spacing and self.spacing.guides:
            self.preconditioner.follow(self.spacing.scales)
            losses, peaks = probes.losses(x, PROBES), [0.0]
        else:
            losses, peaks = self._survey(probes, x)
        if not np.isfinite(losses).all():
            return Ending.BAD_START
        length = self._start_rate(probes, x, int(np.argmax(peaks)))
        if peaks[0] and self.preconditioner.find_limits(probes, x, length):
            return self._begin()
        window = self._new_window(x)
        cap = self.distance.rate if self.blind else math.inf
        first = self._summary(x, losses)
        afresh = x if self.descent.whitening else None  # lazy steps must write x out
        window["measured"] = [self.descent.nit, first.spread, peaks[0], length]
        self._commit(cap, afresh, first, safe=x, start=first.mean, **window)
        return None

    def _survey(self, probes: Probes, x: Array) -> tuple[list[float], list[float]]:
        """Choose the preconditioner. Give the probes' losses, and their gradients' peaks."""
        losses, gradients, peaks = [], [], []
        for k in range(PROBES if self.budget.length >= 20 * PROBES else PROBES // 2):
            f, g = probes(x, k)
            if not (math.isfinite(f) and math.isfinite(peak(g))):
                return [math.nan], []
            losses.append(f)
            peaks.append(peak(g))
            gradients += [g] if x.size <= DENSE else []
            del g
        self.preconditioner.measure(probes, x, gradients)
        return losses, peaks

    def _start_rate(self, probes: Probes, x: Array, k: int) -> float:
        """Search along probe `k` for the first length, and show the rule its gradient as 1."""
        preconditioner = self.preconditioner
        basis, limits = preconditioner.basis, preconditioner.limits

        def slope(g: Array) -> Array:
            """With what l1 and the bounds add at `x`, since that would jump."""
            g = self.descent.regulariser.residual(x, g, out=g)
            return basis.pull(g) if basis else g

        def gradient(step: Array) -> Array:
            return slope(probes.after(x, basis.push(step) if basis else step, k))

        f, g = probes(x, k)
        g, size, most = slope(g), peak(basis.coordinates(x) if basis else x), math.inf
        if self.spacing and self.spacing.guides:
            length = self.spacing.first_length(x)
        elif not peak(g):
            length = 1e-3 * (size or 1.0)
        elif limits.size and g[rest := np.isinf(limits)].any():  # those without limits set it
            length = first_length(lambda step: gradient(step) * rest, g * rest, size, f)
        else:
            length = first_length(gradient, g, size, f)
        if limits.size:
            most = preconditioner.shorten(ROOM * length)
            g *= preconditioner.factors
        self.descent.direction.normalise(peak(g) if math.isfinite(peak(g)) else 1.0)
        self.descent.direction.reset()
        left = max(self.budget.length - self.descent.nit, WARM_UP / 4)
        self.distance.start(length * (1 + WARM_UP / left), 1, most)  # a short run must be bolder
        return length

    def _window(self, x: Array) -> tuple[Losses, float]:
        """The window's losses, and the latest of them."""
        descent, window = self.descent, self.descent.window
        penalty = descent.regulariser.penalty
        if descent.spoiled or not math.isfinite(peak(x)):
            return Losses(math.nan, math.nan, 1), math.nan
        if self.ordered:
            losses = self._summary(x, self._probes().losses(x, PROBES // 2))
            return losses, math.inf
        extra = (penalty(x) + penalty(self.last)) / 2
        losses = Losses(window.mean + extra, math.sqrt(window.variance), window.count)
        return losses, descent.f + extra

    def _judge_window(self, kept: Losses) -> None:
        descent, x = self.descent, self.descent.x
        losses, latest = self._window(x)
        rise = rise_in_errors(kept, losses, latest, self.problem.layout.precision)
        excess = losses.mean - kept.mean
        rows = self.sampler.batch_size if self.sampler else math.inf
        spread = kept.spread * math.sqrt(min(rows / DEFAULT_BATCH_SIZE, 1))
        risen = not (rise <= RISE or excess < SLIGHT * spread)  # NaN has
        raised = excess if risen and excess > LARGE * spread > 0 else 0.0
        stays = self.raised / 2 < raised < 2 * self.raised
        if stays or (risen and not excess < BLOW_UP * (self.start - kept.mean)):
            # A second try begins where the loss was low. If it is high there now, the data changed.
            there = descent.window.first + descent.regulariser.penalty(self.safe) - kept.mean
            if self.failures and there > excess / 2 > RISE * kept.spread:
                self._go_back(self.distance.first_rate if self.blind else math.inf, losses, 0)
            else:  # the earlier window may have been lucky, so ask less of each try
                lenient = kept._replace(spread=2 * kept.spread)
                self._go_back(self.distance.highest / CUT, lenient, self.failures + 1)
            return
        cap, window = self.plan(self._position(x), descent.nit, self.budget.length)
        (*measured, probed), length = self.measured, self.distance.estimate
        if grown := length > 2 * probed and measured[2] and x.size <= DENSE:
            window["measured"] = [*measured, length]
        saturates = grown and self.preconditioner.find_limits(self._probes(), x.copy(), length)
        if saturates or (not risen and self._should_measure_again(losses, window["move"])):
            self.kept = None
            return
        low, safe = (kept, self.safe) if risen else (losses, self.last)
        self._commit(cap, None, low, safe=safe, last=x.copy(), failures=0, raised=raised, **window)

    def _should_measure_again(self, losses: Losses, move: Array) -> bool:
        """In the first half of the run, at steps that lie ever further apart."""
        (step, spread, *_), nit, length = self.measured, self.descent.nit, self.budget.length
        preconditioner, x = self.preconditioner, self.descent.x
        if nit > length / 2 or self.is_brief:
            return False
        # With raw features x0 may be so far off that the cap could not come down in time.
        outgrown = bool(preconditioner.shortened) and losses.spread < spread / 10
        if nit >= max(2 * step, length / LOOK) and (outgrown or self._is_creeping(move)):
            return True
        if preconditioner.shortened:
            doubled = self.began.bit_length() < nit.bit_length()
            return doubled and preconditioner.is_stale(self._probes(), x.copy())
        due = self.began < length / LOOK <= nit and not (self.spacing and self.spacing.guides)
        return due and preconditioner.has_become_uneven(self._probes(), x.copy())

    def _is_creeping(self, move: Array) -> bool:
        """Whether x keeps to a straight line, on gradients far smaller than the probes'.

        The rule's moments and the ceiling's sums remember the larger ones, and hold the steps back.
        """
        descent, slope = self.descent, self.measured[2]
        if self.move is None or self.distance.rate >= self.distance.cap or not slope:
            return False
        forgets = (descent.nit - self.began) * (1 - self.momentum) >= 3  # else momentum keeps it so
        straight = forgets and cosine(move, self.move) > STRAIGHT
        return straight and peak(self._probes()(descent.x.copy(), 0)[1]) < FADED * slope

    def _go_back(self, cap: float, kept: Losses, failures: int) -> None:
        self.descent.direction.reset()
        self._commit(cap, self.safe, kept, failures=failures, **self._new_window(self.safe))
