"""Spall's simultaneous perturbation: a gradient from two values, for any number of variables."""

from typing import Any

import numpy as np

from fastopt._input.box import Box, room, straddle, widths
from fastopt._objective.objective import Function
from fastopt._objective.values import Values
from fastopt._types import Array

NEAR_BOUND = 0.25  # the share of its step that a variable keeps at a bound


def signs(size: int, *seed: int) -> Array:
    """A random direction whose entries are ±1."""
    return 2.0 * np.random.default_rng(seed).integers(2, size=size, dtype=np.int8) - 1


class Simultaneous(Values):
    """The direction depends only on the `seed` and on `njev`, so a resumed run repeats it.

    The value is the mean of the two, less the `lift` that curvature gives it. Any `relative` step
    is the user's.
    """

    simultaneous = True

    def __init__(
        self, function: Function, box: Box | None, seed: int, relative: Array | None
    ) -> None:
        super().__init__(function, box, relative is None)
        self.seed, self.relative, self.lift = seed, relative, 0.0
        self.cost, self.noisy = 2, not self.feed.varies

    def adopt(self, steps: Array, lift: float) -> None:
        self.steps, self.lift = steps, lift

    def load(self, saved: dict[str, Any]) -> None:
        super().load({**saved, "noisy": saved["noisy"] or self.noisy})

    def compute(self, x: Array, batch: Any) -> tuple[float, Array]:
        shift = self._steps(x) * signs(x.size, self.seed, 0, self.njev)
        behind, _, ahead = straddle(self.box, x, shift)
        low, high = self.value(behind, batch), self.value(ahead, batch)
        span = ahead - behind
        self.njev += 1
        g = np.divide(high - low, span, out=np.zeros_like(x), where=span != 0)
        return (low + high) / 2 - self.lift, g

    def _steps(self, x: Array) -> Array:
        precision, steps = self.layout.precision, self.steps
        if steps is None:
            share = precision ** (1 / 3) if self.relative is None else self.relative
            steps = share * np.maximum(abs(x), 1)
        steps = np.maximum(steps, 4 * precision * abs(x))
        if self.box:  # a long step would move the pair's middle far from x
            fitting = room(self.box, x).clip(NEAR_BOUND * steps, steps)
            steps = np.minimum(fitting, widths(self.box, x.size) / 2)
        return steps
