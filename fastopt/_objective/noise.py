"""Tells noise in `fun` from rounding."""

import math

from fastopt._types import Array
from fastopt._vectors import peak


def agrees(first: float | Array, second: float | Array, precision: float) -> bool:
    """Whether two evaluations at one point differ by no more than a reordered sum might."""
    rounding = min(1e4 * precision, 0.1 * math.sqrt(precision))
    return not peak(first - second) > rounding * peak(first)
