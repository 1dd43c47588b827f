"""Tries difference steps on `fun` at one point, along the axes or along given directions."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastopt._objective.stencil import precision_of
from fastopt._objective.values import ends
from fastopt._run.budget import Budget
from fastopt._run.problem import Problem
from fastopt._stochastic.step_search import Response, Step, search
from fastopt._types import Array
from fastopt._vectors import peak

ROUNDINGS = 100  # of a value, that count as its noise


def rounding(f: float, precision: float) -> float:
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
        self.floor = max(self.noise, rounding(float(repeats[0]), self.precision))
        box, tiny = self.box, np.finfo(x.dtype).tiny
        self.most = (box.upper.astype(float) - box.lower) / 4 if box else np.full(x.size, math.inf)
        self.least = (ROUNDINGS * self.precision * abs(x.astype(float))).clip(tiny**0.25)

    def each(self, guesses: Array, tries: int) -> Array:
        """The fields of each variable's `Step`, as three rows."""
        size = self.x.size
        return np.array(
            [self.along([np.eye(1, size, i)[0]], guesses[i], tries) for i in range(size)]
        ).T

    def along(self, ways: list[Array], guess: float, tries: int) -> Step:
        """The multiple of these directions, which differ only in their signs."""
        moved = ways[0] != 0
        least, most = (
            peak(limit[moved] / abs(ways[0][moved])) for limit in (self.least, self.most)
        )
        if not most:  # the bounds hold it
            return Step(0.0, math.inf)
        return search(partial(self._respond, ways), guess, least, most, tries)

    def _respond(self, ways: list[Array], length: float) -> Response | None:
        if not self.fits(False):
            return None
        shifts = ((length * way).clip(-self.most, self.most) for way in ways)
        lines = (ends(self.x, shift, self.box) for shift in shifts)
        values = np.array([[self._value(point) for point in line] for line in lines])
        behind, middle, ahead = values.T
        noise = max(self.floor, ROUNDINGS * self.precision * peak(values), np.finfo(float).tiny)
        odd, even = (ahead - behind) / 2, (ahead + behind) / 2 - middle
        sizes = (math.sqrt(np.mean((part / noise) ** 2)) for part in (odd, even))
        return Response(next(sizes), next(sizes), float(even.mean()))

    def _value(self, point: Array) -> float:
        if np.array_equal(point, self.x):
            return self.level
        try:
            return self.budget.probe_value(point, self.batch)
        except (ValueError, ArithmeticError):  # the step has left the domain of fun
            return math.nan
