"""Puts the run's x to the solver's stopping criterion, or measures the Hessian there."""

import math

import numpy as np

from fastopt._exact.bridge import Bridge
from fastopt._exact.request import Request
from fastopt._exact.solver import Solver
from fastopt._exact.steps import ROUNDINGS, Exact
from fastopt._run.budget import Budget
from fastopt._run.problem import Problem
from fastopt._types import Array
from fastopt._vectors import WATCHED, dot, extent, peak

FAR = 1e-6  # a point is no minimum while this share of the fall so far lies straight downhill


class Examiner:
    """Its evaluations are only probes: x does not move, and the run's state does not change."""

    def __init__(self, problem: Problem, descent: Exact, budget: Budget) -> None:
        self.bridge, self.descent, self.budget = Bridge(problem, descent), descent, budget

    def is_plainly_far(self) -> bool:
        """For a large run, one gradient that spares most points the solver's many vectors."""
        descent, objective, regulariser = (
            self.descent,
            self.descent.objective,
            self.descent.regulariser,
        )
        x, f = descent.x, descent.f + descent.penalty
        if x.size <= WATCHED or objective.differenced:
            return False
        point = regulariser.residual(x, descent.g, out=None if descent.pending else descent.other)
        steepest = peak(point)
        if not 0 < steepest < math.inf:
            return False
        point /= steepest
        point *= -math.sqrt(objective.accuracy) * extent(x, self.bridge.problem.reach)
        point += x
        g = self.budget.probe(regulariser.project(point))[1]
        g -= descent.g
        step = np.subtract(point, x, out=point)
        bend = dot(step, g) + 2 * (self.bridge.decay.penalty(step) if self.bridge.decay else 0)
        slope = dot(step, regulariser.residual(x, descent.g, out=g))
        allowed = FAR * abs(descent.first_loss - f) + ROUNDINGS * objective.accuracy * abs(f)
        bend = abs(bend) + objective.accuracy * abs(slope)  # the gradient's rounding may hide some
        return slope * slope > 2 * bend * allowed

    def certify(self) -> Solver:
        """A solver whose `ask` gives the verdict on x. STALLED means that it is no minimum yet."""
        descent, objective = self.descent, self.descent.objective
        solver, f, g = self.bridge.solver(pairs=0), descent.f, descent.g
        solver.gradient_error = objective.accuracy
        if objective.differenced:
            solver.start(*self.bridge.opening(descent, f, g))  # for the variables' scales
            with objective.accurately(solver):
                f, g = self.budget.probe(descent.x)
        if math.isfinite(f + peak(g)):
            solver.certify(*self.bridge.opening(descent, f, g))
            self._answer(solver)
        return solver

    def inverse_hessian(self, solver: Solver) -> Array | None:
        """At the point on which `solver` has given its verdict; None if it is singular."""
        solver.measure_hessian()
        self._answer(solver)
        return solver.hess_inv

    def _answer(self, solver: Solver) -> None:
        descent = self.descent
        while solver.ask() == Request.EVALUATE:
            point = np.asarray(solver.point, descent.x.dtype)
            with descent.objective.accurately(solver):
                f, g = self.budget.probe(point)
            solver.tell(*self.bridge.told(point, f, g))
