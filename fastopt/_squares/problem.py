"""One fit as the user posed it, and the runs of Levenberg–Marquardt that are made on it."""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from fastopt._squares.dense import Dense
from fastopt._squares.jacobian import Jacobian
from fastopt._squares.normal import NormalEquations
from fastopt._squares.residuals import Point, Residuals
from fastopt._squares.settings import Settings
from fastopt._squares.solver import LEVEL, Solver
from fastopt._squares.sparse import Sparse, group_columns
from fastopt._types import Array

MOST_ENTRIES = 1 << 31  # of a dense Jacobian with its two factors


class Problem:
    """`given(x)` is the Jacobian, or None for differences. `name(j)` is the user's for a variable.

    The counts are over all the runs. `watch` is told of each step, and may end the run.
    """

    nfev = njev = nit = spent = 0
    is_sparse = False
    anchor: Array  # as in `Solver`
    anchor_cost = math.inf
    watch: Callable[[Solver], bool] | None = None
    pattern: Any = None
    groups: Any = None

    def __init__(
        self, residuals: Residuals, given: Any, settings: Settings, name: Callable[[int], str]
    ) -> None:
        self.residuals, self.given, self.settings, self.name = residuals, given, settings, name

    def use_pattern(self, n: int) -> None:
        """Take differences only where `jac_sparsity` has entries."""
        given, shape = self.settings.sparsity, (self.residuals.m, n)
        pattern = sparse.csc_array(given if sparse.issparse(given) else np.atleast_2d(given)) != 0
        if pattern.shape != shape:
            raise ValueError(f"jac_sparsity has shape {pattern.shape}, but it must have {shape}")
        self.pattern, self.groups, self.is_sparse = pattern, group_columns(pattern), True

    def revise(self, **changes: Any) -> None:
        """Change the settings, which other fits may share."""
        self.settings = copy.copy(self.settings)
        vars(self.settings).update(changes)

    @property
    def left(self) -> int:
        """Of the budget."""
        return self.settings.budget - self.spent

    def descend(self, x: Array, here: Point | None = None, share: int = 1) -> Solver:
        """One run, from a point that may be known already. So many `share` what is `left`."""
        here = here or self.residuals.at(x.copy())
        solver = Solver(self._jacobian(x.size), self.settings, x, here, self.left // share)
        try:
            solver.run(self.watch)
        finally:
            self.nfev, self.njev = self.nfev + solver.nfev, self.njev + solver.njev
            self.nit, self.spent = self.nit + solver.nit, self.spent + solver.spent
        if solver.anchor_cost < LEVEL * self.anchor_cost:
            self.anchor, self.anchor_cost = solver.anchor, solver.anchor_cost
        return solver

    def jacobian_at(self, x: Array, here: Point) -> Any:
        """That of the values, at any point."""
        if self.given:
            return self.given(x.copy())
        solver = Solver(self._jacobian(x.size), self.settings, x, here, 0)
        solver.run()
        return solver.jacobian.matrix

    def _jacobian(self, n: int) -> Jacobian:
        if self.is_sparse:
            equations = NormalEquations(self.settings)
            return Sparse(self.residuals, self.given, equations, self.pattern, self.groups)
        if n * (self.residuals.m + 3 * n) > MOST_ENTRIES:
            raise ValueError(
                f"a dense Jacobian of {self.residuals.m:,} × {n:,} is too large. Give "
                "jac_sparsity, or a jac that returns a sparse matrix or a LinearOperator"
            )
        return Dense(self.residuals, self.given, n)
