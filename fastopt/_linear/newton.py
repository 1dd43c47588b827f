"""Newton's method for a penalised linear model: damped, inexact and projected.

The problem is convex, so the fall that Newton's step predicts measures what is left (Newton's
decrement), as long as the step hardly changes the rows' margins.
"""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastopt._linear.mean import MeanLoss, Point
from fastopt._linear.penalty import Orthant, Penalty
from fastopt._linear.system import Hessian, System, inner
from fastopt._run.endings import Ending
from fastopt._types import Array

EPS = float(np.finfo(float).eps)
SLIGHT = 1e-10  # a negligible fall, as a share of the level
VANISHED = 1e-12  # the share of the fall so far below which f counts as 0
UNDAMPED = 1e-6  # the most damping under which a verdict is given
SHARED = 0.1  # of the damping goes on the diagonal too, where l1 or bounds cut steps short
SUFFICIENT = 1e-3  # Armijo's constant
TRIALS = 200  # in a line search
SHORT = 0.2  # a step is lengthened if it leaves this share of the slope
FACES = 20  # the most that one step solves on
PATIENCE = 5  # steps without progress
THINNING = 16  # the first step comes from so many times fewer rows,
ROWS_EACH = 40  # if that leaves so many for each variable
FEWEST_ROWS = 2_000


class Loss(Protocol):
    @property
    def price(self) -> float: ...
    def evaluate(self, x: Array) -> Point: ...
    def curvature(self, point: Point, damping: float) -> Hessian: ...


class Control(NamedTuple):
    """All that one step passes to the next."""

    damping: float = 1.0
    direct: bool = False  # whether Hessians have proved worth forming
    idle: int = 0  # steps without progress
    least: float = math.inf  # fall that has been predicted


class Step(NamedTuple):
    """`point` is None if there is nowhere better to go."""

    point: Point | None
    length: float
    control: Control
    verdict: Ending | None = None


class Newton:
    """Every point is rounded to `dtype`. If `silent`, no fall is negligible.

    It minimises `loss`, which is by default the `rows`' own.
    """

    def __init__(
        self,
        rows: MeanLoss,
        penalty: Penalty,
        dtype: np.dtype[Any],
        silent: bool = False,
        loss: Loss | None = None,
    ) -> None:
        self.rows, self.penalty, self.dtype, self.silent = rows, penalty, dtype, silent
        self.loss, self.intercept = loss or rows, rows.model.spec.intercept
        self.precision, self.is_smooth = float(np.finfo(dtype).eps), penalty.is_smooth

    def value(self, point: Point) -> float:
        return point.f + self.penalty.value(point.x)

    def first_step(self, here: Point) -> Step:
        """With many rows, it goes to the minimum on a sample of them, as far as that is known."""
        first, size = self.value(here), here.x.size
        if self.rows.rows >= THINNING * max(ROWS_EACH * size, FEWEST_ROWS):
            sample = Newton(self.rows.thinned(THINNING), self.penalty, self.dtype)
            point = sample.loss.evaluate(here.x)
            start, step = sample.value(point), sample.first_step(point)
            while step.point and not step.verdict:
                point = step.point
                if step.control.least < size / sample.rows.rows * (start - sample.value(point)):
                    break
                step = sample.step(point, start, step.control)
            if self.value(point := self.loss.evaluate(point.x)) < first:
                return Step(point, 1, Control(step.control.damping, step.control.direct))
        return self.step(here, first, Control())

    def step(self, here: Point, first: float, control: Control) -> Step:
        """`first` is the value at which the run began."""
        x, f, damping = here.x, self.value(here), control.damping
        slope, orthant, free = self.slope(here)
        system = self._system(here, slope, control)
        fallen = max(first - f, 0)
        level = max(min(abs(f), max(fallen, 1e-4 * abs(f))), VANISHED * min(fallen, 1))
        # The rounding of x leaves this much of f, for each unit of its precision squared.
        grain = float(np.einsum("ij,ij,ij->", system.diagonal, x, x))
        if not math.isfinite(grain):
            return Step(None, 0, control, Ending.STALLED)
        blur = 100 * EPS * abs(f) + EPS * math.sqrt(abs(f) * grain)
        floor = self.precision**2 * grain + (blur if self.dtype != float else 0)
        tolerance = 0 if self.silent else SLIGHT * level + floor

        way, missed = system.solve(slope, free, level, tolerance)
        fall = -inner(slope, way) / 2
        target = x + way
        if orthant and free is not None:
            target = _project(system, x, slope, way, orthant, free, level, tolerance)
        negligible = not self.silent and fall + missed <= 2 * tolerance
        point, length = self._search(here, target, slope, orthant, blur, not negligible)

        gain = f - self.value(point) if point else 0
        progress = not negligible and (gain > blur + tolerance / 100 or fall < control.least / 4)
        if negligible or length >= 1:
            damping = min(damping / 10, max(fall / level, 0) if level else 0)
        else:
            damping = min(max(damping, UNDAMPED) / max(length, 0.01), 1)
        idle = 0 if progress else control.idle + 1
        after = Control(damping, system.direct, idle, min(fall, control.least))
        step = Step(point, length, after)
        damps = self.rows.is_damped or not self.is_smooth
        if negligible and not (damps and control.damping > UNDAMPED):
            if self._runs_away(here, point or here, free):
                return step._replace(verdict=Ending.RUNAWAY if idle > 2 else None)
            coarse = floor > math.sqrt(self.precision) * abs(f) and floor > self.precision * inner(
                x, system.product(x)
            )
            return step._replace(verdict=Ending.STALLED if coarse else Ending.CONVERGED)
        return step._replace(verdict=Ending.STALLED if idle > PATIENCE else None)

    def slope(self, here: Point) -> tuple[Array, Orthant | None, Array | None]:
        """The slope of the penalised objective; and unless it is smooth, the room to move."""
        x, slope = here.x, here.g + self.penalty.ridge * here.x
        if self.is_smooth:
            return slope, None, None
        lower, upper, tilt = orthant = self.penalty.orthant(x, slope)
        slope += tilt
        held = (lower == upper) | ((x <= lower) & (slope >= 0)) | ((x >= upper) & (slope <= 0))
        return slope, orthant, ~held

    def _system(self, here: Point, slope: Array, control: Control) -> System:
        def idle() -> Array:
            """Only l1 pulls on such a variable, and this takes it just past 0."""
            pull = abs(slope) / abs(2 * here.x) / 2
            return np.where((pull > 0) & (pull < np.inf), pull, 1)

        hessian = self.loss.curvature(here, control.damping)
        shared = 0 if self.is_smooth else SHARED * control.damping
        ridge, price = self.penalty.ridge, self.loss.price
        return System(hessian, ridge, shared, price, control.direct, idle, self.intercept)

    def _search(
        self,
        here: Point,
        target: Array,
        slope: Array,
        orthant: Orthant | None,
        blur: float,
        bold: bool,
    ) -> tuple[Point | None, float]:
        """Armijo's backtracking. Where rounding hides the change in f, the slopes tell it."""
        way, f, length = target - here.x, self.value(here), 1.0
        if way.shape[1] > 1 and not self.penalty.box:  # softmax ignores what all classes share
            loose = ~self.penalty.confined[:, 0]
            way[loose] -= way[loose].mean(axis=1, keepdims=True)
            target[loose] = here.x[loose] + way[loose]

        def place(length: float) -> Array:
            x = target if length == 1 else here.x + length * way
            x = x.clip(orthant.lower, orthant.upper) if orthant else x
            return x.astype(self.dtype, copy=False).astype(float, copy=False)

        for _ in range(TRIALS):
            move = (x := place(length)) - here.x
            if not (before := inner(slope, move)) < 0:
                break
            point = self.loss.evaluate(x)
            bend = inner(point.g, move) - inner(here.g, move) + inner(self.penalty.ridge * move, move)
            change = self.value(point) - f
            if abs(change) <= blur:
                change = before + bend / 2
            if change <= SUFFICIENT * before and math.isfinite(bend):
                left = 1 + bend / before
                if bold and length == 1 and left > SHORT and -change > blur:
                    further = self.loss.evaluate(place(longer := 1 + 3 * min(left, 1)))
                    if self.value(further) < f + change:
                        return further, longer
                return point, length
            least = before / (2 * (before - change)) if change > before else 0  # of a parabola
            length *= min(max(least, 0.05), 0.5)
        return None, 0

    def _runs_away(self, here: Point, there: Point, free: Array | None) -> bool:
        """On a tail the fall fades, but Newton's steps in the margins do not."""
        if not self.rows.has_tail:
            return False
        confined = np.broadcast_to(self.penalty.confined, here.x.shape)
        if confined[: len(confined) - self.intercept].all():
            loose = ~confined[-1] & (True if free is None else free[-1])
            return loose.any() and (abs(here.g[-1]) >= self.rows.bend(here) / 2)[loose].any()
        return here.f == 0 or self.rows.has_moved(here, there)


def _project(
    system: System,
    x: Array,
    slope: Array,
    way: Array,
    orthant: Orthant,
    free: Array,
    level: float,
    tolerance: float,
) -> Array:
    """Lower the quadratic model inside the orthant, on ever smaller faces (Lin and Moré, 1999)."""
    for _ in range(FACES):
        wall = np.where(way < 0, orthant.lower, orthant.upper)
        room = np.where(way == 0, np.inf, (wall - x) / way)
        if not (nearest := room.min()) < 1:
            return x + way
        for length in [*(t for t in (1, 1 / 4, 1 / 16) if t > nearest), nearest]:
            target = np.where(room <= length, wall, x + length * way)
            bent = system.product(target - x) if length else 0 * x
            if inner((1 - SUFFICIENT) * slope + bent / 2, target - x) < 0:
                break
        x, slope, free = target, slope + bent, free & (room > length)
        way = system.solve(slope, free, level, tolerance)[0]
    return x
