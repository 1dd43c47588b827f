"""Poses a run's problem to the driver, which works in float64 and adds the penalties itself."""

import math

import numpy as np

from fastopt._exact.driver import Driver
from fastopt._exact.steps import Exact
from fastopt._input.box import Box
from fastopt._input.tolerances import Tolerances
from fastopt._objective.hessian import made_positive
from fastopt._objective.values import values_in
from fastopt._probes.covariance import DENSE
from fastopt._run.budget import Budget
from fastopt._run.problem import FEW_VARIABLES, Problem
from fastopt._types import Array
from fastopt._vectors import dot, peak

NEWTON = 200  # variables, up to which an eigendecomposition at each step pays


class Adapter:
    """The driver takes any finite differences itself, unless the user has fixed their steps."""

    def __init__(self, problem: Problem, descent: Exact) -> None:
        self.problem, self.descent, self.objective = problem, descent, descent.objective
        values = values_in(self.objective)
        self.gives_values = bool(values and values.adaptable)
        self.parallel = values if values is self.objective and values.workers else None
        self.exact = not values or values.accuracy == problem.layout.precision

    @property
    def is_provisional(self) -> bool:
        """Whether the objective has better differences of its own in reserve."""
        return self.objective.is_rough and not self.gives_values

    def finisher(self) -> Driver:
        """The driver that takes a run's steps."""
        problem, size, joined = self.problem, self.problem.layout.size, self.objective.joined
        dense = size <= max(problem.method.most_dense, DENSE * joined)
        krylov = False if problem.measures_inverse else (joined and size > FEW_VARIABLES) or None
        rough = self.objective.is_rough
        return self._driver(problem.pairs, dense, problem.tolerances, rough, krylov)

    def start(self, driver: Driver, sizes: Array | None = None) -> None:
        self._start(driver, self.descent.f, self.descent.g, sizes, self.is_provisional, False)

    def examine(self, budget: Budget, judge: bool = True) -> Driver | None:
        """A driver that has judged x, and not moved it. STALLED means that it is no minimum yet."""
        # From forward differences, it turns to central ones of its own, and so does not rely on g.
        driver = self._driver(0, False, self.problem.tolerances._replace(gtol=None), True, False)
        f, g = self.descent.f, self.descent.g
        if self.is_provisional:
            f, g = self._evaluate(self.descent.x, budget, True)
        if not math.isfinite(f + peak(g)):
            return None
        self._start(driver, f, g, None, False, True)
        self.serve(driver, budget, until_sized=not judge)
        return driver

    def serve(self, driver: Driver, budget: Budget, until_sized: bool = False) -> None:
        """Answer its requests between steps. The run's state does not change."""
        gradients, accurately = driver.njev, not driver.provisional

        def evaluate(x: Array) -> tuple[float, Array]:
            if self.problem.hessian and driver.is_measuring:
                return self.modelled(x)
            self.prepare(driver)
            return self._evaluate(x, budget, accurately)

        driver.run_on(evaluate, until_sized)
        self.objective.njev += (driver.njev - gradients) * self.gives_values

    def prepare(self, driver: Driver) -> None:
        """Let any workers evaluate the probes of the differences that the driver has begun."""
        if self.parallel and (probes := driver.coming_probes()):
            self.parallel.prepare(driver.centre.astype(self.descent.x.dtype), probes)

    def modelled(self, point: Array) -> tuple[float, Array]:
        """The value and the gradient near x, from the user's Hessian."""
        descent = self.descent
        assert self.problem.hessian
        move = point - (x := descent.x.astype(float))
        change = self.problem.hessian.product(x, move)
        return descent.f + dot(descent.g + change / 2, move), descent.g + change

    def follow_hessian(self, driver: Driver) -> None:
        """With few variables, the user's whole Hessian gives Newton's step from a new x."""
        given, x = self.problem.hessian, self.descent.x.astype(float)
        if given and given.is_whole and x.size <= NEWTON:
            decay = np.diag(self.descent.regulariser.decay_weights())
            if (inverse := made_positive(given.matrix(x) + decay, driver.size, -1)) is not None:
                driver.assume(inverse)

    def _evaluate(self, x: Array, budget: Budget, accurately: bool) -> tuple[float, Array]:
        x = x.astype(self.descent.x.dtype, copy=False)
        if self.gives_values:
            return budget.probe_value(x), x[:0]
        if accurately:
            with self.objective.accurately(None):
                f, g = budget.probe(x)
        else:
            f, g = budget.probe(x)
        return f, np.asarray(g, float)

    def _driver(
        self, pairs: int, dense: bool, tolerances: Tolerances, forward: bool, krylov: bool | None
    ) -> Driver:
        layout, box, regulariser = self.problem.layout, self.problem.box, self.descent.regulariser
        decay = regulariser.decay_weights() if regulariser.penalised else None
        scheme = "2-point" if forward else "3-point"
        return Driver(
            layout.size,
            box=box and Box(*(np.asarray(side, float) for side in box)),
            l1=regulariser.l1_weights() if regulariser.has_l1 else None,
            decay=decay if decay is not None and decay.any() else None,
            memory=pairs,
            dense=dense,
            differences=scheme if self.gives_values else None if self.exact else "given",
            precision=layout.precision,
            narrow=layout.dtype != float,
            tolerances=tolerances,
            krylov=krylov,
            team=regulariser.parameters.team,
        )

    def _start(
        self,
        driver: Driver,
        f: float,
        g: Array,
        sizes: Array | None,
        provisional: bool,
        fixed: bool,
    ) -> None:
        descent = self.descent
        x0 = np.full_like(descent.x, self.problem.reach) if descent.x0 is None else descent.x0
        g, x0 = np.asarray(g, float), np.asarray(x0, float)
        driver.start(descent.x, f, g, descent.first_loss, x0, sizes, provisional, fixed)
