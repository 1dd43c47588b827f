"""A gradient from values of `fun`: on one batch, inside the bounds, in the units of x."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from fastopt._input.arrays import as_loss, as_scalar
from fastopt._input.layout import Box
from fastopt._objective.noise import precision_of
from fastopt._objective.objective import BudgetSpent, Function, Objective
from fastopt._types import Array
from fastopt._vectors import first_sizes, own_sizes, peak

BENT = 1e-3  # a second difference above this share of f's level has stepped over its shape


class Scales(NamedTuple):
    """What a solver knows of `fun` near a point."""

    scale: Array  # each variable's own unit
    level: float  # what changes in f are compared with
    precision: float  # the relative rounding of f

    @classmethod
    def guess(cls, x: Array, reach: float, precision: float) -> "Scales":
        return cls(own_sizes(x, reach), math.inf, precision)


class Differences(Objective):
    """Forward differences, unless `central`.

    A step is a share of its variable's `size` at the start, or of its value. Where a solver gives
    `scales` to follow, it is a share of those, and is cut if it proves too long.
    """

    def __init__(
        self, function: Function, scheme: str | None, box: Box | None, x0: Array, forgiving: bool
    ) -> None:
        super().__init__(function.layout, function.feed)
        if scheme == "cs" and self.layout.is_complex:
            raise ValueError("the complex step ('cs') needs real parameters; use '3-point'")
        self.function, self.box, self.differenced = function, box, True
        self.forgiving = forgiving
        self.complex_step = scheme == "cs"
        self.noise = self.layout.precision  # in f, relative to it
        self.size = first_sizes(x0, peak(x0), self.noise)
        self.scales: Scales | None = None
        self.sharp = scheme == "3-point"  # whether they are central for good
        self._set_central(self.sharp)

    @property
    def accuracy(self) -> float:
        return math.pow(self.layout.precision, 1 if self.complex_step else 2 / 3)

    @property
    def is_rough(self) -> bool:
        return not (self.central or self.complex_step)

    @contextmanager
    def accurately(self, scales: Any) -> Iterator[None]:
        before = self.scales
        try:
            self._set_central(True)
            self.follow(scales)
            yield
        finally:
            self.scales = before
            self._set_central(self.sharp)

    def sharpen(self) -> None:
        self.sharp = True
        self._set_central(True)

    def allow_for(self, noise: float) -> None:
        super().allow_for(noise)
        self.noise, self.scales = max(self.noise, noise), None
        self.sharpen()

    def follow(self, scales: Any) -> None:
        self.scales = scales and Scales(scales.scale, scales.level, scales.precision)

    def save(self) -> dict[str, Any]:
        return {**super().save(), "size": self.size, "central": self.sharp, "noise": self.noise}

    def load(self, saved: dict[str, Any]) -> None:
        super().load(saved)
        if "size" in saved:  # else the run had a jac until now
            self.size, self.sharp, self.noise = saved["size"], saved["central"], saved["noise"]
            self._set_central(self.sharp)

    def _set_central(self, central: bool) -> None:
        self.central = central and not self.complex_step
        self.cost = 1 + self.layout.size * (2 if self.central else 1)

    def _step(self, i: int, here: float, precision: float) -> float:
        """The usual step for coordinate `i`, whose value is `here`."""
        if self.scales:
            share = math.cbrt(precision) if self.central else math.sqrt(precision)
            return max(share * float(self.scales.scale[i]), 4 * precision * abs(here))
        share = 0.1 * math.cbrt(self.noise) if self.central else math.sqrt(self.noise)
        return share * max(float(self.size[i]), abs(here))

    def value(self, x: Array, batch: Any = None) -> float:
        self.function.choose(batch)
        return as_loss(self._call(x))

    def compute(self, x: Array, batch: Any) -> tuple[float, Array]:
        f = self.value(x, batch)
        if not math.isfinite(f):
            return f, np.full_like(x, np.nan)
        slope = self._imaginary if self.complex_step else self._difference
        g = np.array([slope(x, f, i) for i in range(x.size)], x.dtype)
        self.njev += 1
        return f, g

    def _call(self, x: Array) -> Any:
        if self.nfev >= self.limit:
            raise BudgetSpent
        if self.tick:
            self.tick()
        self.nfev += 1
        return self.function.call(x)

    def _at(self, x: Array, i: int, shift: float) -> tuple[float, float]:
        """The shift of x[i] that the bounds and the precision allow, and the value there."""
        here = x[i]
        x[i] += shift
        if self.box:
            x[i] = min(max(x[i], self.box.lower[i]), self.box.upper[i])
        try:
            return float(x[i]) - float(here), as_loss(self._call(x))
        finally:
            x[i] = here

    def _across(self, x: Array, i: int, shift: float) -> tuple[float, float] | None:
        """The same; but in an exact run with no `lr`, None where `fun` is not defined."""
        try:
            probe = self._at(x, i, shift)
        except (ValueError, ArithmeticError):
            if not (self.scales and self.forgiving):
                raise
            self.errors += 1
            return None
        return probe if math.isfinite(probe[1]) or not self.scales else None

    def _difference(self, x: Array, f: float, i: int) -> float:
        here = float(x[i])
        precision = precision_of(f, self.scales.precision) if self.scales else self.layout.precision
        widest = BENT * max(abs(f), self.scales.level) if self.scales else math.inf
        below = here - float(self.box.lower[i]) if self.box else math.inf
        above = float(self.box.upper[i]) - here if self.box else math.inf
        first = h = self._step(i, here, precision)
        for _ in range(8 if self.scales else 4):
            way = min(h, above) if above >= min(below, h) else -min(h, below)
            probe = self._across(x, i, way) if way else (0.0, f)
            a, fa = probe or self._at(x, i, -way)
            if not a:  # the bounds hold this coordinate, or leave only a side where fun fails
                return 0.0 if probe else math.nan
            slope, change, bend = (fa - f) / a, abs(fa - f), 0.0
            if self.central:  # the parabola through a third point, on the other side if possible
                other = probe and min(below, above) >= h and self._across(x, i, -a)
                b, fb = other or self._at(x, i, a / 2)
                if b not in (0, a):
                    bend = abs((slope - (fb - f) / b) * a)
                    slope = (a * (fb - f) / b - b * slope) / (a - b)
                change = max(change, abs(fb - f))
            if bend > widest and 400 * precision * abs(here) < h <= first:
                h /= 100
                continue
            if change > 100 * precision * abs(f) or not math.isfinite(slope) or h < first:
                break
            # f did not notice. x[i] may be near zero rather than small: try a longer step.
            longest = precision ** (1 / 3) * max(peak(x), 1.0)
            if h >= longest:
                break
            h = min((100 if self.scales else 1e4) * h, longest)
        return slope

    def _imaginary(self, x: Array, f: float, i: int) -> float:
        h = self.layout.precision * max(float(self.size[i]), abs(float(x[i])))
        z = x + 0j
        z[i] += h * 1j
        value = as_scalar(self._call(z))
        if not np.iscomplexobj(value):
            raise TypeError("the complex step ('cs') needs a fun that keeps x's imaginary part")
        return float(value.imag) / h
