"""Measures the rows' residuals by the move of x that would remove them."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from fastopt._types import Array

RIDGE = 1e-10  # of the diagonal, for rows that are redundant
CROWDED = 1e6  # products: a variable that would couple more rows adds only to their lengths
ARRAYS = "data", "indices", "indptr"


class Metric:
    """The inverse of J·diag(units²)·Jᵀ. It is made from the `arrays` of that matrix."""

    def __init__(self, arrays: dict[str, Array]) -> None:
        self.arrays, count = {name: arrays[name] for name in ARRAYS}, len(arrays["indptr"]) - 1
        matrix = sparse.csc_array(tuple(self.arrays.values()), (count, count))
        self.diagonal: Array = matrix.diagonal()
        self.scales = self.diagonal**-0.5
        scaled = sparse.csc_array(self.scales[:, None] * matrix * self.scales)
        self.factor = splu(scaled) if count else None

    @classmethod
    def of(cls, J: Any, units: Array, coupled: Array, least: Array) -> "Metric":
        """Only the `coupled` rows keep their products with one another.

        No row's length is taken to be under its `least`.
        """
        rows = sparse.csr_array(J * units) if sparse.issparse(J) else J * units
        lengths = (rows * rows).sum(axis=1)
        counts = (rows != 0).sum(axis=0)
        is_kept = counts**2 <= max(CROWDED, counts.sum()) if sparse.issparse(J) else 1
        rows = rows * coupled[:, None] * is_kept
        if sparse.issparse(rows):
            (rows := sparse.csr_array(rows)).eliminate_zeros()
        else:
            rows = rows if coupled.all() else sparse.csr_array(rows)
        matrix = sparse.csc_array(rows @ rows.T)
        extra = (lengths - matrix.diagonal()).clip(0) + RIDGE * lengths + least**2
        matrix = sparse.csc_array(matrix + sparse.diags_array(np.where(extra, extra, 1)))
        if not np.isfinite(matrix.data).all():
            matrix = sparse.eye_array(len(extra), format="csc")
        return cls({name: getattr(matrix, name) for name in ARRAYS})

    def __call__(self, residuals: Array) -> Array:
        return (
            self.scales * self.factor.solve(self.scales * residuals) if self.factor else residuals
        )
