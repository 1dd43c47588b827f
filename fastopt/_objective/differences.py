"""A gradient from values of `fun`: on one batch, inside the bounds, in the units of x."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from fastopt._input.arrays import as_loss, as_scalar
from fastopt._input.box import Box
from fastopt._input.differencing import GivenStep
from fastopt._input.options import Options
from fastopt._objective.objective import Function
from fastopt._objective.rounding import precision_of
from fastopt._objective.spsa import Simultaneous
from fastopt._objective.stencil import differentiate
from fastopt._objective.values import Values
from fastopt._types import Array
from fastopt._vectors import magnitudes, peak

MANY = 10_000  # variables, above which differences that were not asked for get a warning


class Differences(Values):
    """Forward differences, unless `central`.

    A step is a share of its variable's `size` at the start, or of its value. Where a solver gives
    `scales` to follow, it is a share of those, and is cut if it proves too long. A `given` step
    comes before either, as do the `steps` that were measured for a noisy `fun`.
    """

    def __init__(
        self,
        function: Function,
        scheme: str | None,
        box: Box | None,
        x0: Array,
        forgiving: bool,
        given: GivenStep | None,
    ) -> None:
        super().__init__(function, box, not given and scheme != "cs")
        if scheme == "cs" and self.layout.is_complex:
            raise ValueError("the complex step ('cs') needs real parameters; use '3-point'")
        self.forgiving, self.given = forgiving, given
        self.complex_step = scheme == "cs"
        self.moving = x0.size if self.complex_step else _free(x0, box)
        self.noise = self.layout.precision  # in f, relative to it
        self.size = magnitudes(x0, peak(x0), self.noise)
        self.scales: Array | None = None
        self.sharp = scheme == "3-point"  # whether they are central for good
        self._set_central(self.sharp)

    @property
    def accuracy(self) -> float:
        return math.pow(self.layout.precision, 1 if self.complex_step else 2 / 3)

    @property
    def is_rough(self) -> bool:
        return not (self.central or self.complex_step)

    @contextmanager
    def accurately(self, scales: Array | None) -> Iterator[None]:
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

    def adopt(self, steps: Array, lift: float) -> None:
        super().adopt(steps, lift)
        self.sharpen()

    def follow(self, scales: Array | None) -> None:
        self.scales = scales

    def save(self) -> dict[str, Any]:
        return {**super().save(), "size": self.size, "central": self.sharp, "noise": self.noise}

    def load(self, saved: dict[str, Any]) -> None:
        super().load(saved)
        if "size" in saved:  # else the run had a jac until now
            self.size, self.sharp, self.noise = saved["size"], saved["central"], saved["noise"]
            self._set_central(self.sharp)

    def _set_central(self, central: bool) -> None:
        self.central = central and not self.complex_step
        self.cost = 1 + self.moving * (2 if self.central else 1)

    def compute(self, x: Array, batch: Any) -> tuple[float, Array]:
        f = self.value(x, batch)
        if not math.isfinite(f):
            return f, np.full_like(x, np.nan)
        if self.complex_step:
            prepare = partial(self.prepare, x + 0j) if self.workers else None
            g = complex_step(lambda z: as_scalar(self._call(z)), x, self.layout.precision, prepare)
        elif self.given:
            g = self._at_given_steps(x, f, self.given)
        elif self.steps is not None:
            g = self._at_steps(x, f, self.steps)
        else:
            unguided = self.size, None, self.noise
            scale, level, noise = unguided if self.scales is None else (self.scales, math.inf, 0.0)
            at, precision = partial(self._at, x), self.layout.precision
            g = differentiate(
                at,
                x,
                f,
                self.box,
                scale,
                self.central,
                precision,
                level,
                noise,
                partial(self.prepare, x) if self.workers else None,
            )
        self.njev += 1
        return f, g

    def _at_given_steps(self, x: Array, f: float, given: GivenStep) -> Array:
        """As in SciPy, a relative step leads away from 0. One that rounding loses is replaced."""
        steps = given.size * (abs(x) if given.relative else np.ones_like(x))
        usual = self._share(self.layout.precision) * np.maximum(abs(x), 1)
        steps = np.where((x + steps).astype(x.dtype) == x, usual, steps)
        return self._at_steps(x, f, steps, (x < 0) & given.relative)

    def _at_steps(self, x: Array, f: float, steps: Array, backwards: Any = False) -> Array:
        """The stencil only steps forwards, so the variables that go `backwards` are mirrored."""
        precision, sign = self.layout.precision, np.where(backwards, -1, np.ones_like(x))
        scale, box = steps / self._share(precision_of(f, precision)), self.box
        box = box and Box(*np.sort([sign * box.lower, sign * box.upper], axis=0))

        def at(i: int, coordinate: float, may_fail: bool) -> float:
            return self._at(x, i, sign[i] * coordinate, may_fail)

        def prepare(probes: list[tuple[int, float]]) -> None:
            self.prepare(x, [(i, sign[i] * coordinate) for i, coordinate in probes])

        g: Array = differentiate(
            at,
            sign * x,
            f,
            box,
            scale,
            self.central,
            precision,
            math.inf,
            0,
            prepare if self.workers else None,
        )
        g *= sign
        return g

    def _share(self, precision: float) -> float:
        """The usual step, as a share of a variable's scale."""
        return math.cbrt(precision) if self.central else math.sqrt(precision)

    def _at(self, x: Array, i: int, coordinate: float, may_fail: bool) -> float:
        """The value with x[i] moved. In an exact run with no `lr`, an error may count as NaN."""
        here, x[i] = x[i], coordinate
        try:
            return as_loss(self._call(x))
        except (ValueError, ArithmeticError):
            if not (may_fail and self.forgiving):
                raise
            self.errors += 1
            return math.nan
        finally:
            x[i] = here


def _free(x: Array, box: Box | None) -> int:
    """The variables that equal bounds do not hold still."""
    return int(np.count_nonzero(box.lower < box.upper)) if box else x.size


def from_values(
    function: Function,
    scheme: str | None,
    options: Options,
    seed: int,
    box: Box | None,
    x0: Array,
    forgiving: bool,
) -> Values:
    """The objective of a `fun` that has no gradient."""
    given: GivenStep | None = options.get("finite_diff_rel_step")
    if given and given.size.size not in (1, x0.size):
        raise ValueError(f"{given.name} has {given.size.size} entries, but x0 has {x0.size}")
    if scheme == "spsa":
        return Simultaneous(function, box, seed, given.size if given else None)
    if not scheme and (free := _free(x0, box)) > MANY:
        warnings.warn(
            f"with no jac, each gradient takes {free + 1:,} calls of fun. Give jac; or let "
            "jac='jax', 'torch' or 'autograd' derive it; or use jac='spsa', which takes two calls "
            "a step. jac='2-point' goes on without this warning",
            RuntimeWarning,
            stacklevel=4,
        )
    return Differences(function, scheme, box, x0, forgiving, given)


def complex_step(
    fun: Callable[[Array], Any], x: Array, precision: float, prepare: Any = None
) -> Array:
    """Each value's gradient along the last axis of `x` (Squire and Trapp, 1998).

    Any tiny step will do.
    """
    steps, slopes = precision * np.maximum(abs(x), precision), []
    if prepare:
        prepare(list(enumerate(x + steps * 1j)))
    for i in range(x.shape[-1]):
        z = x + 0j
        z[..., i] += steps[..., i] * 1j
        value = fun(z)
        if not np.iscomplexobj(value):
            raise TypeError("the complex step ('cs') needs a fun that keeps x's imaginary part")
        slopes.append(value.imag / steps[..., i])
    return np.stack(slopes, axis=-1).astype(x.dtype, copy=False)
