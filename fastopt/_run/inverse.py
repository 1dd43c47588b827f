"""`hess_inv` in the forms that SciPy's callers expect."""

from typing import Any

import numpy as np
from scipy.linalg.blas import dspmv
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


class Estimate(LinearOperator):  # type: ignore[misc]
    """A quasi-Newton model's, which keeps the model's own arrays."""

    def _adjoint(self) -> "Estimate":
        return self

    def todense(self) -> Any:
        return self @ np.eye(self.shape[0])


class PackedInverse(Estimate):
    """BFGS's, from the rows of its lower triangle."""

    def __init__(self, packed: Array, size: int) -> None:
        super().__init__(float, (size, size))
        self.packed = packed

    def _matvec(self, v: Array) -> Any:
        return dspmv(self.shape[0], 1, self.packed, v.ravel())


class LimitedInverse(Estimate):
    """L-BFGS's, from its `diagonal` and its pairs of s and y."""

    def __init__(self, diagonal: Array, pairs: list[Array]) -> None:
        super().__init__(float, (diagonal.size,) * 2)
        self.root, self.pairs = np.sqrt(diagonal), pairs

    def _matmat(self, V: Array) -> Any:
        s, y = np.reshape(self.pairs, (-1, 2, self.root.size)).transpose(1, 0, 2)
        whitened, root = LbfgsInvHessProduct(s / self.root, y * self.root), self.root[:, None]
        return root * whitened.matmat(root * V)
