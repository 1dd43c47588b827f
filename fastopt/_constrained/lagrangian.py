"""The augmented Lagrangian of Powell, Hestenes and Rockafellar, minimised by the exact driver.

The multipliers are updated as soon as the steps gain less than that would. Once it would gain
nothing, the driver gives its verdict, and Gauss–Newton steps remove what is left of the violation.
"""

import math
from typing import Any

import numpy as np
from scipy import sparse

from fastopt._constrained import curvature
from fastopt._constrained.metric import Metric
from fastopt._constrained.steps import FEASIBLE, ConstrainedSteps, Point
from fastopt._exact.driver import Driver, Request
from fastopt._input.box import room
from fastopt._objective.rounding import ROUNDINGS
from fastopt._types import Array
from fastopt._vectors import peak, scatter

STIFFNESS = 30  # of the penalty, over that of f
GROWTH = 10  # of the penalty, unless the residual has shrunk
SHRUNK = 0.5  # to this share since the last update
WINDOW = 5  # the fewest steps over which a fall is measured
WINDOWS = 30  # in a long run, that is one step in so many
SLOW = 0.1  # such a fall, as a share of what an update would gain
HELD = 0.1  # of its extent is the unit of a variable that a bound holds
FAINTEST = 1e-6  # length of a row, as a share of its scale
MOST_GROWTH = 1e12  # of the penalties, after which a violation that has stayed is for good
DIVERGED = 1e4  # times its row's scale: a violation that shows the penalty to be too weak
PROJECTIONS = 5
COLLAPSED = 1e-2  # if x ends at under this share of its first size, the run restarts there
RESTARTS = 3  # the most for that reason
NUDGE = 1e-2  # of the sizes, off a point that may be stationary only by symmetry


class AugmentedLagrangian(ConstrainedSteps):
    """The penalty is `stiffness` times the residuals' square in a `metric`, which has grown by
    `growth`. `mark` is the augmented function's value at step `marked`, and `before` the residual
    at the last update. `reach` is the largest entry of x at the latest start, in its size.
    `lift` is what a nudge added to f.
    """

    version = 2
    saved = (
        *ConstrainedSteps.saved,
        "reach",
        "beginnings",
        "stiffness",
        "growth",
        "before",
        "mark",
        "marked",
        "lift",
    )

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.stiffness, self.reach, self.beginnings, self.lift = 0.0, 0.0, 0, 0.0
        self.metric: Metric
        self.growth, self.before, self.mark, self.marked = 1.0, math.inf, math.inf, 0
        self.central, regulariser = True, self.regulariser
        self.driver = Driver(
            self.x.size,
            box=self.box,
            l1=regulariser.l1_weights() if regulariser.has_l1 else None,
            decay=self.decay if self.decay.any() else None,
            memory=self.problem.pairs,
            differences="given"
            if self.objective.differenced or self.constraints.are_differenced
            else None,
            precision=self.eps,
            narrow=self.x.dtype != float,
            tolerances=self.problem.tolerances._replace(gtol=None),
            team=regulariser.parameters.team,
        )

    def advance(self, until: int, factors: Any) -> None:
        """One evaluation at a time, from a state that resumes."""
        for _ in range(until - self.nit):
            self.objective.begin_anew()
            if not self.sizes.size:
                self._begin()
            elif self._has_diverged():
                self._go_back()
            elif self.driver.is_testing and not (self.nit or self.nudges or self.was_feasible):
                self._nudge(self.nudged(NUDGE))
            elif self.driver.is_testing and self._is_worth_updating(0):
                self._update()
            elif self.driver.request == Request.DONE:
                self._conclude()
            else:
                self._serve()
            self.objective.under_way = False
            if self.verdict:
                return

    @property
    def level(self) -> float:
        return max(super().level, min(self.lift, 1))

    def inverse_hessian(self) -> Array | None:
        J = sparse.csr_array(self._jacobian(self.here)).toarray()
        found = curvature.measure(self, self.multipliers, J, self.driver.free, self.sizes)
        return found and found.inverse

    def _jacobian(self, point: Point) -> Any:
        return self.constraints.jacobian(point.x, point.values, self.sizes, True)

    def _begin(self) -> None:
        """Over the variables' sizes, the penalty is some times as stiff as f."""
        self.objective.sharpen()
        if not (opened := self.open()):
            return
        here, (sizes, J) = self.here, opened
        self.scales = np.where(self.scales, self.scales, 1)
        self.metric = self._metric(J, sizes)
        height = max(abs(self.slope(here)) @ (sizes * self.moves), self._rise(here, J, sizes))
        self.stiffness = self.growth * STIFFNESS * (height or abs(here.f) or 1) / len(sizes)
        f, g = self._augmented(here, sizes)
        self.driver.start(here.x, f, g, f + self.penalty, sizes)
        self.sizes, self.reach = sizes, peak(here.x / sizes)

    def _rise(self, here: Point, J: Any, sizes: Array) -> float:
        """Of f, over a Gauss–Newton step to the rows. At its own minimum f has no slope to tell."""
        if self.was_feasible:
            return 0
        gaps = self.constraints.nearest(here.values) - here.values
        move = (sizes**2 * (self.metric(gaps) @ J)).clip(-sizes, sizes)
        rise = self.value(self.placed(here.x + move)) - here.f
        return rise if math.isfinite(rise) else 0

    def _has_diverged(self) -> bool:
        """A weak penalty may leave the augmented function with no minimum."""
        shares = self.constraints.violations(self.values) / self.scales
        return bool(
            (shares > DIVERGED).any() and shares.max() > FEASIBLE * peak(self.x / self.sizes)
        )

    def _go_back(self) -> None:
        assert self.x0 is not None
        if self.growth > MOST_GROWTH:
            self.verdict = "STALLED"
        else:
            self._begin_at(self.evaluate(self.x0.astype(float), self.sizes))
            self.growth *= GROWTH**2

    def _nudge(self, x: Array) -> None:
        if math.isfinite((point := self.evaluate(x, self.sizes)).f):
            self.lift = point.f - self.f
            self._begin_at(point)
        self.nudges += 1

    def _inward(self, multipliers: Array) -> Array:
        """A move off the inequalities that are exactly at a limit, with no multiplier.

        The penalty begins there, and its curvature on one side can hide a fall on the other.
        """
        lower, upper = self.constraints.lower, self.constraints.upper
        signs = (1.0 * (self.values == lower) - (self.values == upper)) * (multipliers == 0)
        if not signs.any():
            return np.zeros(self.x.size)
        weights = signs * abs(scatter(signs.size, 0)) / self.scales
        way: Array = self.sizes**2 * self.moves * (weights @ self._jacobian(self.here))
        return way

    def _begin_at(self, point: Point) -> None:
        self.move_to(point, 0)
        self.multipliers, self.sizes = 0 * self.multipliers, np.zeros(0)
        self.before = self.mark = math.inf

    def _metric(self, J: Any, units: Array) -> Metric:
        """It makes the equalities orthonormal, however ill-conditioned they are."""
        coupled = self.constraints.are_equalities
        return Metric.of(J, units * self.moves, coupled, FAINTEST * self.scales)

    def _residuals(self, values: Array) -> Array:
        """The violations; or for a row that its multiplier should no longer hold, its slack."""
        residuals: Array = values - self.constraints.nearest(self._shifted(values))
        return residuals

    def _shifted(self, values: Array) -> Array:
        shifted: Array = values - self.multipliers * self.metric.diagonal / self.stiffness
        return shifted

    def _weighed(self, residuals: Array) -> Array:
        return self.stiffness * self.metric(residuals)

    def _estimates(self, values: Array) -> Array:
        """The multipliers that would make the Lagrangian's gradient the augmented one's."""
        shifted = self._shifted(values)
        is_slack = (self.constraints.lower < shifted) & (shifted < self.constraints.upper)
        return np.where(is_slack, 0, self.multipliers - self._weighed(self._residuals(values)))

    def _augmented(self, point: Point, units: Array) -> tuple[float, Array]:
        if not np.isfinite(point.values).all():
            return math.nan, point.g
        r = self._residuals(point.values)
        multipliers = self._estimates(point.values)
        pull = self.constraints.pull(point.x, point.values, units, True, multipliers)
        added = float(np.einsum("i,i", r, self._weighed(r) / 2 - self.multipliers))
        return point.f + added, point.g - pull

    def _serve(self) -> None:
        driver, request = self.driver, self.driver.request
        if request != Request.EVALUATE:
            if request == Request.MOVED and self._has_slowed():
                return self._update()
            return driver.settle() if request == Request.SETTLE else driver.serve(None)
        x = driver.point.copy()
        point = self.here if np.array_equal(x, self.x) else self.evaluate(x, self.sizes)
        answer = self._augmented(point, self.sizes)
        driver.serve(lambda _: answer)
        if driver.request == Request.MOVED:
            self.move_to(point, 1)

    def _has_slowed(self) -> bool:
        """Whether the last few steps have gained little beside what an update would."""
        if self.nit < self.marked + max(WINDOW, self.nit // WINDOWS):
            return False
        value = self.driver.f + self.penalty
        fall, self.mark, self.marked = self.mark - value, value, self.nit
        return self._is_worth_updating(fall / SLOW)

    def _is_worth_updating(self, least: float) -> bool:
        r = self._residuals(self.values)
        is_far = bool(
            (abs(r) > 10 * self.leeway * max(FEASIBLE, ROUNDINGS * self.eps) * self.scales).any()
        )
        gain = float(np.einsum("i,i", r, self._weighed(r)))
        return gain > least and (is_far or gain > 10 * self.tol * self.level)

    def _update(self) -> None:
        """The penalties grow unless the residual has shrunk enough since the last update."""
        shares = abs(self._residuals(self.values)) / self.scales
        metric = self._metric(
            self._jacobian(self.here), np.where(self.driver.free, 1, HELD) * self.extents
        )
        residual, self.multipliers = float(shares.max()), self._estimates(self.values)
        if residual > SHRUNK * self.before:
            self.stiffness, self.growth = GROWTH * self.stiffness, GROWTH * self.growth
        if self.growth > MOST_GROWTH:
            self.give_up(self._shortfalls(self.here))
        self.before, self.mark, self.marked = residual, math.inf, self.nit
        self.metric = metric
        self.driver.revise_function()

    def _shortfalls(self, point: Point) -> Array:
        return self.shortfalls(point, self._jacobian(point), self.sizes)

    def _conclude(self) -> None:
        verdict, here = self.driver.verdict.name, self.here
        multipliers = self._estimates(self.values)
        if self.beginnings < RESTARTS and 0 < peak(here.x / self.sizes) < COLLAPSED * self.reach:
            self.beginnings, self.growth = self.beginnings + 1, 1
            return self._begin_at(here)
        if verdict == "CONVERGED" and not self.nudges and peak(way := self._inward(multipliers)):
            return self._nudge(self.placed(here.x + NUDGE * way / peak(way / self.sizes)))
        point = self._projected(here, multipliers != 0) if verdict == "CONVERGED" else here
        if not math.isfinite(point.f) or self._shortfalls(point).max(initial=0) > self.leeway:
            if verdict in ("CONVERGED", "STALLED"):
                self.multipliers = multipliers
                return self.give_up(self._shortfalls(here))
        elif not np.array_equal(point.x, self.x):
            self.move_to(point, 1)
        self.verdict, self.multipliers = verdict, multipliers

    def _projected(self, point: Point, active: Array) -> Point:
        """The nearest point that meets the rows, with each free variable in its own unit."""
        lower, upper = self.constraints.lower, self.constraints.upper
        x, values, free = point.x, point.values, self.driver.free
        targets = np.where(abs(values - lower) <= abs(values - upper), lower, upper)
        for _ in range(PROJECTIONS):
            trial = point._replace(x=x, values=values)
            J = sparse.csr_array(self._jacobian(trial))
            if not self.shortfalls(trial, J, self.sizes).max(initial=0) > 1:
                break
            units = free * np.minimum(self.sizes, np.sqrt(self.sizes * room(self.box, x)))
            active = active | (self.constraints.violations(values) > 0)
            metric = Metric.of(
                J[active], units, np.ones(active.sum(), bool), 0 * self.scales[active]
            )
            x = self.placed(x + units**2 * (metric((targets - values)[active]) @ J[active]))
            if not np.isfinite(values := self.constraints.values(x)).all():
                return point
        return point if x is point.x else self.evaluate(x, self.sizes, values)


class DriverState:
    """Saves the driver and the metric, once they have begun."""

    version = 2

    def __init__(self, steps: AugmentedLagrangian) -> None:
        self.steps = steps

    def save(self) -> dict[str, Any]:
        steps = self.steps
        return steps.driver.save() | steps.metric.arrays if steps.sizes.size else {}

    def load(self, saved: dict[str, Any]) -> None:
        if saved:
            self.steps.driver.load(saved)
            self.steps.metric = Metric(saved)
