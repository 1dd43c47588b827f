"""`jac="autograd"`."""

from collections.abc import Callable
from typing import Any, NoReturn

import autograd
import numpy as np
from autograd.extend import defvjp, primitive
from scipy import sparse

from fastopt._objective.libraries.bridge import Bridge, listed
from fastopt._types import Array

_product = primitive(lambda matrix, dense: matrix @ dense)
defvjp(_product, None, lambda _, matrix, dense: lambda g: _like(dense, _product(matrix.T, g)))


def _like(dense: Any, slope: Any) -> Any:
    return slope if autograd.numpy.iscomplexobj(dense) else autograd.numpy.real(slope)


class SparseMatrix:
    """One of SciPy's, with a product that autograd can differentiate. It has none of its own."""

    def __init__(self, matrix: Any) -> None:
        self.matrix, self.shape, self.ndim = matrix, matrix.shape, matrix.ndim

    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, SparseMatrix):
            return SparseMatrix(self.matrix @ other.matrix)
        return _product(self.matrix, other)

    dot = __matmul__

    def __mul__(self, other: Any) -> Any:
        is_product = isinstance(self.matrix, sparse.spmatrix) and getattr(other, "ndim", 0) > 0
        return self @ other if is_product else self._refuse()

    def __len__(self) -> int:
        return int(self.shape[0])

    @property
    def T(self) -> "SparseMatrix":
        return SparseMatrix(self.matrix.T)

    def toarray(self) -> Any:
        return self.matrix.toarray()

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "with jac='autograd', a sparse matrix A in args, data or batches has only A @ w and "
            "A.T @ w. For anything else, use A.toarray()"
        )

    __array__ = __array_ufunc__ = __getitem__ = sum = mean = multiply = _refuse
    __neg__ = __rmul__ = __add__ = __sub__ = __truediv__ = __pow__ = _refuse


class Autograd(Bridge):
    @staticmethod
    def stacked(values: Any) -> Any:
        return autograd.numpy.concatenate([autograd.numpy.ravel(part) for part in listed(values)])

    @staticmethod
    def jacobian(function: Callable[[Any], Any], x: Any) -> Any:
        """By columns, from two reverse passes: not every primitive has a forward rule."""
        push = autograd.differential_operators.make_jvp_reversemode(function)(x)
        return np.column_stack([push(row) for row in np.eye(x.size)])

    def adopt_sparse(self, matrix: Any) -> Any:
        return SparseMatrix(matrix)

    def differentiate(self, x: Array, batch: tuple[Any, ...]) -> tuple[Any, Array]:
        leaves = self.layout.split(x)
        pull_back, value = autograd.make_vjp(self.loss)(leaves, *batch, *self.constants)
        return value, self.layout.join([*map(np.conj, pull_back(np.ones_like(value)))], "jac")


BRIDGE = Autograd
