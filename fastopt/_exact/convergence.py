"""The default convergence test: where would Newton's method go from here?

Its iterates are only probes. x passes if they converge, to a point that is close to x and hardly
lower, and if f does not fall along the direction of least curvature there. Every quantity is a
ratio, so the units of x and f, and an offset in f, do not matter.
"""

import math
from typing import NamedTuple

import numpy as np

from fastopt._exact import units
from fastopt._exact.newton import Dense, Krylov, Weakest
from fastopt._exact.steps import DROWNED
from fastopt._exact.terrain import Terrain
from fastopt._run.endings import Ending
from fastopt._types import Array
from fastopt._vectors import dot, extent, first_sizes, peak

DENSE = 20  # up to this many variables, the whole Hessian is differenced
EXACT = 1e-9  # a Newton step this small, relative to each coordinate's size, needs no second one
NEAR = 1e-5  # the distance allowed to a regular minimum
EARLY = 1e-7  # the same, while the run is young and more digits are cheap
FAR = 1e-2  # the distance allowed to a singular minimum, relative to max(|x|, |x0|)
SHARE = 1e-10  # the decrease that may be left, as a share of the decrease made
PATIENCE = 1000  # steps before a singular minimum counts: x⁴ + x² looks like one from afar

# Distances across a plateau, in a coordinate's size: closing in on 0, then far beyond it.
WALK = np.r_[1e-3, 1e-2, 0.25, 0.5, 0.75, 1 - np.logspace(-1, -6, 6), 1, 2, np.logspace(2, 12, 6)]


class Context(NamedTuple):
    """What the test needs to know of the run."""

    f0: float
    reach: float  # max|x0|
    size: Array | None  # with `scale`, from `units.measure`
    scale: Array | None
    nit: int
    stalled: bool  # the run can get no further, so what rounding hides is forgiven
    last: bool  # the run ends here in any case


def test(terrain: Terrain, run: Context) -> Ending | None:
    """CONVERGED, SADDLE or PLATEAU at a stationary point, and None elsewhere."""
    return _Test(terrain, run).verdict()


class _Test:
    model: Dense | Krylov
    size: Array  # what each coordinate's distances are relative to
    fine: Array  # the same, but less forgiving of coordinates near zero

    def __init__(self, terrain: Terrain, run: Context) -> None:
        self.terrain, self.run = terrain, run
        self.top = extent(terrain.x, run.reach)
        self.allowed = SHARE * max(run.f0 - terrain.f, 0)
        self.rounding = DROWNED * terrain.precision * abs(terrain.f)
        self.h = math.sqrt(terrain.accuracy)
        self.patient = run.stalled or run.nit >= PATIENCE
        self.near = max(NEAR, self.h) if run.stalled else NEAR
        if not (self.patient or run.last):
            self.near = min(NEAR, max(EARLY, self.h))
        # No longer Newton step can pass.
        self.limit = FAR * max(self.top, run.reach) if self.patient else self.near * self.top
        self.travelled = 0.0  # by Newton's steps, relative to `size`
        self.drop = 0.0  # the decrease that they predict

    def verdict(self) -> Ending | None:
        if self._plainly_far():
            return None
        self._choose_model()
        end = self._follow_newton()
        if end is None or not self.terrain.is_resolved(self.rounding):
            return None
        return self._look_around(*end)

    def _relative(self, step: Array, size: Array) -> float:
        """A step's largest entry, each relative to its size or to x, whichever is the larger."""
        room = np.abs(self.terrain.x, out=self.terrain.scratch)
        return peak(np.divide(step, np.maximum(room, size, out=room), out=room))

    def _plainly_far(self) -> bool:
        """One gradient dismisses most points: the minimum along -g is too far away."""
        terrain = self.terrain
        steepest = np.multiply(terrain.g, terrain.free(terrain.x, terrain.g), out=terrain.scratch)
        slope, h = peak(steepest), self.h * self.top
        if not slope:
            return False
        steepest /= slope
        bend = terrain.gradient(terrain.near(terrain.x, steepest, -h))
        bend -= terrain.g
        return slope * h > 10 * self.limit * peak(bend)

    def _choose_model(self) -> None:
        terrain, run, x = self.terrain, self.run, self.terrain.x
        if x.size <= DENSE:
            known = first_sizes(x, run.reach, terrain.precision) if run.size is None else run.size
            size, _, root = units.measure(terrain, known, self.top)
            self.size = size
            self.fine = size if run.stalled else 0.01 * size
            # Far from 0, a valley may be much narrower than its coordinate's size.
            width = math.sqrt(max(run.f0 - terrain.f, abs(terrain.f))) / root
            self.model = Dense(terrain, size, np.fmax(0.01 * width, self.h * size))
        else:  # without scales, a long way down could hide from the solver
            scale = units.sketch(terrain, self.top) if run.scale is None else run.scale.copy()
            scale *= self.top / scale.max()
            self.size = self.fine = scale
            self.model = Krylov(terrain, scale, max(30, run.nit // 2), self.limit)

    def _follow_newton(self) -> tuple[Array, Array] | None:
        """The last Newton iterate and its gradient, if they show a stationary point nearby."""
        terrain, stalled = self.terrain, self.run.stalled
        y, g, distance, last_drop = terrain.x, terrain.g, 0.0, 0.0
        for count in range(5):
            step = self.model.step(y, g)
            if step is None or not peak(step) <= self.limit:
                return None
            length, drop = self._relative(step, self.size), abs(dot(g, step)) / 2
            distance += self._relative(step, self.fine)
            self.travelled += length
            self.drop += drop
            unseen = self.travelled <= EXACT and self.drop <= self.allowed + self.rounding
            if unseen or self.travelled <= max(4 * terrain.precision, 1e-14):
                break
            small = self.drop <= self.allowed
            hidden = stalled and self.drop <= self.rounding and self.travelled <= FAR
            close = distance <= self.near and (small or stalled)
            if not (close or hidden or (small and self.patient)):
                return None
            if count:
                # At a regular minimum the predicted drop collapses. At a singular one it falls
                # by a steady factor of 3 to 20. In a curved valley or at a kink it does neither.
                collapsed, steady = drop <= 0.01 * last_drop, drop <= 0.5 * last_drop
                if hidden:
                    break
                if close and (collapsed or length <= min(0.01 * self.model.h, NEAR)):
                    if self._still_shows(y, step, distance):
                        return None
                    break
                if not (small and steady and not collapsed):
                    return None
            if count < 4:
                y, last_drop = terrain.near(y, step).copy(), drop
                del step
                g = terrain.gradient(y)
        return y, g

    def _still_shows(self, y: Array, step: Array, distance: float) -> bool:
        """After a huge descent, what is left may still show in f's leading digits.

        Then the run goes on, unless the minimum is 0. This can only delay a success.
        """
        f = abs(self.terrain.f)
        if self.drop <= 1e-4 * f:
            return False
        if self.run.stalled:  # rounding would blur a look ahead
            return distance > NEAR and self.drop < 0.3 * f
        return abs(self.terrain.value(self.terrain.near(y, step))) > 1e-6 * f

    def _look_around(self, y: Array, g: Array) -> Ending:
        """Is the stationary point a minimum? Look both ways along the least curvature."""
        terrain, f, h = self.terrain, self.terrain.f, self.model.h
        weakest = self.model.weakest(y, g)
        if weakest is None:
            return Ending.CONVERGED
        lengths = [max(1e-4, self.h, 10 * self.travelled)]
        if weakest.curvature <= h:  # flat or negative: look further, up to the size of the start
            far = max(self.top, self.run.reach) / self.top
            lengths += [1e-2, 0.5] + [length * far for length in (1e-2, 0.5) if far > 10]
        rounding = self.rounding if f < self.run.f0 else self.rounding / 6  # doubt a start more
        floor = f - 10 * self.drop - rounding - self.allowed * (weakest.curvature > -h)
        unit, level = 1 / self._relative(weakest.direction, self.size), True
        for length in lengths:
            for sign in (1, -1):
                value = terrain.value(terrain.near(y, weakest.direction, sign * length * unit))
                if value < floor:
                    return Ending.SADDLE
                level &= value == f
        # Constant all around is a plateau, unless a loss has just come down to exactly 0.
        flat = weakest.blank and level and not f == 0 < self.run.f0
        falls = any(self._falls_beyond(y, way, floor) for way in self._dead_ways(weakest))
        return Ending.PLATEAU if flat or falls else Ending.CONVERGED

    def _dead_ways(self, weakest: Weakest) -> list[Array]:
        """Both ways along each coordinate that f ignores here, and along all of them at once."""
        ways = [np.where(np.arange(self.size.size) == i, self.size, 0) for i in weakest.dead]
        if len(ways) > 1:
            ways.append(np.sum(ways, axis=0))
        return [sign * way for way in ways for sign in (1, -1)]

    def _falls_beyond(self, y: Array, way: Array, floor: float) -> bool:
        """Whether the first change in f, on a walk out across a plateau, is a fall."""
        for length in WALK:
            value = self.terrain.value(self.terrain.near(y, way, length))
            if not floor <= value <= 2 * self.terrain.f - floor:
                return value < floor
        return False
