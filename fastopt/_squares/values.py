"""Reads what a model or a residual function returned, where that is not a plain float64 array."""

from typing import Any

import numpy as np

from fastopt._input.arrays import as_numbers
from fastopt._types import Array


def as_real(returned: Any, name: str) -> tuple[Array, float]:
    """An array of float64, and the relative rounding of the type that it had."""
    array = as_numbers(returned, f"the value of {name}")
    if array.dtype.kind == "c":
        raise TypeError(f"{name} must return real numbers; join the real and imaginary parts")
    rounding = np.finfo(array.dtype if array.dtype.kind == "f" else float).eps
    return np.require(array, float, ["C", "A", "E"]), max(float(rounding), np.finfo(float).eps)


def as_values(returned: Any, m: int, is_model: bool) -> tuple[Array, float]:
    """The same with `m` entries, or with any number if that is -1. A model may give a constant."""
    name = "f" if is_model else "fun"
    array, rounding = as_real(returned, name)
    if is_model and array.size != 1 and array.shape != (m,):
        raise ValueError(f"f returned shape {array.shape}, but the data of a fit has shape {(m,)}")
    if is_model:
        return np.broadcast_to(array.ravel(), m).copy(), rounding
    if array.ndim > 1:
        raise ValueError(f"fun must return at most a 1-d array, not shape {array.shape}; ravel it")
    if m not in (-1, array.size):
        raise ValueError(f"fun returned shape {(m,)} at x0, and then shape {array.shape}")
    return array.ravel(), rounding
