"""Newton's method for a penalised linear model: damped, inexact and projected.

The problem is convex, so the fall that Newton's step predicts measures what is left (Newton's
decrement), as long as the step hardly changes the rows' margins.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastopt._input.tolerances import TOL
from fastopt._linear.dual import Dual
from fastopt._linear.face import SUFFICIENT, Face
from fastopt._linear.mean import MeanLoss, Point
from fastopt._linear.penalty import Penalty
from fastopt._linear.system import CHEAP, LARGEST, Goal, Hessian, Restricted, System, inner
from fastopt._run.endings import Ending
from fastopt._types import Array

EPS = float(np.finfo(float).eps)
VANISHED = 1e-12  # the share of the fall so far below which f counts as 0
UNDAMPED = 1e-6  # the most damping under which a verdict is given
SHARED = 0.1  # of the damping goes on the diagonal too, where l1 or bounds cut steps short
TRIALS = 200  # in a line search
SHORT = 0.2  # a step is lengthened if it leaves this share of the slope
STEEP = 0.9  # and so is one that was cut back, if it leaves this much
PATIENCE = 5  # steps without progress
THINNING = 4, 16  # the first step comes from so many times fewer rows,
ROWS_EACH = 40  # if that leaves so many for each variable
FEWEST_ROWS = 2_000


class Control(NamedTuple):
    """All that one step passes to the next."""

    damping: float = 1.0
    direct: bool = False  # whether Hessians have proved worth forming
    idle: int = 0  # steps without progress
    least: float = math.inf  # fall that has been predicted
    calm: bool = False  # whether the last one was negligible


class Plan(NamedTuple):
    """Where the quadratic model leads, and the `fall` that it predicts."""

    target: Array
    fall: float
    blur: float  # the change in f that rounding may explain
    negligible: bool
    coarse: bool  # whether it is so only since x cannot be stored accurately enough
    direct: bool


class Step(NamedTuple):
    """`point` is None if there is nowhere better to go."""

    point: Point | None
    length: float
    control: Control
    verdict: Ending | None = None


class Newton:
    """Every point is rounded to `dtype`. A fall of `tol` levels is negligible; with 0, none is."""

    def __init__(
        self,
        rows: MeanLoss,
        penalty: Penalty,
        dtype: np.dtype[Any],
        tol: float = TOL,
    ) -> None:
        self.rows, self.penalty, self.dtype, self.tol = rows, penalty, dtype, tol
        self.intercept = rows.model.spec.intercept
        self.precision = float(np.finfo(dtype).eps)
        self.dual = Dual.of(rows, penalty)

    def value(self, point: Point) -> float:
        return point.f + self.penalty.value(point.x)

    def first_step(self, here: Point) -> Step:
        """With many rows, it goes to the minimum on a sample of them, as far as that is known.

        From a start that is worse than 0 it goes there, since exp comes down one unit a step.
        """
        first, size = self.value(here), here.x.size
        origin = np.clip(0 * here.x, *self.penalty.box) if self.penalty.box else 0 * here.x
        if (origin != here.x).any() and self.value(point := self.rows.evaluate(origin)) < first:
            return Step(point, 1, Control())
        thinning = min(int(self.rows.rows / max(ROWS_EACH * size, FEWEST_ROWS)), THINNING[1])
        if thinning >= THINNING[0] and not self.rows.is_one_step:
            sample = Newton(self.rows.thinned(thinning), self.penalty, self.dtype)
            point = sample.rows.evaluate(here.x)
            start, step = sample.value(point), sample.first_step(point)
            while step.point and not step.verdict:
                point = step.point
                if step.control.least < size / sample.rows.rows * (start - sample.value(point)):
                    break
                step = sample.step(point, start, step.control)
            if self.value(point := self.rows.evaluate(point.x)) < first:
                return Step(point, 1, Control(step.control.damping, step.control.direct))
        return self.step(here, first, Control(UNDAMPED if self.rows.is_one_step else 1))

    def step(self, here: Point, first: float, control: Control) -> Step:
        """`first` is the value at which the run began."""
        f, damping = self.value(here), control.damping
        fallen = max(first - f, 0)
        level = max(min(abs(f), max(fallen, 1e-4 * abs(f))), VANISHED * min(fallen, 1))
        slope, face = self.penalty.slope(here.x, here.g)
        working = face.narrowed(here.x, slope) if face and not control.idle else face
        plan = self._plan(here, slope, working, level, control)
        calm = plan.negligible and working is face
        point, length = self._search(here, plan.target, slope, face, plan.blur, not plan.negligible)

        gain = f - self.value(point) if point else 0
        progress = gain > plan.blur or plan.fall < control.least / 4
        idle = 0 if progress and not plan.negligible else control.idle + 1
        if plan.negligible or length >= 1:
            damping = min(damping / 10, max(plan.fall / level, 0) if level else 0)
        else:
            damping = min(max(damping, UNDAMPED) / max(length, 0.01), 1)
        after = Control(damping, plan.direct, idle, min(plan.fall, control.least), calm)
        # Even a negligible step may turn the slope of a variable that is held.
        settled = calm and (control.calm or not face)
        verdict = Ending.STALLED if idle > PATIENCE else None
        if settled and (control.damping <= UNDAMPED or not (self.rows.is_damped or face)):
            verdict = Ending.STALLED if plan.coarse else Ending.CONVERGED
            if self._runs_away(here, point or here, face):
                verdict = Ending.RUNAWAY if idle > 2 else None
        return Step(point, length, after, verdict)

    def _plan(
        self, here: Point, slope: Array, face: Face | None, level: float, control: Control
    ) -> Plan:
        """Minimise the quadratic model, over only the features that have a free variable."""
        x, ridge, size = here.x, self.penalty.ridge, abs(self.value(here))
        hessian: Hessian
        hessian = whole = self.rows.curvature(here, control.damping)
        if face:
            kept = np.asarray(face.free.any(axis=1))
            kept[-1] |= self.intercept or not kept.any()
            x, slope, ridge, hessian = x[kept], slope[kept], ridge[kept], Restricted(hessian, kept)
            face = Face(*(part[kept] for part in face))

        def idle() -> Array:
            """Only l1 pulls on such a variable, and this takes it just past 0."""
            pull = abs(slope / x) / 2
            return np.where((pull > 0) & (pull < np.inf), pull, 1)

        shared, price = SHARED * control.damping if face else 0, self.rows.price(len(x))
        direct = (control.direct or price <= CHEAP or self.rows.is_one_step) and x.size <= LARGEST
        system = (self.dual and self.dual.system(whole, ridge)) or System(
            hessian, ridge, shared, price, direct, idle, self.intercept, self.rows.rows
        )
        # The rounding of x leaves this much of f, for each unit of its precision squared.
        grain = inner(system.diagonal * x, x)
        blur = 100 * EPS * size + EPS * math.sqrt(size * grain)
        floor = self.precision**2 * grain + (blur if self.dtype != float else 0)
        goal = Goal(level, self.tol and max(self.tol, EPS) * level + floor)

        way, missed = system.solve(slope, face.free if face else None, goal)
        fall = -inner(slope, way) / 2
        negligible = self.tol > 0 and fall + missed <= 2 * goal.tolerance < math.inf
        coarse = negligible and floor > math.sqrt(self.precision) * size
        coarse = coarse and floor > self.precision * inner(x, system.product(x))
        target = here.x.copy() if face else np.add(x, way, out=way)
        if face:
            target[kept] = face.descend(system, x, slope, way, goal)
        return Plan(target, fall, blur, negligible, coarse, system.direct)

    def _search(
        self,
        here: Point,
        target: Array,
        slope: Array,
        face: Face | None,
        blur: float,
        bold: bool,
    ) -> tuple[Point | None, float]:
        """To Wolfe's conditions. Where rounding hides the change in f, the slopes tell it."""
        way, f, length = target - here.x, self.value(here), 1.0
        if way.shape[1] > 1 and not self.penalty.box:  # softmax ignores what all classes share
            loose = ~self.penalty.confined[:, 0]
            way[loose] -= way[loose].mean(axis=1, keepdims=True)
            target[loose] = here.x[loose] + way[loose]

        def place(length: float) -> Array:
            x = target if length == 1 else here.x + length * way
            x = x.clip(face.lower, face.upper) if face else x
            return x.astype(self.dtype, copy=False).astype(float, copy=False)

        found: tuple[Point | None, float] = None, 0
        too_long = math.inf
        for _ in range(TRIALS):
            move = (x := place(length)) - here.x
            if not (before := inner(slope, move)) < 0:
                break
            point = self.rows.evaluate(x)
            bend = inner(point.g, move) - inner(here.g, move) + self.penalty.bend(move)
            change = self.value(point) - f
            if abs(change) <= blur:
                change = before + bend / 2
            left = 1 + bend / before  # the share of the slope
            if not (change <= SUFFICIENT * before and math.isfinite(bend)):
                too_long = length
                least = before / (2 * (before - change)) if change > before else 0  # of a parabola
                length *= min(max(least, 0.05), 0.5)
            elif bold and length == 1 and left > SHORT and -change > blur:
                return self._lengthen(point, place, left)
            else:
                found = point, length
                if length == 1 or left <= STEEP or not bold:
                    break
            if found[0]:
                if too_long < 1.001 * found[1]:
                    break
                length = math.sqrt(found[1] * too_long)
        return found

    def _lengthen(
        self, point: Point, place: Callable[[float], Array], left: float
    ) -> tuple[Point, float]:
        """Once, or for as long as f falls if the whole step has `left` nearly all of the slope."""
        length, factor = 1.0, 1 + 3 * min(left, 1)
        while self.value(further := self.rows.evaluate(place(length * factor))) < self.value(point):
            point, length = further, length * factor
            if left <= STEEP:
                break
        return point, length

    def _runs_away(self, here: Point, there: Point, face: Face | None) -> bool:
        """On a tail the fall fades, but Newton's steps in the margins do not."""
        if not self.rows.has_tail:
            return False
        confined = np.broadcast_to(self.penalty.confined, here.x.shape)
        if confined[: len(confined) - self.intercept].all():
            loose = ~confined[-1] & (face.free[-1] if face else True)
            return bool(loose.any() and any((abs(here.g[-1]) >= self.rows.bend(here) / 2)[loose]))
        return here.f == 0 or self.rows.has_moved(here, there)
