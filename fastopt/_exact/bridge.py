"""Poses a run's problem to the quasi-Newton solver, which works in float64 and adds `l1` itself."""

import numpy as np

from fastopt._exact.solver import Solver
from fastopt._exact.steps import Exact
from fastopt._run.problem import Problem
from fastopt._step.parameters import Parameters
from fastopt._step.regulariser import Regulariser
from fastopt._types import Array


class Bridge:
    """`plain` says that the objective's own value and gradient can be told as they are."""

    def __init__(self, problem: Problem, descent: Exact) -> None:
        self.problem, self.objective = problem, descent.objective
        self.regulariser = descent.regulariser
        self.decay: Regulariser | None = None
        if not problem.method.decoupled and any(leaf.weight_decay for leaf in problem.leaves):
            leaves = [leaf._replace(l1=0.0) for leaf in problem.leaves]
            self.decay = Regulariser(Parameters(leaves, problem.layout.vector(None), 1), False)
        self.plain = problem.layout.dtype == float and self.decay is None

    def solver(self, pairs: int, gtol: float | None = None) -> Solver:
        """A new solver. With a `gtol` the caller stops it, and it gives no verdict of its own."""
        layout, regulariser = self.problem.layout, self.regulariser
        lower, upper = [np.asarray(side, float) for side in self.problem.box or ()] or (None, None)
        return Solver(
            layout.size,
            lower=lower,
            upper=upper,
            l1=regulariser.l1_weights() if regulariser.has_l1 else None,
            memory=pairs,
            precision=layout.precision,
            narrow=layout.dtype != float,
            gtol=-1 if gtol is None else gtol,
            team=regulariser.parameters.team,
        )

    def told(self, x: Array, f: float, g: Array) -> tuple[float, Array]:
        """What the solver is to hear of an evaluation."""
        if self.decay:
            f, g = f + self.decay.penalty(x), self.decay.residual(x, g, project=False)
        return f, np.asarray(g, float)

    def opening(
        self, descent: Exact, f: float, g: Array
    ) -> tuple[Array, float, Array, float, Array]:
        """The arguments with which a solver begins at the run's x, which gave `f` and `g`."""
        x = descent.x
        x0 = np.full_like(x, self.problem.reach) if descent.x0 is None else descent.x0
        f0 = descent.first_loss
        if self.regulariser.has_l1:
            f0 -= self.regulariser.penalty(x0) - (self.decay.penalty(x0) if self.decay else 0)
        return np.asarray(x, float), *self.told(x, f, g), f0, np.asarray(x0, float)
