"""Difference steps that suit the noise in `fun`, measured again each time the run doubles."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastopt._input.checks import UNLIMITED
from fastopt._objective.spsa import signs
from fastopt._objective.values import Values
from fastopt._run.budget import Budget
from fastopt._run.problem import Problem
from fastopt._state.parts import Saved
from fastopt._stochastic.estimates import UNPAIRED
from fastopt._stochastic.gauge import Gauge, are_tied, roundoff
from fastopt._stochastic.step_search import BEND, TRIALS
from fastopt._stochastic.steps import Stochastic
from fastopt._types import Array
from fastopt._vectors import peak

REPEATS = 16  # calls that measure the noise
LATER = 6  # longer steps that a search tries, after the first
DIRECTIONS = 3  # along which a simultaneous step is tried
SHORTER = 1 / 3  # the share of a measured step to take, since averaging removes noise but not bias
BLUR = 0.07  # a simultaneous step takes more, until its lift is this share of the run's fall
UNEVEN = 10  # the spread of the variables' own steps above which SPSA takes them as units
STEPS_A_VARIABLE = 20  # that a run of SPSA must have, to afford measuring those
LOUDER = 100  # the growth of the noise after which all is measured afresh
FLATTER = 10  # the growth of the steps after which the rate is found afresh
FIRST_REVIEW = 32  # steps
TRAIL = 5  # measurements whose x is kept, to show the directions that the run travelled in
SHARE = 0.3  # of the budget, that one measurement may take


class Spacing(Saved):
    """Gives `values` its `steps`, unless `fun` repeats itself and ordinary differences will do.

    `opening` has the values at the start. At the latest measurement, `reach` was the distance to a
    minimum along the directions tried. `trail` has x at the latest few, in rows. At step `began`,
    `fun` proved unlike what the run had seen before, and the longest difference step was `width`.
    """

    version = 2
    saved = (
        *("due", "began", "width", "trail", "noise", "opening"),
        *("steps", "lift", "share", "units", "reach"),
    )

    def __init__(self, problem: Problem, descent: Stochastic, budget: Budget, values: Values):
        self.problem, self.descent, self.budget, self.values = problem, descent, budget, values
        self.due = self.began = 0
        self.noise = self.width = self.lift = self.reach = 0.0
        self.units, self.trail = np.ones(1), np.empty((0, descent.x0.size))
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
        repeats = self.repeat(x, batch, fits)
        new: dict[str, Any] = {"due": max(2 * descent.nit, FIRST_REVIEW)}
        if not self.due:
            new["opening"] = repeats + self._earlier_fall(repeats)
        if not values.adaptable or (
            len(repeats) == 1 and not (values.simultaneous or values.noisy)
        ):
            new["due"] = UNLIMITED
        elif np.isfinite(repeats).all():
            values.safe, new["trail"] = x, np.array([*self.trail, x][-TRAIL:])
            gauge = Gauge(self.problem, self.budget, x, batch, repeats, fits)
            new |= self._measure(gauge, are_tied(repeats))
            if new["began"] == descent.nit or peak(new["steps"]) > FLATTER * self.width:
                new |= {"began": descent.nit, "width": peak(new["steps"])}
        vars(self).update(new)  # all at once, for Ctrl-C's sake
        self._install()

    def repeat(self, x: Array, batch: Any, fits: Callable[[bool], bool]) -> Array:
        """Values at one point. On a batch, there is only one if the first two agree."""
        values = [self.budget.probe_value(x, batch)]
        while len(values) < REPEATS and fits(False):
            values.append(self.budget.probe_value(x, batch))
            same = not abs(values[-1] - values[0]) > self.rounding(values[0])
            if same and len(values) == 2 and not self.values.noisy:
                return np.array(values[:1])
        return np.array(values)

    @property
    def guides(self) -> bool:
        """Whether it gives the scales and the first length: gradients are too noisy to."""
        return self.values.simultaneous or bool(self.steps.size)

    @property
    def scales(self) -> Array:
        """Each variable's own unit, up to a common factor."""
        if self.values.simultaneous or not self.steps.any():
            return self.units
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
        if self.steps.size and self.values.adaptable:
            self.values.safe = self.trail[-1] if self.problem.automatic else None
            self.values.adopt(self.share * self.steps, self.share**2 * self.lift)

    def rounding(self, f: float) -> float:
        return roundoff(f, self.problem.layout.precision)

    def _measure(self, gauge: Gauge, tied: bool) -> dict[str, Any]:
        x, seed = gauge.x, (self.problem.seed, 1, self.descent.nit)
        ways = [signs(x.size, *seed, k) for k in range(DIRECTIONS)]
        guesses = 0.2 * np.where(x != 0, abs(x), peak(x) or 1)
        if tied:  # rare noise may not show this time
            lengths = np.maximum(guesses, self.steps) if self.steps.size else guesses
            gauge.noise = max(gauge.noise, gauge.roughness(lengths * ways[0]), self.noise / 2)
        first = not self.steps.size or gauge.noise > LOUDER * self.noise
        new = {"noise": gauge.noise, "began": self.descent.nit if first else self.began}
        guesses, tries = (guesses, TRIALS) if first else (self.steps, LATER)
        if self.values.simultaneous:
            return new | self._measure_together(gauge, ways, peak(guesses), tries, first)
        lengths, _, reaches = gauge.each(guesses, tries)
        return new | {"share": SHORTER, "steps": lengths, "reach": peak(reaches)}

    def _measure_together(
        self, gauge: Gauge, ways: list[Array], guess: float, tries: int, first: bool
    ) -> dict[str, Any]:
        """One step along random directions, in the `units` that each variable showed at first."""
        size, units = gauge.x.size, np.ones(1) if first else self.units
        step = gauge.along([way * units for way in ways], guess, tries)
        if first and 1 < size <= self.budget.length / STEPS_A_VARIABLE:
            lengths, lifts, _ = gauge.each(np.full(size, step.length * math.sqrt(size)), tries)
            bent = (lifts != 0) & (lengths > 0)
            if bent.any() and lengths[bent].max() > UNEVEN * lengths[bent].min():
                units = np.where(bent, lengths, np.median(lengths[bent])) / lengths[bent].max()
                guess = lengths[bent].max() / math.sqrt(size)
                step = gauge.along([way * units for way in ways], guess, tries)
        fall = float(self.opening.mean() - gauge.level) if self.opening.size else 0.0
        blur = BLUR * fall / (BEND * gauge.noise or math.inf)
        return {
            "share": math.sqrt(min(max(SHORTER**2, blur), 1)),
            "units": units,
            "steps": np.minimum(step.length * units, gauge.most),
            "lift": step.lift if step.length else 0.0,
            "reach": step.reach,
        }
