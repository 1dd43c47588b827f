"""The feasible set: bounds, and how much room they leave for a probe. None stands for no bounds."""

import math
from typing import NamedTuple

import numpy as np

from fastopt._types import Array


class Box(NamedTuple):
    """Lower and upper bounds, each laid out like the parameters."""

    lower: Array
    upper: Array


def project(box: Box | None, x: Array) -> Array:
    """The nearest feasible point."""
    return x.clip(*box) if box else x


def widths(box: Box | None, size: int) -> Array:
    """The length of each variable's interval."""
    return box.upper.astype(float) - box.lower if box else np.full(size, math.inf)


def room(box: Box | None, x: Array) -> Array:
    """How far each variable can move both ways."""
    return np.minimum(x - box.lower, box.upper - x) if box else np.full(x.shape, math.inf)


def farthest(box: Box | None, x: Array, way: Array) -> float:
    """The largest multiple of `way` that keeps x feasible."""
    if not box:
        return math.inf
    gaps = np.where(way > 0, box.upper, box.lower) - x
    return float((gaps[way != 0] / way[way != 0]).min(initial=math.inf))


def inward(box: Box | None, x: Array, shift: Array) -> Array:
    """A shift that fits. An entry that does not fit both ways turns to the side with more room."""
    if not box:
        return shift
    below, above = x - box.lower, box.upper - x
    roomier = np.where(above > below, abs(shift), -abs(shift))
    return np.where(abs(shift) > room(box, x), roomier, shift).clip(-below, above)


def straddle(box: Box | None, x: Array, shift: Array) -> tuple[Array, Array, Array]:
    """`x - shift`, `x` and `x + shift`, all moved as little as it takes to be feasible."""
    middle = x.clip(box.lower + abs(shift), box.upper - abs(shift)) if box else x
    points = ((middle + side * shift).astype(x.dtype) for side in (-1, 0, 1))
    behind, here, ahead = (project(box, point) for point in points)
    return behind, here, ahead
