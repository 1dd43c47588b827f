"""Newton's method as the finish of a `Linear` run, with the loop's budgets, records and states."""

import math
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpocon, dpotrf, dpotrs

from fastopt._exact.judge import SINGULAR as SINGULAR_NOTE
from fastopt._exact.judge import ExactJudge
from fastopt._exact.steps import Exact
from fastopt._input.box import Box
from fastopt._input.checks import UNLIMITED
from fastopt._linear.blas import serial_blas
from fastopt._linear.columns import origin
from fastopt._linear.mean import MeanLoss, Point
from fastopt._linear.model import Model
from fastopt._linear.newton import Control, Newton
from fastopt._linear.penalty import Penalty, by_feature
from fastopt._objective.feeds import Feed
from fastopt._objective.objective import BudgetSpent, Objective
from fastopt._objective.wrapper import Wrapper
from fastopt._run.budget import Budget
from fastopt._run.endings import Ending, Outcome
from fastopt._run.problem import Problem
from fastopt._step.direction import Direction
from fastopt._types import Array

SINGULAR = 1e-14  # the reciprocal condition number of the Hessian, with a unit diagonal


def all_rows(model: Model, problem: Problem) -> Objective | None:
    """A `gtol` of 0 asks for the whole budget of the method's own steps."""
    endless = problem.tolerances.gtol == 0 and not problem.method.quasi_newton
    return None if endless else AllRows(model, problem)


class AllRows(Wrapper):
    """Any pass over the rows counts as a call for each of their batches.

    `latest` is the last point that was evaluated through a call. Points are over X less its
    `shift`, so their intercepts are not the user's.
    """

    def __init__(self, model: Model, problem: Problem) -> None:
        super().__init__(model, Feed())
        self.cost = model.feed.per_epoch
        self.joined = model.feed.varies
        threads, self.shift = problem.options.get("threads"), origin(model, problem)
        self.loss = MeanLoss(model, problem.ranks, threads, self._charge, shift=self.shift)
        self.l2, self.latest = by_feature(model, model.spec.l2), list[Point]()

    def _price(self) -> None:
        """It never changes."""

    def _charge(self, share: float) -> None:
        calls = math.ceil(share * self.cost)
        if self.nfev + calls > self.limit:
            raise BudgetSpent
        if self.tick:
            self.tick()
        self.count_pass(calls / self.cost)
        self.loss.passes.between = self.tick if self.loss.ranks.size == 1 else None
        self.nfev += calls
        self.njev += calls

    def at(self, x: Array) -> Point:
        """`x` is flat. It is evaluated unless it is the latest point."""
        rows = self.moved(x.reshape(self.loss.shape), 1)
        if not (self.latest and np.array_equal(self.latest[0].x, rows)):
            self.latest = [self.loss.evaluate(rows.astype(float))]
        return self.latest[0]

    def moved(self, x: Array, sign: int) -> Array:
        """The same model over the shifted X, or with -1 over the user's."""
        if self.shift is None:
            return x
        return np.vstack([x[:-1], x[-1] + sign * self.shift @ x[:-1]])

    def report(self, point: Point) -> tuple[float, Array]:
        """What `Linear` itself would return there."""
        pull = self.l2 * point.x
        f, g = point.f + float(np.vdot(pull, point.x)) / 2, np.add(pull, point.g, out=pull)
        if self.shift is not None:
            g[:-1] += np.outer(self.shift, g[-1])
        return f, g.ravel().astype(self.layout.dtype, copy=False)

    def compute(self, x: Array, batch: Any) -> tuple[float, Array]:
        with serial_blas():
            return self.report(self.at(x))

    def close(self) -> None:
        """The latest point stays, for `hess_inv`."""

    def own_parts(self, problem: Problem, direction: Direction, budget: Budget, x: Array) -> Any:
        steps = NewtonSteps(self, direction, x, problem)
        return steps, NewtonJudge(problem, steps, budget)


class NewtonSteps(Exact):
    """A step depends only on x and `control`, so a run resumes to the same bits."""

    version = 1
    saved = (*Exact.saved, "control", "verdict")

    def __init__(self, rows: AllRows, direction: Direction, x: Array, problem: Problem) -> None:
        super().__init__(rows, direction, x, problem)
        regulariser, shape = self.regulariser, rows.loss.shape
        box = problem.box and Box(*(np.asarray(side, float).reshape(shape) for side in problem.box))
        decay, l1 = (
            weights.reshape(shape)[:, :1].copy()
            for weights in (regulariser.decay_weights(), regulariser.l1_weights())
        )
        penalty, tolerances = Penalty(rows.l2 + decay, l1, box), problem.tolerances
        tol = tolerances.tol if tolerances.gtol is None else 0
        self.rows, self.newton = rows, Newton(rows.loss, penalty, problem.layout.dtype, tol)
        self.control: list[Any] | None = None
        self.verdict: str | None = None

    def advance(self, until: int, factors: Any) -> None:
        """One try at a step."""
        self.rows.begin_anew()
        with serial_blas():
            here = self.rows.at(self.x)
            if self.control is None:
                step = self.newton.first_step(here)
            else:
                step = self.newton.step(here, self.first_loss, Control(*self.control))
            if step.point:
                self.rows.latest = [step.point]
                x = self.rows.moved(step.point.x, -1).ravel()
                self.finish_to(x, *self.rows.report(step.point), step.length)
            self.control, self.verdict = [*step.control], step.verdict and step.verdict.name
        self.rows.under_way = False

    def inverse_hessian(self) -> Array | None:
        """Over the variables that are not held, or None if it is singular."""
        here = self.rows.at(self.x)
        face = self.newton.penalty.slope(here.x, here.g)[1]
        places = np.flatnonzero(face.free) if face else np.arange(here.x.size)
        matrix = self.rows.loss.curvature(here, 0).matrix()
        matrix.flat[:: len(matrix) + 1] += self.newton.penalty.ridge.repeat(here.x.shape[1])
        inverse, block = np.zeros_like(matrix), np.ix_(places, places)
        if places.size:
            scales = np.outer(*[matrix.diagonal()[places] ** -0.5] * 2)
            unit = matrix[block] * scales
            factor, failed = dpotrf(unit)
            if failed or not dpocon(factor, np.linalg.norm(unit, 1))[0] > SINGULAR:
                return None
            inverse[block] = dpotrs(factor, np.eye(places.size))[0] * scales
        if self.rows.shift is not None:
            back = np.kron(self.rows.moved(np.eye(len(here.x)), -1), np.eye(here.x.shape[1]))
            inverse = back @ inverse @ back.T
        return inverse


class NewtonJudge(ExactJudge):
    """The steps give their own verdict, and the gradient is our own, so nothing is probed."""

    descent: NewtonSteps

    @property
    def due(self) -> int:
        return UNLIMITED

    def _verdict(self) -> Ending | None:
        descent = self.descent
        if descent.verdict and self.within_gtol(descent.x, descent.g):
            return Ending.GTOL  # of 0
        return Ending[descent.verdict] if descent.verdict else None

    def _last_verdict(self, ending: Ending) -> Ending:
        return ending

    def _explain(self, outcome: Outcome) -> Outcome:
        ending = Ending.ROUNDED if self.gtol is None else Ending.GTOL_UNMET
        return outcome._replace(ending=ending)

    def _inverse_hessian(self) -> Array | str:
        with serial_blas():
            inverse = self.descent.inverse_hessian()
        return SINGULAR_NOTE if inverse is None else inverse
