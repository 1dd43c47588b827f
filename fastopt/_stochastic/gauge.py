"""Tries difference steps on `fun` at one point, along the axes or along given directions."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastopt._input.box import straddle, widths
from fastopt._objective.rounding import precision_of
from fastopt._probes.roughness import NODES, deviation, table
from fastopt._run.budget import Budget
from fastopt._run.problem import Problem
from fastopt._stochastic.step_search import Response, Step, search
from fastopt._types import Array
from fastopt._vectors import peak

ROUNDINGS = 100  # of a value, that count as its noise
FARTHEST = 1e7  # the longest step, in units of the largest variable or 1
SPACINGS = (1e-3, 1e-2, 1e-1, 1.0)  # of a table of values, to try in turn, as shares of a step
HELD = Step(0.0, math.inf)  # of a variable that its bounds hold


def are_tied(values: Array) -> bool:
    """Whether most are equal, so that their spread may say nothing of the errors in `fun`."""
    return bool(2 * np.unique(values, return_counts=True)[1].max() > len(values))


def roundoff(f: float, precision: float) -> float:
    return ROUNDINGS * precision_of(f, precision) * abs(f)


class Gauge:
    """`repeats` are values at `x`, and `fits` says whether the budget has room for another trial.

    Each variable's step is at least `least`, for rounding, and at most `most`, for its bounds.
    """

    def __init__(
        self,
        problem: Problem,
        budget: Budget,
        x: Array,
        batch: Any,
        repeats: Array,
        fits: Callable[[bool], bool],
    ) -> None:
        self.box, self.precision = problem.box, problem.layout.precision
        self.budget, self.x, self.batch, self.fits = budget, x, batch, fits
        self.level = float(repeats.mean())
        self.noise = float(np.std(repeats, ddof=1)) if len(repeats) > 1 else 0.0
        self.noise = max(self.noise, roundoff(float(repeats[0]), self.precision))
        self.most = (widths(self.box, x.size) / 4).clip(max=FARTHEST * max(peak(x), 1))
        tiny = np.finfo(x.dtype).tiny
        self.least = (ROUNDINGS * self.precision * abs(x.astype(float))).clip(tiny**0.25)

    def roughness(self, way: Array) -> float:
        """The noise along a short line. It counts rounded values."""
        for spacing in SPACINGS:
            if not self.budget.affords(2 * NODES.size):
                break
            shift = (NODES.size * spacing * way).clip(-self.most, self.most)
            behind, middle, ahead = straddle(self.box, self.x, shift)
            lines = (table(middle, (end - middle) / (NODES.size + 1)) for end in (behind, ahead))
            values = np.array([self.budget.answer(line, self.batch) for line in lines])
            if not np.isfinite(values).all():
                break
            if np.count_nonzero(np.diff(values)) > NODES.size:
                return max(map(deviation, values))
        return 0.0

    def each(self, guesses: Array, tries: int) -> Array:
        """The fields of each variable's `Step`, as three rows."""
        steps = np.tile(HELD, (self.x.size, 1))
        for i in np.flatnonzero(self.most).tolist():
            respond = partial(self._respond, partial(self._axis, i))
            steps[i] = search(respond, guesses[i], self.least[i], self.most[i], tries)
        return steps.T

    def _axis(self, i: int) -> list[Array]:
        return [np.eye(1, self.x.size, i)[0]]

    def along(self, ways: list[Array], guess: float, tries: int) -> Step:
        """The multiple of these directions, which differ only in their signs."""
        moved = ways[0] != 0
        least, most = (
            peak(limit[moved] / abs(ways[0][moved])) for limit in (self.least, self.most)
        )
        respond = partial(self._respond, lambda: ways)
        return search(respond, guess, least, most, tries) if most else HELD

    def _respond(self, ways: Callable[[], list[Array]], length: float) -> Response | None:
        if not self.fits(False):
            return None
        shifts = ((length * way).clip(-self.most, self.most) for way in ways())
        lines = (straddle(self.box, self.x, shift) for shift in shifts)
        values = np.array([[self._value(point) for point in line] for line in lines])
        behind, middle, ahead = values.T
        noise = max(self.noise, ROUNDINGS * self.precision * peak(values), np.finfo(float).tiny)
        odd, even = (ahead - behind) / 2, (ahead + behind) / 2 - middle
        sizes = (math.sqrt(np.mean((part / noise) ** 2)) for part in (odd, even))
        return Response(next(sizes), next(sizes), float(even.mean()))

    def _value(self, point: Array) -> float:
        if np.array_equal(point, self.x):
            return self.level
        return self.budget.probe_value(point, self.batch)
