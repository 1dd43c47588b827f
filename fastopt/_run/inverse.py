"""`hess_inv` in the forms that SciPy's callers expect."""

from typing import Any

import numpy as np
from scipy.optimize import LbfgsInvHessProduct
from scipy.sparse.linalg import LinearOperator

from fastopt._types import Array


class InverseHessian(np.ndarray[Any, Any]):
    """An array with the methods of the operator that L-BFGS-B returns."""

    def todense(self) -> Array:
        return np.array(self)

    def matvec(self, v: Any) -> Any:
        return self.todense() @ v

    matmat = rmatvec = __call__ = matvec

    def __array_wrap__(self, array: Array, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(np.ndarray)


class LimitedInverse(LinearOperator):  # type: ignore[misc]
    """L-BFGS's, from its `diagonal` and its pairs of s and y."""

    def __init__(self, diagonal: Array, pairs: Array) -> None:
        super().__init__(float, (diagonal.size,) * 2)
        self.root = np.sqrt(diagonal)
        self.whitened = LbfgsInvHessProduct(pairs[:, 0] / self.root, pairs[:, 1] * self.root)

    def _matvec(self, v: Array) -> Any:
        return self.root * self.whitened.matvec(self.root * v.ravel())

    def _adjoint(self) -> "LimitedInverse":
        return self

    def todense(self) -> Any:
        return self @ np.eye(self.shape[0])
