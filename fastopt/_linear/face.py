"""Newton's step where l1 or bounds hold some of the variables."""

from typing import NamedTuple

import numpy as np

from fastopt._linear.system import Goal, System, inner
from fastopt._types import Array

RELEASED = 32  # variables that may always leave a bound, or 0, in one step
FACES = 20  # the most that one step solves on
SUFFICIENT = 1e-3  # Armijo's constant


class Face(NamedTuple):
    """A box around x in which the objective is smooth, and the variables that are `free` in it."""

    lower: Array
    upper: Array
    free: Array

    def narrowed(self, x: Array, slope: Array) -> "Face":
        """A working set: of those at a wall, only the steepest, and no more than are inside."""
        leaving = self.free & ((x <= self.lower) | (x >= self.upper))
        count = int(np.count_nonzero(leaving))
        surplus = count - max(int(np.count_nonzero(self.free)) - count, RELEASED)
        if surplus <= 0:
            return self
        free, places = self.free.copy(), np.flatnonzero(leaving)
        free.flat[places[np.argpartition(abs(slope.flat[places]), surplus)[:surplus]]] = False
        return self._replace(free=free)

    def descend(self, system: System, x: Array, slope: Array, way: Array, goal: Goal) -> Array:
        """Follow Newton's `way` down the quadratic, on ever smaller faces (Lin and Moré, 1999)."""
        free = self.free
        for _ in range(FACES):
            wall = np.where(way < 0, self.lower, self.upper)
            room = np.where(way == 0, np.inf, (wall - x) / way)
            if not (nearest := room.min()) < 1:
                return x + way
            for length in [*(t for t in (1, 1 / 4, 1 / 16) if t > nearest), nearest]:
                target = np.where(room <= length, wall, x + length * way)
                bent = system.product(target - x) if length else 0 * x
                if inner((1 - SUFFICIENT) * slope + bent / 2, target - x) < 0:
                    break
            x, slope, free = target, slope + bent, free & (room > length)
            way = system.solve(slope, free, goal)[0]
        return x
