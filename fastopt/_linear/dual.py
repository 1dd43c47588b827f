"""Newton's equations for dense rows that are fewer than their columns, by Woodbury's identity.

The rows' inner products are formed once. Each step then factorises a matrix of that size.
"""

from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from fastopt._linear.mean import Curvature, MeanLoss
from fastopt._linear.penalty import Penalty
from fastopt._linear.system import JITTER, LARGEST, Preconditioner, System
from fastopt._types import Array

USUAL = 80  # products with a vector, that conjugate gradients take in a whole run
KERNEL_SPEED = 18  # forming XXᵀ costs one such product for each so many rows,
FACTOR_SPEED = 150  # and a factorisation rows²/width of them, over this
STEPS = 8  # of Newton's method, unless the loss is quadratic
PIECED = "squared_hinge", "huber"  # on these, inexact steps are slow to find each row's piece


class Dual:
    """Of a loss with one class, under a ridge that is the same for every feature."""

    def __init__(self, loss: MeanLoss, ridge: float) -> None:
        self.loss, self.X, self.ridge = loss, loss.model.X, ridge

    @classmethod
    def of(cls, loss: MeanLoss, penalty: Penalty) -> "Dual | None":
        """None unless it applies, and is likely to be the faster."""
        X, (rows, width) = loss.model.X, loss.model.X.shape
        if not (isinstance(X, np.ndarray) and X.dtype == float and X.flags.forc and rows < width):
            return None
        is_whole = loss.ranks.size == loss.thinning == loss.shape[1] == 1 and loss.shift is None
        ridge = penalty.ridge[:width]
        is_uniform = ridge.min() == ridge.max() > 0 and not penalty.ridge[width:].any()
        factors = (2 if loss.is_quadratic else STEPS) * rows**2 / FACTOR_SPEED / width
        is_cheap = rows / KERNEL_SPEED + factors <= USUAL
        pays = rows <= LARGEST and (is_cheap or loss.model.spec.loss in PIECED)
        return (
            cls(loss, ridge.max())
            if is_whole and is_uniform and pays and penalty.is_smooth
            else None
        )

    @cached_property
    def kernel(self) -> Array:
        kernel: Array = self.X @ self.X.T
        return kernel

    @cached_property
    def squares(self) -> Array:
        """Each column's mean square, as a column that has any intercept's too."""
        squares = np.einsum("ij,ij->j", self.X, self.X) / len(self.X)
        return np.append(squares, np.ones(self.loss.shape[0] - len(squares)))[:, None]

    def system(self, hessian: Curvature, ridge: Array) -> "DualSystem | None":
        """None where the ridge is so weak that the identity would lose most of its digits."""
        by_row = hessian.by_row[:, 0]
        condition = by_row @ self.kernel.diagonal() / self.ridge
        return DualSystem(self, hessian, ridge) if 0 < JITTER * condition < 1 else None


class DualSystem(System):
    """It is the preconditioner, so one product with the Hessian checks the step."""

    def __init__(self, dual: Dual, hessian: Curvature, ridge: Array) -> None:
        self.dual, self.by_row = dual, hessian.by_row[:, 0]
        intercept = len(ridge) > dual.X.shape[1]
        super().__init__(hessian, ridge, 0, np.inf, False, lambda: ridge, intercept, len(dual.X))

    def _summarise(self) -> None:
        self.diagonal, self.ridge = self.by_row.sum() * self.dual.squares, self.given

    def _most_hidden(self, classes: int) -> float:
        return 2

    def _preconditioner(self, free: Array | None) -> Preconditioner:
        """Any intercept is eliminated, which centres the columns by the rows' curvatures."""
        X, ridge, total = self.dual.X, self.dual.ridge, self.by_row.sum()
        shares, roots = self.by_row * (self.intercept / total), np.sqrt(self.by_row)
        means, centre = shares @ X, self.dual.kernel @ shares
        centre -= shares @ centre / 2
        matrix = self.dual.kernel - centre
        matrix -= centre[:, None]
        matrix *= np.outer(roots, roots)
        matrix.flat[:: len(matrix) + 1] += ridge
        factor = dpotrf(matrix.T, lower=True, clean=False, overwrite_a=True)[0]

        def precondition(r: Array) -> Array:
            self.dual.loss.charge(1)
            on_intercept = r[len(means) :, 0]
            pull = r[: len(means), 0] - means * on_intercept.sum()
            duals = roots * dpotrs(factor, roots * (X @ pull - means @ pull), lower=True)[0]
            w = (pull - duals @ X + duals.sum() * means) / ridge
            return np.append(w, on_intercept / total - means @ w)[:, None]

        return precondition
