"""A gradient from values of `fun`: on one batch, inside the bounds, in the units of x."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastopt._input.arrays import as_loss, as_scalar
from fastopt._input.layout import Box
from fastopt._objective.objective import BudgetSpent, Function, Objective
from fastopt._types import Array
from fastopt._vectors import first_sizes, peak


class Differences(Objective):
    """Forward differences, unless `central`. `size` is each coordinate's own unit."""

    def __init__(self, function: Function, scheme: str | None, box: Box | None, x0: Array) -> None:
        super().__init__(function.layout, function.feed)
        if scheme == "cs" and self.layout.is_complex:
            raise ValueError("the complex step ('cs') needs real parameters; use '3-point'")
        self.function, self.box = function, box
        self.complex_step = scheme == "cs"
        self.noise = self.layout.precision  # in f, relative to it
        self.size = first_sizes(x0, peak(x0), self.noise)
        self.sharp = scheme == "3-point"  # whether they are central for good
        self._set_central(self.sharp)

    @property
    def accuracy(self) -> float:
        return math.pow(self.layout.precision, 1 if self.complex_step else 2 / 3)

    @property
    def is_rough(self) -> bool:
        return not (self.central or self.complex_step)

    @contextmanager
    def accurately(self) -> Iterator[None]:
        self._set_central(True)
        try:
            yield
        finally:
            self._set_central(self.sharp)

    def sharpen(self) -> None:
        self.sharp = True
        self._set_central(True)

    def allow_for(self, noise: float) -> None:
        super().allow_for(noise)
        self.noise = max(self.noise, noise)
        self.sharpen()

    def rescale(self, size: Array) -> None:
        self.size = size

    def blur(self, i: int, here: float) -> float:
        return 0.0 if self.complex_step else self._step(i, here, central=True)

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

    def _step(self, i: int, here: float, central: bool) -> float:
        """The usual step for coordinate `i`, whose value is `here`."""
        share = 0.1 * math.cbrt(self.noise) if central else math.sqrt(self.noise)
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
        self.nfev += 1
        return self.function.call(x)

    def _at(self, x: Array, i: int, shift: float) -> tuple[float, float]:
        """The shift of x[i] that the bounds and the precision allow, and the value there."""
        here = x[i]
        x[i] += shift
        if self.box:
            x[i] = min(max(x[i], self.box.lower[i]), self.box.upper[i])
        shift, f = float(x[i]) - float(here), as_loss(self._call(x))
        x[i] = here
        return shift, f

    def _difference(self, x: Array, f: float, i: int) -> float:
        here, precision = float(x[i]), self.layout.precision
        below = here - float(self.box.lower[i]) if self.box else math.inf
        above = float(self.box.upper[i]) - here if self.box else math.inf
        h = self._step(i, here, self.central)
        for _ in range(4):
            way = min(h, above) if above >= min(below, h) else -min(h, below)
            a, fa = self._at(x, i, way) if way else (0.0, f)
            if not a:  # the bounds hold this coordinate
                return 0.0
            slope, change = (fa - f) / a, abs(fa - f)
            if self.central:  # the parabola through a third point, on the other side if possible
                b, fb = self._at(x, i, -a if min(below, above) >= h else a / 2)
                if b not in (0, a):
                    slope = (a * (fb - f) / b - b * slope) / (a - b)
                change = max(change, abs(fb - f))
            if change > 100 * precision * abs(f) or not math.isfinite(slope):
                break
            # f did not notice. x[i] may be near zero rather than small: try a longer step.
            longest = precision ** (1 / 3) * max(peak(x), 1.0)
            if h >= longest:
                break
            h = min(1e4 * h, longest)
        return slope

    def _imaginary(self, x: Array, f: float, i: int) -> float:
        h = self.layout.precision * max(float(self.size[i]), abs(float(x[i])))
        z = x + 0j
        z[i] += h * 1j
        value = as_scalar(self._call(z))
        if not np.iscomplexobj(value):
            raise TypeError("the complex step ('cs') needs a fun that keeps x's imaginary part")
        return float(value.imag) / h
