"""How rough is f? Moré and Wild's (2011) ECnoise, from a table of differences along a line."""

import math
from collections.abc import Callable
from itertools import islice, pairwise

import numpy as np

from fastopt._input.box import Box, farthest, project
from fastopt._probes.protocol import Probing, value
from fastopt._types import Array

ALIKE = 4  # the factor within which two estimates agree
# Where the values are taken, in spacings. At even ones, a fast ripple may pass for a slow wave.
NODES = np.arange(1, 9) + np.random.default_rng(0).uniform(-0.25, 0.25, 8)
ZOOMS = 8  # by a factor of four each, on what may be a jump


def _difference_operators() -> Array:
    """The divided differences of each order, scaled to leave the variance of white noise at 1."""
    rows, operators = np.eye(NODES.size), []
    for order in range(1, NODES.size):
        rows = np.diff(rows, axis=0) / (NODES[order:] - NODES[:-order])[:, None]
        operators.append(rows / np.linalg.norm(rows, axis=1, keepdims=True))
    return np.vstack(operators)


OPERATORS = _difference_operators()


def table(x: Array, spacing: Array) -> Probing[Array]:
    """The values at the `NODES`."""
    values = np.empty(NODES.size)
    for k, node in enumerate(NODES):
        values[k] = yield from value((x + node * spacing).astype(x.dtype, copy=False))
    return values


def deviation(values: Array) -> float:
    """The standard deviation of the noise in a table, or 0 if it shows none.

    Noise has taken over at the first order whose differences change sign, and agree in size with
    those of the next two orders.
    """
    differences = iter((OPERATORS * (values - values[0])).sum(axis=1).tolist())
    columns = [list(islice(differences, count)) for count in range(NODES.size - 1, 0, -1)]
    sizes = [math.hypot(*column) / math.sqrt(len(column)) for column in columns]
    for order, column in enumerate(columns[:-2]):
        near = sizes[order : order + 3]
        if min(column) < 0 < max(column) and max(near) <= ALIKE * min(near):
            return sizes[order]
    return 0.0


def measure(x: Array, way: Array, first: float, height: float, precision: float) -> Probing[float]:
    """The deviation near x, or 0. Tables widen along `way` until two of them agree.

    What a kink or a sharp bend adds to a table grows with the spacing, and a rounded f looks smooth
    until the spacing exceeds its steps. That begins as `first`, and ends at a hundredth. `height`
    is the size of f, and `precision` that of x.
    """
    spacing, before, top = max(first, 10 * precision), 0.0, height
    while spacing <= 1e-2:
        values = yield from table(x, spacing * way)
        if not np.isfinite(values).all():
            break
        found = deviation(values)
        found *= found > precision * abs(np.diff(values)).max() / spacing  # the points' rounding
        # A sum of squares is as rough as its residuals are large, so as the root of its value.
        old_top, top = top, max(top, abs(values).max())
        least = found * math.sqrt(old_top / top) if found else 0.0
        if least / ALIKE < before < found * ALIKE:
            return float(max(least, before))
        spacing, before = 30 * spacing, found
    return 0.0


def find_jump(
    x: Array, way: Array, rounding: float, precision: float, box: Box | None
) -> Probing[float]:
    """The size of a discontinuity near x that is above `rounding`, or 0 if none is found."""

    def along(t: float) -> Probing[float]:
        return value(project(box, x + t * way))

    for reach in 1e-6, 1e-4, 1e-2, 0.25:
        back = min(reach / 3, farthest(box, x, -way))
        wide = reach / 4**ZOOMS > 25 * precision
        if wide and (jump := (yield from _zoom(along, -back, reach, rounding))):
            return jump
    return 0.0


def _zoom(
    along: Callable[[float], Probing[float]], low: float, high: float, rounding: float
) -> Probing[float]:
    """The same for a function of one number, between two limits.

    Of an interval's quarters, the one with a jump changes unlike the others. A jump keeps its size
    as the interval closes in on it, and any other oddity shrinks.
    """
    ends, odds = [(yield from along(low)), (yield from along(high))], list[float]()
    while len(odds) < ZOOMS:
        marks, values = np.linspace(low, high, 5).tolist(), ends[:1]
        for mark in marks[1:-1]:
            values.append((yield from along(mark)))
        changes = [b - a for a, b in pairwise([*values, ends[1]])]
        usual = sum(sorted(changes)[1:3]) / 2
        odd, k = max((abs(change - usual), k) for k, change in enumerate(changes))
        odds.append(odd)
        if not (max(rounding, odds[0] / 4) < odd and math.isfinite(sum(changes))):
            return 0.0
        (low, high), ends = marks[k : k + 2], [*values, ends[1]][k : k + 2]
    return odds[-1]
