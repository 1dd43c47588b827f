"""Sequential quadratic programming, with Powell's (1978) damped BFGS and ℓ1 merit function.

A run converges once x is feasible, and the step promises a negligible fall under a model whose
curvature has been measured nearby. Each call of `advance` does one thing, and changes the state
only at its end, so a run resumes to the same bits.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastopt._constrained import curvature, subproblem
from fastopt._constrained.steps import ConstrainedSteps, Point
from fastopt._constrained.subproblem import Plan
from fastopt._input.box import Box
from fastopt._objective.hessian import made_positive
from fastopt._objective.rounding import ROUNDINGS, rounding
from fastopt._types import Array
from fastopt._vectors import peak

REACH = 10  # of a step, in the variables' sizes
SUFFICIENT = 1e-4  # Armijo's constant
TRIALS = 25  # in a line search
DAMPING = 0.2  # Powell's constant
DUE = 1e-6  # a fall, as a share of the level, at which the curvature is measured
NEAR = 1e-3  # a step, in the variables' units, over which that is as good as constant
LEAST_UNIT = 1e-6  # of a variable's size
PATIENCE = 10  # steps without progress, beyond one for each variable
RESTARTS = 20  # with a new model
LIFE = 100  # steps of a model, beyond two for each variable
ABSURD = 1e8  # times what f could fall by
NUDGES = 2  # off a point at which the violation is stationary
HORIZON = 1e50  # how far beyond its size at the start x may go


class Outlook(NamedTuple):
    """What a plan says of x. `noise` is the rounding of the merit function."""

    fall: float
    reach: float
    shortfall: float
    noise: float


class Sqp(ConstrainedSteps):
    """`J` is the Jacobian at x, and `B` the model of the Lagrangian's Hessian. `prices` weigh the
    rows' violations in the merit function. `best` has the least fall and shortfall so far.
    """

    version = 1
    saved = (
        *ConstrainedSteps.saved,
        *("J", "B", "duals", "prices", "measured_at", "inverse", "stalled_at"),
        *("age", "idle", "best", "restarts"),
    )

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.J = self.B = self.duals = self.prices = np.zeros(0)
        self.measured_at: Array | None = None
        self.stalled_at: Array | None = None
        self.inverse: Array | None = None
        self.age = self.idle = self.restarts = 0
        self.best = [math.inf, math.inf]

    def advance(self, until: int, factors: Any) -> None:
        self.objective.begin_anew()
        if self.sizes.size:
            self._iterate(self.here)
        elif opened := self.open():
            self.sizes, self.J = opened[0], _dense(opened[1])
            self._reset()
        self.objective.under_way = False

    def inverse_hessian(self) -> Array | None:
        here, units = self.here, self._units
        if _is_within(here.x, self.measured_at, NEAR / 10 * units):
            return self.inverse
        found = self._curvature(self.duals, units)
        return found and found.inverse

    @property
    def _units(self) -> Array:
        """Each variable's value, or near 0 the width of its valley."""
        widths = np.sqrt(self.level / self.B.diagonal())
        units: Array = np.maximum(abs(self.x), widths.clip(LEAST_UNIT * self.sizes, self.sizes))
        return units

    @property
    def _height(self) -> float:
        """How much f changes over the variables' extents."""
        slope = np.linalg.norm(self.slope(self.here) * self.extents * self.moves)
        return float(slope) or abs(self.f) or 1

    def _reset(self) -> None:
        """To a model under which a step without constraints is as long as the sizes."""
        self.age = 0
        self.B, self.prices = np.diag(self._height / self.extents**2), np.zeros_like(self.values)
        self.measured_at, self.duals = None, np.zeros(0)

    # An iteration.

    def _iterate(self, here: Point) -> None:
        if peak(here.x) > HORIZON * max(self.problem.reach, 1):
            self.verdict = "RUNAWAY"
            return
        units = self._units
        if not (plan := self._plan(here, units)):
            return self._stall(here, units, None, None)
        outlook = self._outlook(here, units, plan)
        if self._passes(here, units, plan, outlook, 1):
            self.verdict, self.duals, self.multipliers = "CONVERGED", plan.duals, plan.multipliers
            return
        if self.age and self.restarts < RESTARTS and self._is_spoiled(outlook):
            self.restarts += 1
            return self._reset()
        is_due = outlook.fall <= max(DUE, self.tol) * self.level + outlook.noise
        if (
            is_due
            and outlook.reach <= NEAR
            and plan.prices is None
            and not self._is_measured(units)
        ):
            return self._sharpen(here, units) if self.is_rough else self._measure(here, units, plan)
        if not self._step(here, units, plan, outlook):
            self._stall(here, units, plan, outlook)

    def _plan(self, here: Point, units: Array) -> Plan | None:
        room = Box(-REACH * self.extents, REACH * self.extents)
        if self.box:
            room = Box(*(np.clip(side - here.x, *room) for side in self.box))
        gaps = Box(self.constraints.lower - here.values, self.constraints.upper - here.values)
        B, given = self.B, self.problem.hessian
        if given and given.is_whole and self.constraints.are_linear:
            exact = made_positive(given.matrix(here.x) + np.diag(self.decay), units, 1)
            B = B if exact is None else exact
        return subproblem.plan(B, self.slope(here), self.J, room, gaps, units, self.duals)

    def _outlook(self, here: Point, units: Array, plan: Plan) -> Outlook:
        weights = abs(plan.multipliers)
        fall = abs(self.slope(here) @ plan.step) + weights @ self.constraints.violations(
            here.values
        )
        noise = rounding(here.f, self.eps) + ROUNDINGS * self.eps * (
            weights @ abs(self.J) @ abs(here.x)
        )
        shortfall = self.shortfalls(here, self.J, units).max(initial=0)
        return Outlook(float(fall), peak(plan.step / units), float(shortfall), float(noise))

    def _is_spoiled(self, outlook: Outlook) -> bool:
        """Near degenerate rows, the model and the multipliers make each other grow."""
        is_old = self.age > LIFE + 2 * len(self.sizes)
        return is_old or outlook.fall > ABSURD * max(self._height, self.level)

    def _is_measured(self, units: Array) -> bool:
        return _is_within(self.x, self.measured_at, 10 * NEAR * units)

    def _passes(
        self, here: Point, units: Array, plan: Plan, outlook: Outlook, slack: float
    ) -> bool:
        """A `gtol` bounds the Lagrangian's gradient, and is the test until the run is stuck."""
        if outlook.shortfall > slack or outlook.reach > max(NEAR, math.sqrt(self.tol)):
            return False
        if (gtol := self.problem.tolerances.gtol) is not None and slack == 1:
            pull = plan.duals[: len(units)] + plan.multipliers @ self.J
            return not self.is_rough and peak(self.slope(here) - pull) < gtol
        negligible = slack * (self.tol * self.level + outlook.noise)
        return self._is_measured(units) and outlook.fall <= negligible

    def _step(self, here: Point, units: Array, plan: Plan, outlook: Outlook) -> bool:
        """Search along the plan, move, and update the model. Returns whether that was done."""
        multipliers, violations = plan.multipliers, self.constraints.violations(here.values)
        prices, mended = plan.prices, violations
        if prices is None:
            prices = np.maximum(1.1 * abs(multipliers), (self.prices + abs(multipliers)) / 2)
        else:
            mended = violations - self.constraints.violations(here.values + self.J @ plan.step)
            if outlook.shortfall > self.leeway and not prices @ mended > DUE * (
                prices @ violations
            ):
                return False
        gain = prices @ mended - self.slope(here) @ plan.step
        if self.idle > PATIENCE + len(units):
            return False
        if not (found := self._search(here, units, plan, prices, gain, outlook.noise)):
            return False
        point, J, length, fall = found
        change = self.slope(point) - self.slope(here) - multipliers @ (J - self.J)
        B = _updated(self.B, point.x - here.x, change, is_fresh=not self.age)
        now = [outlook.fall, outlook.shortfall]
        progress = fall > outlook.noise + self.tol * self.level or np.any(
            2 * np.array(now) < self.best
        )
        self.idle, self.best = 0 if progress else self.idle + 1, list(map(min, now, self.best))
        self.B, self.J, self.duals, self.prices, self.multipliers = (
            B,
            J,
            plan.duals,
            prices,
            multipliers,
        )
        self.age, self.was_feasible = self.age + 1, self.was_feasible or outlook.shortfall <= 1
        self.move_to(point, length)
        return True

    def _search(
        self, here: Point, units: Array, plan: Plan, prices: Array, gain: float, noise: float
    ) -> tuple[Point, Array, float, float] | None:
        """Backtrack from a step that should `gain` so much. It gives the length and the fall."""
        start, length, step = self._merit(here, prices), 1.0, plan.step
        target, bend = here.x + step, np.zeros_like(step)
        for side in self.box or ():  # the sum may miss a bound by its rounding
            target = np.where(step == side - here.x, side, target)
        for trial in range(TRIALS):
            x = self.placed((target if length == 1 else here.x + length * step) + length**2 * bend)
            if np.array_equal(x, here.x) or (length < 1 and length * gain < noise):
                break
            point = self._trial(x, units)
            change = self._merit(point, prices) - start
            if change <= noise - SUFFICIENT * length * gain and (
                found := self._derived(point, units)
            ):
                return *found, length, -change
            if not trial and (bend := self._correction(here, units, plan, point)).any():
                continue
            least = length * gain / (2 * (change + length * gain))  # of a parabola
            length *= min(least, 0.5) if least > 0.1 else 0.1
        return None

    def _correction(self, here: Point, units: Array, plan: Plan, point: Point) -> Array:
        """Fletcher's second-order one, for a step that only the rows' curvature has spoiled."""
        free, bent = np.zeros_like(self.prices), point.values - here.values - self.J @ plan.step
        rise = self._merit(point, free) - self._merit(here, free) - plan.multipliers @ bent
        helps = rise < abs(plan.multipliers) @ self.constraints.violations(here.values)
        if helps and (other := self._plan(here._replace(values=here.values + bent), units)):
            bend: Array = other.step - plan.step
            if peak(bend / units) < peak(plan.step / units):
                return bend
        return np.zeros_like(plan.step)

    def _merit(self, point: Point, prices: Array) -> Any:
        return (
            point.f
            + self.decay @ point.x**2 / 2
            + prices @ self.constraints.violations(point.values)
        )

    def _trial(self, x: Array, units: Array) -> Point:
        """Its gradient waits for `_derived`, if that takes differences."""
        if not np.isfinite(values := self.constraints.values(x)).all():
            return Point(x, math.nan, x[:0], values)
        if not self.objective.differenced:
            return self.evaluate(x, units, values)
        return Point(x, self.value(x), x[:0], values)

    def _derived(
        self, point: Point, units: Array, central: bool = False
    ) -> tuple[Point, Array] | None:
        """The point with its gradient, and its Jacobian; or None unless they are finite."""
        if not math.isfinite(point.f):
            return None
        if self.objective.differenced:
            point = self.evaluate(point.x, units, point.values)
        J = _dense(self.constraints.jacobian(point.x, point.values, units, central or self.central))
        return (point, J) if np.isfinite(point.g).all() and np.isfinite(J).all() else None

    # Before a verdict.

    def _sharpen(self, here: Point, units: Array) -> None:
        self.objective.sharpen()
        if found := self._derived(here, units, central=True):
            self.J = found[1]
            self.take(found[0].f, found[0].g)
        self.central, self.idle = True, 0

    def _curvature(self, duals: Array, units: Array) -> curvature.Curvature | None:
        size = len(units)
        return curvature.measure(self, duals[size:], self.J, duals[:size] == 0, units)

    def _measure(self, here: Point, units: Array, plan: Plan) -> None:
        """Put the measured curvature into the model, or leave a saddle."""
        if not (found := self._curvature(plan.duals, units)):
            self.verdict = "STALLED"
        elif not (found.values[:1] < -found.floor).any() or not self._leave(
            here, units, plan, found
        ):
            self.B = found.within(self.B, DUE * self.level) if len(found.ways) else self.B
            self.measured_at, self.inverse, self.idle = here.x, found.inverse, 0

    def _leave(self, here: Point, units: Array, plan: Plan, found: curvature.Curvature) -> bool:
        """Move along the negative curvature, if the Lagrangian does fall and the rows allow it."""
        prices, way, bend = np.zeros_like(self.prices), found.ways[0], found.values[0]
        start = self._merit(here, prices) - plan.multipliers @ here.values
        for length in (0.1, -0.1, 3 * NEAR, -3 * NEAR) * (self.restarts < RESTARTS):
            point = self._trial(self.placed(here.x + length * way), units)
            change = self._merit(point, prices) - plan.multipliers @ point.values - start
            move, violations = point.x - here.x, self.constraints.violations
            allowed = violations(here.values) + abs(self.J) @ abs(move) / 2  # to first order
            is_allowed = (violations(here.values + self.J @ move) <= allowed).all()
            if is_allowed and change < bend * length**2 / 4 and self._restart_from(point, units):
                return True
        return False

    def _restart_from(self, point: Point, units: Array) -> bool:
        if found := self._derived(point, units):
            self.J, self.restarts, self.idle = found[1], self.restarts + 1, 0
            self.move_to(found[0], 0)
            self._reset()
        return bool(found)

    def _restore(self, here: Point, units: Array, plan: Plan, shortfall: float) -> bool:
        """Take the whole step if that halves the violation, whatever it does to f."""
        if plan.prices is not None or self.restarts >= RESTARTS:
            return False
        point = self._trial(self.placed(here.x + plan.step), units)
        is_nearer = self.shortfalls(point, self.J, units).max() < shortfall / 2
        return bool(is_nearer) and self._restart_from(point, units)

    def _stall(self, here: Point, units: Array, plan: Plan | None, outlook: Outlook | None) -> None:
        """No step helps. Try better derivatives, a measured model, a new one, and another point."""
        shortfalls = self.shortfalls(here, self.J, units)
        is_feasible = shortfalls.max(initial=0) <= self.leeway
        if self.is_rough:
            return self._sharpen(here, units)
        if plan and outlook and self._passes(here, units, plan, outlook, self.leeway):
            self.verdict, self.duals, self.multipliers = "CONVERGED", plan.duals, plan.multipliers
            return
        if plan and is_feasible and not self._is_measured(units):
            return self._measure(here, units, plan)
        if plan and not is_feasible and self._restore(here, units, plan, shortfalls.max()):
            return
        if self.restarts < RESTARTS and not _is_within(here.x, self.stalled_at, NEAR * units):
            self.stalled_at, self.restarts, self.idle = here.x, self.restarts + 1, 0
            return self._reset()
        may_nudge = not (is_feasible or self.was_feasible) and self.nudges < NUDGES
        if may_nudge and self._restart_from(self._trial(self.nudged(0.2), units), units):
            self.nudges += 1
            return
        self.give_up(shortfalls)


def _updated(B: Array, s: Array, y: Array, is_fresh: bool) -> Array:
    """After a step `s`. A fresh model that proves too stiff is softened as a whole."""
    u = B @ s
    bend, sy = s @ u, s @ y
    if is_fresh and 0 < sy < bend:
        B, u, bend = (max(sy / bend, 1e-2) * part for part in (B, u, bend))
    if sy < DAMPING * bend:
        y, sy = u + (1 - DAMPING) * bend / (bend - sy) * (y - u), DAMPING * bend
    new = B + np.outer(y, y / sy) - np.outer(u, u / bend)
    return new if np.isfinite(new).all() and (new.diagonal() > 0).all() else B


def _is_within(x: Array, other: Array | None, distances: Array) -> bool:
    return other is not None and bool((abs(x - other) <= distances).all())


def _dense(J: Any) -> Any:
    return J.toarray() if sparse.issparse(J) else J
