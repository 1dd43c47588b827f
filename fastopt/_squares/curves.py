"""The data, starts and bounds of many fits. It raises on any bad one before the model is called."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastopt._input.box import Box
from fastopt._squares import curve, data, start
from fastopt._types import Array

BLOCK = 1 << 16  # entries of the data that are read at a time


class Block(NamedTuple):
    """Consecutive rows in float64, as `Lanes.load` takes them. A NaN in one fails that row."""

    y: Array
    weights: Array | None
    points: Array
    starts: Array
    lower: Array
    upper: Array


class Curves:
    """There is a fit for each index of `shape`, and its row is that index, flattened.

    An array here has one dimension if the fits share it, and else `shape` and one more.
    """

    def __init__(
        self,
        f: Callable[..., Any],
        xdata: Any,
        y: Array,
        p0: Any,
        sigma: Array | None,
        bounds: Any,
        omit: bool,
    ) -> None:
        self.xdata, self.y = xdata, y
        self.shape, self.m, self.count = y.shape[:-1], y.shape[-1], math.prod(y.shape[:-1])
        names = len(curve.parameters(f))
        starts = None if p0 is None else self._read(p0, "p0", names, None)
        if names == 1 and starts is not None and starts.shape == self.shape != (1,):
            starts = starts[..., None]
        self.n = curve.count_parameters(f) if starts is None else np.atleast_1d(starts).shape[-1]
        if not 0 < self.n <= self.m:
            raise curve.too_few(self.n, y.shape)
        lower, upper = start.sides_of(start.UNBOUNDED if bounds is None else bounds)
        sides = (
            self._read(lower, "bounds", self.n, -np.inf),
            self._read(upper, "bounds", self.n, np.inf),
        )
        self.box = Box(*(self._spread(side, "bounds", self.n) for side in sides))
        starts = curve.default_start(self.box, self.n) if starts is None else starts
        self.starts = self._spread(starts, "p0", self.n)
        self._check_starts(curve.namer(f))
        self.is_covariance = sigma is not None and self._is_covariance(sigma)
        if sigma is not None and not self.is_covariance:
            sigma = self._spread(sigma, "sigma", self.m)
        self.sigma, self.known = sigma, None
        if omit:
            self.known = data.known_points(xdata, self.m, lambda: f(xdata, *self.start_of(0)))
        elif self.sigma is not None and self.sigma.ndim == 1 + self.is_covariance:
            data.Curve(xdata, np.zeros(self.m), self.sigma, None)  # checks one that the fits share
        self.is_weighted = omit or sigma is not None

    def _read(self, given: Any, name: str, n: int, free: float | None) -> Array:
        """A list with an entry for each parameter may hold arrays, with a value for each fit."""
        if not isinstance(given, list | tuple):
            return data.as_reals(free if given is None else given, name, None)
        entries = [data.as_reals(free if entry is None else entry, name) for entry in given]
        shapes = {entry.shape for entry in entries}
        by_fit = (
            len(shapes) == 1
            and len(entries) == self.shape[0]
            and entries[0].ndim == len(self.shape)
        )
        by_parameter = shapes <= {(), self.shape, (*self.shape, 1)}
        if by_fit and by_parameter and n in (0, len(entries)):
            raise ValueError(
                f"{name} could hold a row for each fit or an array for each parameter. Pass "
                f"np.array({name}) for the first, and np.stack({name}, axis=-1) for the second"
            )
        if by_fit or not by_parameter or shapes <= {()}:
            return data.as_reals(entries, name)
        columns = (entry.reshape(self.shape) if entry.ndim else entry for entry in entries)
        return np.stack(np.broadcast_arrays(*columns), axis=-1)

    def _spread(self, array: Array, name: str, last: int) -> Array:
        shape = (last,) if array.ndim < 2 else (*self.shape, last)
        try:
            if array.shape[-1:] == (1,) and last > 1 and name != "sigma" and array.ndim < 2:
                raise ValueError
            return np.broadcast_to(array, shape)
        except ValueError:
            raise ValueError(
                f"{name} has shape {array.shape}, but for ydata of shape {self.y.shape} it must "
                f"have shape {(last,)} if the fits share it, or broadcast to {(*self.shape, last)}"
            ) from None

    def _is_covariance(self, sigma: Array) -> bool:
        square = self.m, self.m
        if sigma.shape[-2:] != square or sigma.ndim not in (2, self.y.ndim + 1) or self.m == 1:
            return False
        if sigma.ndim == 2 and self.shape[-1] == self.m:
            raise ValueError(
                f"sigma of shape {square} could be a covariance or each point's error. For a "
                f"covariance, give it shape {(1,) * len(self.shape) + square}. For errors, pass "
                "ydata[None] and sigma[None]"
            )
        self._spread(sigma[..., 0], "sigma", self.m)
        return True

    def _check_starts(self, name: Callable[[int], str]) -> None:
        """A NaN among one fit's own fails only that fit."""
        if self.starts.ndim == 1:
            start.checked(np.array(self.starts, float), "p0")
        x, lower, upper = np.broadcast_arrays(self.starts, *self.box)
        for index in np.argwhere((x < lower) | (x > upper) | (lower >= upper))[:1]:
            at = tuple(index.tolist())
            fit = f" of fit {list(at[:-1])}" if at[:-1] else ""
            raise start.bad_start(lower[at], upper[at], x[at], name(at[-1]) + fit)

    @property
    def is_bounded(self) -> bool:
        return any(np.isfinite(side).any() for side in self.box)

    def take(self, array: Array, rows: range) -> Array:
        if array.ndim == 1:
            return np.broadcast_to(np.require(array, float, ["A", "E"]), (len(rows), array.size))
        if array.ndim == 2:
            return np.require(array[rows.start : rows.stop], float, ["C", "A", "E"])
        return np.ascontiguousarray(array[np.unravel_index(rows, self.shape)], float)

    def start_of(self, row: int) -> Array:
        return np.array(self.take(self.starts, range(row, row + 1))[0])

    def ranges(self) -> Iterator[range]:
        size = -(-BLOCK // self.m)
        return (range(first, min(first + size, self.count)) for first in range(0, self.count, size))

    def block(self, rows: range) -> Block:
        y, starts, lower, upper = (self.take(a, rows) for a in (self.y, self.starts, *self.box))
        weights = None if self.sigma is None else data.weights_of(self.take(self.sigma, rows))
        points = np.broadcast_to(float(self.m), len(rows))
        if self.known is not None:
            known = self.known & ~np.isnan(y)
            weights = np.where(known, 1.0 if weights is None else weights, 0)
            points, y = known.sum(axis=1, dtype=float), np.where(known, y, 0)
            y[points < self.n], weights[points < self.n] = np.inf, 1
        if self.box.lower.ndim > 1 or self.box.upper.ndim > 1:
            starts = np.where(lower < upper, starts, np.nan)
        return Block(
            y,
            weights if weights is None else np.ascontiguousarray(weights),
            points,
            starts,
            lower,
            upper,
        )

    def check_finite(self) -> None:
        for rows in self.ranges():
            if not (finite := np.isfinite(y := self.take(self.y, rows)).all(axis=1)).all():
                fit = [int(i) for i in np.unravel_index(rows[finite.argmin()], self.shape)]
                data.check_finite(y[finite.argmin()], f"ydata{fit}")

    def one(self, row: int) -> tuple[data.Curve, Array, Box | None] | None:
        """The data, start and box of one fit, or None if they are not finite or too few."""
        index = np.unravel_index(row, self.shape)
        y, x, lower, upper = (
            self.take(a, range(row, row + 1))[0] for a in (self.y, self.starts, *self.box)
        )
        sigma = self.sigma
        if sigma is not None and sigma.ndim > 1:
            sigma = np.broadcast_to(sigma, self.shape + sigma.shape[-1 - self.is_covariance :])[
                index
            ]
        try:
            x, points = start.checked(x.copy(), "p0"), data.Curve(self.xdata, y, sigma, self.known)
            box = start.check_start(Box(lower.copy(), upper.copy()), x, str)
        except ValueError:
            return None
        return (points, x, box) if points.y.size >= self.n else None
