"""Newton steps and the direction of least curvature, from differences of the gradient."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastopt._exact.terrain import Terrain
from fastopt._types import Array
from fastopt._vectors import dot, peak


class Weakest(NamedTuple):
    direction: Array
    curvature: float  # relative to the largest
    blank: bool  # no curvature was seen in any direction
    dead: tuple[int, ...] = ()  # coordinates whose curvature may be only the differences' rounding


class Dense:
    """Builds the Hessian by central differences, at 2n gradients a step."""

    def __init__(self, terrain: Terrain, size: Array, longest: Array) -> None:
        self.terrain, self.size = terrain, size
        self.h = math.cbrt(terrain.accuracy)
        self.probes = np.minimum(self.h * size, longest)
        self.least: Weakest | None = None

    def step(self, x: Array, g: Array) -> Array | None:
        """The Newton step, with curvatures taken by their size; None if there is none."""
        terrain, index = self.terrain, np.flatnonzero(self.terrain.free(x, g))
        step, self.least = np.zeros(x.size), None
        if not index.size:
            return step
        hessian = np.empty((index.size, index.size))
        for row, i in zip(hessian, index, strict=True):
            step[i] = self.probes[i]
            a, b = terrain.near(x, step).copy(), terrain.near(x, step, -1)
            row[:] = (terrain.gradient(a) - terrain.gradient(b))[index] / (a[i] - b[i])
            step[i] = 0
        size = self.size[index]
        hessian = (hessian + hessian.T) / 2 * size * size[:, None]
        # Equal rows let a saturated parameter's tiny slope and curvature count in full.
        rows = np.sqrt(abs(hessian).max(axis=1))
        if not np.isfinite(hessian).all() or g[index][rows == 0].any():  # a slope, no curvature
            return None
        blank = not rows.any()
        dead = tuple(index[abs(hessian.diagonal()) <= 1e-5 * abs(terrain.f)])
        rows[rows == 0] = 1
        values, vectors = np.linalg.eigh(hessian / rows / rows[:, None])
        vectors *= (size / rows)[:, None]
        step[index] = -vectors @ (g[index] @ vectors / np.maximum(abs(values), self.h**2))
        self.least = Weakest(np.zeros(x.size), values[0], blank, dead)
        self.least.direction[index] = vectors[:, 0]
        return step

    def weakest(self, x: Array, g: Array) -> Weakest | None:
        """At the latest step's point; None if bounds hold every coordinate."""
        return self.least


class Krylov:
    """Solves by conjugate gradients in the given units, at one gradient an iteration."""

    def __init__(self, terrain: Terrain, unit: Array, iterations: int, limit: float) -> None:
        self.terrain, self.unit, self.iterations, self.limit = terrain, unit, iterations, limit
        self.h = math.sqrt(terrain.accuracy)
        self.stiffest = 0.0

    def step(self, x: Array, g: Array) -> Array | None:
        """The Newton step; None if it is longer than the limit, or was not found."""
        free = self.terrain.free(x, g)
        r = self.unit * g
        r *= free
        start, step = peak(r), np.zeros_like(x)
        if not start:
            return step
        r /= start  # float32 has little range to spare
        for p, alpha, _ in self._solve(x, g, free, r, self.iterations):
            step -= self._scaled(p, alpha * start)
            if not (alpha and peak(step) <= self.limit):  # it only grows
                return None
            if peak(r) <= max(1e-3, self.h**2 * self.stiffest / start):
                return step
        return None

    def weakest(self, x: Array, g: Array) -> Weakest | None:
        """g may be blind to a way down, so the search starts from a fixed random vector."""
        free = self.terrain.free(x, g)
        if not free.any():
            return None
        r = np.random.default_rng(0).standard_normal(x.size, x.dtype)
        r *= free
        direction = np.empty_like(r)
        for p, _, curvature in self._solve(x, g, free, r, 10):
            least = Weakest(np.multiply(p, self.unit, out=direction), curvature, not self.stiffest)
            if peak(r) <= 1e-3:
                break
        return least

    def _scaled(self, p: Array, factor: float) -> Array:
        """`factor` times `p` in the units of x, in the terrain's scratch array."""
        scaled: Array = np.multiply(p, self.unit, out=self.terrain.scratch)
        scaled *= factor
        return scaled

    def _solve(
        self, x: Array, g: Array, free: Array, r: Array, iterations: int
    ) -> Iterator[tuple[Array, float, float]]:
        """Reduce `r` in place, yielding each direction, the step along it and its curvature.

        A step of 0 means that the curvature is not positive, and is the last.
        """
        p, squares = r.copy(), dot(r, r)
        for _ in range(iterations):
            length = self.h / peak(p)
            product = self.terrain.change(x, g, self._scaled(p, length))
            product *= self.unit
            product *= free
            product /= length
            norm = dot(p, p)
            curvature = dot(p, product) / norm if norm else math.nan
            self.stiffest = max(self.stiffest, abs(curvature))
            shift = self.h * self.stiffest  # the differences' own error
            relative = curvature / self.stiffest if self.stiffest else 0.0
            if not (curvature + shift) * norm > 0:
                yield p, 0.0, relative
                return
            alpha = squares / ((curvature + shift) * norm)
            product += np.multiply(p, shift, out=self.terrain.scratch)
            product *= alpha
            r -= product
            del product
            yield p, alpha, relative
            squares, previous = dot(r, r), squares
            if not squares > 0:
                return
            p *= squares / previous
            p += r
