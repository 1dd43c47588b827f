"""Whether the user's data can be rounded to float32."""

from typing import Any

import numpy as np
from scipy import sparse

LOSS = 1e-3  # of a column's spread, which is taken as a quarter of its range
ROUNDING = 1e-11  # of its size: a range under this is only the error of arithmetic in float64
SINGLE = np.finfo(np.float32)


def survives_float32(array: Any) -> bool:
    """For a dense or sparse array of numbers. A constant column need only not overflow."""
    if array.dtype.kind == "c":
        return survives_float32(array.real) and survives_float32(array.imag)
    if not array.size or array.dtype.kind not in "iuf" or np.can_cast(array.dtype, np.float32):
        return True
    if sparse.issparse(array):
        array = sparse.csc_array(array.reshape(-1, 1) if array.ndim == 1 else array)
        low, high = (side.toarray().ravel() for side in (array.min(axis=0), array.max(axis=0)))
    else:
        array = np.atleast_1d(array.squeeze())
        array = array[:, None] if array.ndim == 1 else array
        low, high = np.fmin.reduce(array), np.fmax.reduce(array)
    with np.errstate(all="ignore"):
        low, high = low.astype(float), high.astype(float)
        size, extent = np.maximum(-low, high), high - low
        if ((size > SINGLE.max) & (size < np.inf)).any():
            return False
        most = np.maximum(SINGLE.eps / 2 * size, SINGLE.smallest_subnormal)
        doubtful = (extent > ROUNDING * size) & (most > LOSS * extent / 4)
        if not doubtful.any():
            return True
        columns = array[:, doubtful].toarray() if sparse.issparse(array) else array[:, doubtful]
        return not (abs(columns.astype(np.float32) - columns) > LOSS * extent[doubtful] / 4).any()
