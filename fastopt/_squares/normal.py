"""The damped normal equations of a sparse Jacobian or an operator, for SciPy's solvers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import diags_array
from scipy.sparse.linalg import LinearOperator, aslinearoperator, cg, splu

from fastopt._squares.settings import Settings
from fastopt._types import Array
from fastopt._vectors import dot, scatter

RIDGE = 1e-14  # the least damping, which keeps a singular system solvable
RTOL = 1e-6  # of conjugate gradients
PATIENCE = 300  # their steps, after which a matrix is factorised instead
ROUGH = 50  # their steps for a rough solution
DRAWS = 8  # products that estimate an operator's column norms


class NormalEquations:
    """Conjugate gradients solve them while that is quick. From then on SuperLU does.

    The first needs no room for fill-in, and the second does not mind bad conditioning. `variables`
    is a structured array with the fields of `Variable`.
    """

    def __init__(self, settings: Settings) -> None:
        self.is_direct, self.may_factorise = False, settings.tr_solver is None
        options = settings.tr_options
        self.maxiter = options.get("maxiter")
        self.rtol = min(options.get("atol", RTOL), options.get("btol", RTOL))

    def load(self, matrix: Any, weights: Array | None, r: Array, variables: Array) -> None:
        """Take a new Jacobian, and give the variables their norms and gradients."""
        self.matrix = weighted(matrix, weights)
        if sparse.issparse(matrix):
            variables["norm"] = np.sqrt(self.matrix.multiply(self.matrix).sum(axis=0))
        else:
            signs = (np.sign(scatter(r.size, draw)) for draw in range(DRAWS))
            variables["norm"] = np.sqrt(sum((self.matrix.T @ s) ** 2 for s in signs) / DRAWS)
            self.may_factorise = self.is_direct = False
        self.transposed, self.gram = self.matrix.T, None
        variables["gradient"], self.r = self.transposed @ r, r

    def solve(self, variables: Array, damping: float) -> None:
        """The system is scaled by the columns' norms, and the held variables are masked out."""
        free, norms = variables["hold"] == 0, variables["norm"]
        self.gains = np.where(free, 1 / np.hypot(norms, damping**0.5 * variables["scale"]), 0)
        self.ridge = damping * (variables["scale"] * self.gains) ** 2 + np.where(free, RIDGE, 1)
        fixed = np.where(free, 0, variables["step"])
        gradient = self.transposed @ (self.r + self.matrix @ fixed)
        right = self.gains * gradient
        if not self.is_direct:
            maxiter = PATIENCE if self.may_factorise else self.maxiter
            found, is_unfinished = self._iterate(right, self._resolution(variables), maxiter)
            self.is_direct = is_unfinished and self.may_factorise
        if self.is_direct:
            self.factor = self._factorise()
            found = self.factor(right)
        variables["step"] = fixed - self.gains * found

    def invert(self, vector: Array) -> Array:
        """Roughly, since it only steers the damping and corrects a step."""
        right = self.gains * vector
        return self.gains * (
            self.factor(right) if self.is_direct else self._iterate(right, 0, ROUGH)[0]
        )

    def _iterate(self, right: Array, atol: float, maxiter: int | None) -> tuple[Array, bool]:
        system = LinearOperator((right.size, right.size), self._multiply, dtype=float)
        found, info = cg(system, right, rtol=self.rtol, atol=atol, maxiter=maxiter)
        return found, info != 0

    def fall(self, variables: Array) -> float:
        change = self.matrix @ variables["step"]
        return -dot(change, 2 * self.r + change)

    def _resolution(self, variables: Array) -> float:
        """The scaled gradient's error along a direction in which J is singular but for its own."""
        errors = variables["error"][variables["hold"] == 0]
        spread = math.sqrt(dot(self.r, self.r) / self.r.size)
        return 10 * spread * float(np.median(errors)) if errors.size else 0.0

    def _multiply(self, v: Array) -> Array:
        product = self.transposed @ (self.matrix @ (self.gains * v))
        return np.asarray(self.gains * product + self.ridge * v)

    def _factorise(self) -> Callable[[Array], Array]:
        if self.gram is None:
            self.gram = self.transposed @ self.matrix
        system = diags_array(self.gains) @ self.gram @ diags_array(self.gains) + diags_array(
            self.ridge
        )
        factor = splu(
            system.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
        )
        return factor.solve  # type: ignore[no-any-return]


def weighted(matrix: Any, weights: Array | None) -> Any:
    """Any kind of Jacobian, with its rows multiplied by the weights."""
    if weights is None or isinstance(matrix, np.ndarray):
        return matrix if weights is None else matrix * weights[:, None]
    diagonal = diags_array(weights)
    return (diagonal if sparse.issparse(matrix) else aslinearoperator(diagonal)) @ matrix
