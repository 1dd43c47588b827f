"""What the two constrained solvers share: their evaluations, and the test of feasibility."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastopt._constrained.sizes import first_sizes
from fastopt._exact.steps import Exact
from fastopt._input.box import Box, inward, project, widths
from fastopt._objective.objective import Objective
from fastopt._objective.rounding import ROUNDINGS, level_of, precision_of
from fastopt._run.problem import Problem
from fastopt._step.direction import Direction
from fastopt._types import Array
from fastopt._vectors import magnitudes, scatter

FEASIBLE = 1e-9  # a violation that is negligible, as a share of its row's terms
AT_ZERO = 1e-3  # of its unit, a variable at 0 counts in those terms
LEEWAY, NARROW_LEEWAY = 1e3, 10  # times as much is excused once the steps can do no better
ERRORS = 100  # times the root of the precision: the relative error of a forward difference


class Point(NamedTuple):
    """`f` and `g` are the user's, and `values` the constraints'. It is all in float64."""

    x: Array
    f: float
    g: Array
    values: Array


class ConstrainedSteps(Exact):
    """The Lagrangian is f − multipliers·values. `verdict` is the name of an `Ending`, once there is
    one, and `culprit` the row that it blames. Differences are forward until they turn `central`.
    The variables' `sizes` and the rows' `scales` are from the start, and empty until then.
    """

    saved = (
        *Exact.saved,
        "values",
        "limits",
        "multipliers",
        "sizes",
        "scales",
        "was_feasible",
        "nudges",
        "central",
        "verdict",
        "culprit",
    )

    def __init__(
        self, objective: Objective, direction: Direction, x: Array, problem: Problem, values: Array
    ) -> None:
        super().__init__(objective, direction, x, problem)
        assert problem.constraints
        self.problem, self.constraints = problem, problem.constraints
        self.box = problem.box and Box(*(side.astype(float) for side in problem.box))
        self.moves = widths(self.box, x.size) > 0
        self.decay = self.regulariser.decay_weights().astype(float)
        self.values = values
        self.limits = np.array([self.constraints.lower, self.constraints.upper])
        self.multipliers, self.sizes = np.zeros_like(self.values), np.zeros(0)
        self.scales, self.central, self.was_feasible, self.culprit = np.zeros(0), False, False, 0
        self.verdict: str | None = None
        self.eps = problem.layout.precision
        self.tol = max(problem.tolerances.tol, self.eps)
        self.leeway = LEEWAY if self.eps < FEASIBLE else NARROW_LEEWAY
        self.nudges = 0

    def advance(self, until: int, factors: Any) -> None:
        raise NotImplementedError

    def inverse_hessian(self) -> Array | None:
        """The Lagrangian's, within the active constraints; None if it is singular."""
        raise NotImplementedError

    @property
    def here(self) -> Point:
        return Point(self.x.astype(float), self.f, self.g.astype(float), self.values)

    @property
    def extents(self) -> Array:
        """Each variable's size, or its value if that has grown larger."""
        extents: Array = np.maximum(self.sizes, abs(self.x))
        return extents

    @property
    def violation(self) -> float:
        return float(self.constraints.violations(self.values).max(initial=0))

    @property
    def level(self) -> float:
        """What a change in f is compared with. It may have had to rise."""
        f = self.f + self.penalty
        return level_of(f, f + abs(self.first_loss - f))

    @property
    def is_rough(self) -> bool:
        """Whether more accurate derivatives are in reserve."""
        return not self.central and (self.objective.is_rough or self.constraints.are_differenced)

    @property
    def accuracy(self) -> float:
        """The derivatives' relative error, at their best."""
        own = math.pow(self.eps, 2 / 3 if self.constraints.are_differenced else 1)
        return max(self.objective.accuracy, own, precision_of(self.f, self.eps))

    def slope(self, point: Point) -> Array:
        """That of f with its weight decay."""
        slope: Array = point.g + self.decay * point.x
        return slope

    def placed(self, x: Array) -> Array:
        """The nearest point at which `fun` may be called."""
        return project(self.box, x).astype(self.x.dtype, copy=False).astype(float, copy=False)

    def evaluate(self, x: Array, units: Array, values: Array | None = None) -> Point:
        """At a trial point, where `fun` may fail. `units` are the scales for differences."""
        self.objective.refuge = self.x
        self.objective.follow(units)
        f, g = self.objective(x)
        values = self.constraints.values(x) if values is None else values
        return Point(x, f, g.astype(float, copy=False), values)

    def value(self, x: Array) -> float:
        """Only f, at a trial point."""
        self.objective.refuge = self.x
        return self.objective.value(x)

    def move_to(self, point: Point, length: float) -> None:
        self.values = point.values
        self.finish_to(point.x, point.f, point.g, length)

    def open(self) -> tuple[Array, Any] | None:
        """The first sizes and Jacobian; or a verdict and None, if that is not finite."""
        x, f, g, values = self.here
        guesses, constraints = magnitudes(x, self.problem.reach), self.constraints
        if np.isfinite(checked := values).all():
            J = constraints.jacobian(x, values, guesses, self.central)
            checked = abs(J) @ guesses
        if not np.isfinite(checked).all():
            self.verdict, self.culprit = "BAD_CONSTRAINT", int(np.isfinite(checked).argmin())
            return None
        gaps = np.minimum(abs(values - constraints.lower), abs(values - constraints.upper))
        violations, gaps = constraints.violations(values), np.where(gaps < np.inf, gaps, 0)
        if self.objective.differenced and not x.all():
            with self.objective.accurately(None):
                g = self._denoised(self.objective(x)[1].astype(float), guesses)
        clear = (
            self._denoised(J, guesses, violations[:, None])
            if constraints.are_differenced and not sparse.issparse(J)
            else J
        )
        sizes = first_sizes(x, self.box, f, g, gaps, violations, clear)
        self.scales = abs(J) @ (sizes * self.moves) + violations
        self.was_feasible = not self.shortfalls(self.here, J, sizes).max(initial=0) > 1
        return sizes, J

    def _denoised(self, slopes: Array, sizes: Array, gaps: Array | float = 0) -> Array:
        """Without the entries of each row that may be only the error of a forward difference."""
        changes = abs(slopes) * sizes
        least = ERRORS * math.sqrt(self.eps) * (changes.mean(axis=-1, keepdims=True) + gaps)
        return np.where(changes > least, slopes, 0)

    def nudged(self, share: float) -> Array:
        """A point that is so far from x, in another direction for each of the `nudges`."""
        shift = share * self.extents * scatter(self.x.size, self.nudges)
        return self.placed(self.x + inward(self.box, self.x, shift))

    def give_up(self, shortfalls: Array) -> None:
        """With the verdict for a run that can go no further."""
        violations = self.constraints.violations(self.values)
        shortfalls = shortfalls * (violations > FEASIBLE * self.scales)  # a row's terms may vanish
        is_infeasible = shortfalls.max(initial=0) > self.leeway and not self.was_feasible
        self.verdict = "INFEASIBLE" if is_infeasible else "STALLED"
        self.culprit = int(shortfalls.argmax()) if is_infeasible else 0

    def negligible(self, x: Array, J: Any, units: Array) -> Array:
        """The violation that each row may have. An offset in x adds only its rounding."""
        assert self.x0 is not None
        slopes, most = abs(J), np.where(self.scales, self.scales, np.inf)
        terms, travel = slopes @ abs(x), slopes @ abs(x - self.x0)
        spans = np.minimum(slopes @ (units * self.moves), most / AT_ZERO)
        rounding = ROUNDINGS * self.eps * np.maximum(terms, spans)
        return np.asarray(
            FEASIBLE * np.minimum(terms + AT_ZERO * spans, travel / AT_ZERO) + rounding
        )

    def shortfalls(self, point: Point, J: Any, units: Array) -> Array:
        """Each row's violation, in multiples of one that is negligible."""
        violations = self.constraints.violations(point.values)
        return np.where(violations, violations / self.negligible(point.x, J, units), 0)
