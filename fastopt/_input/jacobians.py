"""Turns what the user calls a Jacobian into a clean one."""

from typing import Any

import numpy as np
from scipy import sparse

from fastopt._input.arrays import as_numbers, real_view
from fastopt._input.layout import Layout
from fastopt._types import Array


def as_jacobian(found: Any, count: int, layout: Layout, name: str) -> Any:
    """Dense or CSR, over the flat x. The user's has `count` rows: over that, or in x's form."""
    shape = count, layout.size
    if sparse.issparse(found):
        matrix = sparse.csr_array(found.reshape(1, -1) if found.ndim == 1 else found, dtype=float)
    elif layout.form.kind and not isinstance(found, np.ndarray):
        leaves = zip(layout.form.leaves(found, name), layout.leaves, strict=True)
        matrix = np.hstack([_rows(part, name, count, leaf.dtype) for part, leaf in leaves])
    else:
        matrix = _rows(found, name, count, layout.leaves[0].dtype)
    if matrix.shape != shape:
        raise ValueError(f"{name} has shape {np.shape(found)}, but it must have shape {shape}")
    return matrix


def _rows(found: Any, name: str, count: int, dtype: np.dtype[Any]) -> Array:
    """So many rows of real numbers, if that is what the array holds."""
    array = as_numbers(found, name).astype(complex if dtype.kind == "c" else float, order="C")
    fits = count == 1 or array.shape[:1] == (count,)
    return real_view(array).reshape(count, -1) if fits and count else array
