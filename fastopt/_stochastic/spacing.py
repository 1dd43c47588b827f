"""Difference steps that suit the noise in `fun`, measured again each time the run doubles.

As in Moré and Wild's "Estimating derivatives of noisy simulations" (2012), the noise is measured
first, and a step is then sought whose second difference stands out from it by a set factor. A
shorter one would give mostly noise, and a longer one would step over the shape of `fun`.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastopt._input.checks import UNLIMITED
from fastopt._objective.spsa import signs
from fastopt._objective.stencil import precision_of
from fastopt._objective.values import Values, ends
from fastopt._run.budget import Budget
from fastopt._run.problem import Problem
from fastopt._state.parts import Saved
from fastopt._stochastic.steps import Stochastic
from fastopt._stochastic.verdict import UNPAIRED
from fastopt._types import Array
from fastopt._vectors import peak

REPEATS = 8  # calls that measure the noise; twice as many the first time
DIRECTIONS = 3  # along which a simultaneous step is tried
BEND = 10.0  # the lift that a step aims at, in deviations of the noise
SHORTER = 1 / 3  # the share of that step to take, since averaging removes noise but not bias
BLUR = 0.07  # a simultaneous step takes more, until its lift is this share of the run's fall
HEARD = 4.0  # deviations that are more than noise
ROUNDINGS = 100  # of a value, that count as its noise
FIRST_REVIEW = 32  # steps
SHARE = 0.3  # of the budget, that one measurement may take
TRIALS = 24  # of a first search, in each direction; later ones grow at most `LATER` times
LATER = 3


class Response(NamedTuple):
    """What `fun` does at the two ends of a step, in deviations of its noise."""

    odd: float  # the size of half their difference
    even: float  # the size of their mean's lift above the middle
    lift: float  # that lift, with its sign and in the units of `fun`


class Step(NamedTuple):
    length: float
    lift: float = 0.0
    reach: float = 0.0  # how far a parabola puts the minimum; 0 if no curvature showed


def search(
    respond: Callable[[float], Response | None], guess: float, least: float, most: float, tries: int
) -> Step:
    """The step whose lift is `BEND`. `respond` gives None once the budget is spent.

    It comes from below, since a long step on a bounded or periodic function may look like any.
    """
    length = guess = min(max(guess, least), most)
    for _ in range(TRIALS):
        now = respond(length)
        if now is None or now.even < HEARD or length <= least:
            break
        cut = min(math.sqrt(now.even), 1e3) if math.isfinite(now.even) else 10
        length = max(length / cut, least)
    before, best = 0.0, Step(min(guess, length * 2**tries))
    for trial in range(tries + 1):
        if now is None:
            break
        size = math.hypot(now.odd, now.even)
        if not math.isfinite(size) or (min(before, size) > HEARD and size < 1.2 * before):
            return Step(max(length / 4, least))  # fun has ended, or levelled off
        if now.even > BEND / 2:
            share = max(math.sqrt(BEND / now.even), least / length)
            share = min(share, most / length)
            return Step(share * length, share**2 * now.lift, length * now.odd / (2 * now.even))
        if min(before, size) > HEARD and before < BEND:
            best = Step(length)
        if length >= most or trial == tries:
            break
        length, before = min(length * (2 if size > HEARD or trial < 2 else 4), most), size
        now = respond(length)
    return best


class Spacing(Saved):
    """Gives `values` its `steps`, unless `fun` repeats itself and ordinary differences will do.

    `opening` has the values at the start. At the latest measurement, `reach` was the distance to a
    minimum along the directions tried, and `bowl` says that `fun` curved upwards along each.
    """

    version = 1
    saved = ("due", "steps", "lift", "share", "reach", "bowl", "opening")

    def __init__(self, problem: Problem, descent: Stochastic, budget: Budget, values: Values):
        self.problem, self.descent, self.budget, self.values = problem, descent, budget, values
        self.adapts = values.adaptable and (problem.automatic or values.simultaneous)
        self.due, self.lift, self.reach, self.bowl = 0, 0.0, 0.0, False
        self.share = 1.0  # of the measured steps, that differences take
        self.steps = self.opening = np.empty(0)

    def load(self, saved: dict[str, Any]) -> None:
        super().load(saved)
        self._install()

    def review(self) -> None:
        descent, values = self.descent, self.values
        if descent.nit < self.due or not self.budget.steps:
            return
        x, batch = descent.x.copy(), descent.objective.feed.spare(0)
        fits = self.budget.allowance(SHARE, 3 * DIRECTIONS)
        repeats = self.repeat(x, batch, fits, REPEATS * (1 if self.due else 2))
        new: dict[str, Any] = {"due": max(2 * descent.nit, FIRST_REVIEW)}
        if not self.due:
            new["opening"] = repeats + self._earlier_fall(repeats)
        if not self.adapts or (len(repeats) == 1 and not (values.simultaneous or values.noisy)):
            new["due"] = UNLIMITED
        elif np.isfinite(repeats).all():
            new |= self._measure(x, batch, repeats, fits)
        vars(self).update(new)  # all at once, for Ctrl-C's sake
        self._install()

    def repeat(self, x: Array, batch: Any, fits: Callable[[bool], bool], count: int) -> Array:
        """Values at one point. On a batch, there is only one if the first two agree."""
        values = [self.budget.probe_value(x, batch)]
        while len(values) < count and fits(False):
            values.append(self.budget.probe_value(x, batch))
            same = not abs(values[-1] - values[0]) > self.rounding(values[0])
            if same and len(values) == 2 and not self.values.noisy:
                return np.array(values[:1])
        return np.array(values)

    @property
    def scales(self) -> Array:
        """Each variable's own unit, up to a common factor."""
        if self.values.simultaneous or not self.steps.any():
            return np.ones(1)
        return np.where(self.steps > 0, self.steps, self.steps.max())

    def first_length(self, x: Array) -> float:
        """A length that is safely within the distance to a minimum."""
        return max(self.reach, self.steps.max(initial=0)) or 1e-2 * (peak(x) or 1.0)

    def _earlier_fall(self, repeats: Array) -> float:
        """What a run had clearly gained before its noise showed."""
        losses = self.descent.history.arrays()["fun"]
        fall = float(losses[0] - repeats.mean()) if losses.size else 0.0
        return fall if fall > UNPAIRED * repeats.std() else 0.0

    def _install(self) -> None:
        if self.steps.size and self.adapts:
            self.values.adopt(self.share * self.steps, self.share**2 * self.lift)

    def rounding(self, f: float) -> float:
        return ROUNDINGS * precision_of(f, self.problem.layout.precision) * abs(f)

    def _measure(
        self, x: Array, batch: Any, repeats: Array, fits: Callable[[bool], bool]
    ) -> dict[str, Any]:
        box, first = self.problem.box, not self.steps.size
        most = (box.upper.astype(float) - box.lower) / 4 if box else np.full(x.size, math.inf)
        least = ROUNDINGS * self.problem.layout.precision * abs(x.astype(float))
        least = least.clip(np.finfo(x.dtype).tiny ** 0.25)
        noise = float(np.std(repeats, ddof=1)) if len(repeats) > 1 else 0.0

        def respond(directions: Callable[[], list[Array]], length: float) -> Response | None:
            if not fits(False):
                return None
            shifts = ((length * way).clip(-most, most) for way in directions())
            return self._respond(
                [ends(x, shift, box) for shift in shifts], x, batch, repeats, noise
            )

        def find(directions: Callable[[], list[Array]], place: slice) -> Step:
            guess = 0.1 * (peak(x[place]) or peak(x) or 1) if first else peak(self.steps[place]) / 2
            limits = peak(least[place]), peak(most[place])
            if not limits[1]:  # the bounds hold it
                return Step(0.0, math.inf)
            return search(partial(respond, directions), guess, *limits, TRIALS if first else LATER)

        if self.values.simultaneous:
            seed = self.problem.seed, 1, self.descent.nit
            ways = [signs(x.size, *seed, k) for k in range(DIRECTIONS)]
            found = [find(lambda: ways, slice(None))]
        else:
            found = [find(partial(_axis, x.size, i), slice(i, i + 1)) for i in range(x.size)]
        lengths, lifts, reaches = np.array(found).T
        share = SHORTER
        if self.values.simultaneous:
            fall = float(self.opening.mean() - repeats.mean()) if self.opening.size else 0.0
            share = math.sqrt(min(max(SHORTER**2, BLUR * fall / (BEND * noise or math.inf)), 1))
        return {
            "share": share,
            "steps": np.minimum(lengths, most),
            "lift": float(lifts[0]) if peak(lengths) and self.values.simultaneous else 0.0,
            "reach": peak(reaches),
            "bowl": bool((lifts > 0).all()),
        }

    def _respond(
        self, lines: list[tuple[Array, ...]], x: Array, batch: Any, repeats: Array, noise: float
    ) -> Response:
        def value(point: Array) -> float:
            if np.array_equal(point, x):
                return float(repeats.mean())
            try:
                return self.budget.probe_value(point, batch)
            except (ValueError, ArithmeticError):  # the step has left the domain of fun
                return math.nan

        values = np.array([[value(point) for point in line] for line in lines])
        behind, middle, ahead = values.T
        noise = max(noise, self.rounding(float(repeats[0])), np.finfo(float).tiny)
        noise = max(noise, ROUNDINGS * self.problem.layout.precision * peak(values))
        odd, even = (ahead - behind) / 2, (ahead + behind) / 2 - middle
        sizes = (math.sqrt(np.mean((part / noise) ** 2)) for part in (odd, even))
        return Response(next(sizes), next(sizes), float(even.mean()))


def _axis(size: int, i: int) -> list[Array]:
    return [np.eye(1, size, i)[0]]
