"""Is `jac` the gradient of `fun`? Central differences of the one are set against the other."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastopt._input.box import Box, project
from fastopt._probes.protocol import Probing
from fastopt._types import Array
from fastopt._vectors import dot

LONGER = 3


class Changes(NamedTuple):
    """Of f over a step: as `measured`, and as `given` by the mean of the slopes at its ends.

    Those slopes differ from their mean by the `bend`. If they are right, the two changes differ by
    no more, even across a kink.
    """

    measured: float
    given: float
    bend: float

    def excess(self, noise: float) -> float:
        """How much of their difference neither the bend nor `noise` in f explains."""
        excess = abs(self.measured - self.given) - self.bend - noise
        return excess if math.isfinite(excess) else -math.inf

    @property
    def ratio(self) -> float:
        return float(np.divide(self.measured, self.given))


def compare(x: Array, step: Array, box: Box | None) -> Probing[Changes]:
    """Over `step` to each side of x, as far as the bounds allow."""
    behind, ahead = (project(box, (x + side * step).astype(x.dtype)) for side in (-1, 1))
    half = (ahead - behind) / 2
    low, g = yield behind
    first = dot(g, half)
    del g
    high, g = yield ahead
    last = dot(g, half)
    return Changes((high - low) / 2, (first + last) / 2, abs(last - first) / 2)


def persists(x: Array, step: Array, box: Box | None, changes: Changes) -> Probing[bool]:
    """Whether a disagreement grows with the step, as a wrong slope's does and noise does not."""
    far = yield from compare(x, LONGER * step, box)
    growth = np.divide(far.measured - far.given, changes.measured - changes.given)
    return bool(LONGER / 2 < growth < 2 * LONGER)


def locate(
    x: Array, step: Array, box: Box | None, badness: Callable[[Changes], float], halvings: int = 64
) -> Probing[tuple[Array, Changes]]:
    """Bisect the entries of a step, into the half with more `badness`. Returns what is left."""
    entries, changes = np.flatnonzero(step), None
    for _ in range(halvings):
        if entries.size < 2:
            break
        halves = []
        for half in np.array_split(entries, 2):
            halves.append((half, (yield from compare(x, only(half, step), box))))
        entries, changes = max(halves, key=lambda half: badness(half[1]))
    return entries, changes or (yield from compare(x, step, box))


def only(entries: Array, step: Array) -> Array:
    """The step with its other entries at 0."""
    part = np.zeros_like(step)
    part[entries] = step[entries]
    return part
