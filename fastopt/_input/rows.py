"""Gradients that touch only some rows of a table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastopt._input.arrays import as_array, as_gradient, real_view
from fastopt._kernels.scatter import add_rows, group_rows
from fastopt._types import Array


@dataclass(frozen=True, eq=False)
class Rows:
    """The gradient of some rows of an array; the other rows have none.

    `Optimizer.step` updates only these rows and their state, at a cost that does not depend on
    the size of the table. `minimize` reads it as a dense gradient that is 0 elsewhere.

    Parameters
    ----------
    indices : array_like of int
        Row numbers. Repeats are summed, and negative ones count from the end.
    values : array_like
        The gradient of ``table[indices]``, in its shape.

    Examples
    --------
    >>> import numpy as np, fastopt
    >>> table = np.zeros((3, 2))
    >>> opt = fastopt.Optimizer(table, "sgd", lr=1.0)
    >>> opt.step(fastopt.Rows([2, 2], [[1.0, 2.0], [1.0, 2.0]]))
    >>> table[2]
    array([-2., -4.])
    """

    indices: ArrayLike
    values: ArrayLike

    def summed(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], name: str
    ) -> tuple[Array, Array]:
        """The distinct rows of a table of this shape, and the sum of each one's values."""
        indices = as_array(self.indices, f"the indices of {name}")
        if not shape:
            raise ValueError(f"{name} is Rows, but its parameter is a single number")
        if not indices.size and not np.size(self.values):
            return np.empty(0, np.intp), np.empty((0, *shape[1:]), dtype)
        if indices.size and indices.dtype.kind not in "iu":
            raise TypeError(f"the indices of {name} must be integers, not {indices.dtype}")
        low, high = int(indices.min(initial=0)), int(indices.max(initial=0))
        if low < -shape[0] or high >= shape[0]:
            row = high if high >= shape[0] else low
            raise IndexError(f"{name} has row {row}, which is out of range for {shape[0]} rows")
        values = as_gradient(self.values, indices.shape + shape[1:], dtype, f"the values of {name}")
        values = np.require(values.reshape(indices.size, *shape[1:]), requirements=["C", "A"])
        rows = indices.astype(np.intp).ravel()
        if low < 0:
            rows %= shape[0]
        rows, group = group_rows(rows)
        if len(rows) == len(group):
            return rows, values
        sums = np.empty((len(rows), *shape[1:]), dtype)
        add_rows(real_view(sums), group, real_view(values))
        return rows, sums
