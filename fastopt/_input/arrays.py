"""Turns what the user calls an array, a gradient or a loss into a clean one."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from fastopt._types import Array

IMAGINARY = 1e-5  # the share of a loss that rounding may leave imaginary, as in z.conj() @ A @ z


def as_array(value: Any, name: str) -> Array:
    """`value` as a NumPy array, not copied if it is one. Tables pair by position."""
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries; fill them or drop them first")
    if hasattr(value, "iloc"):  # pandas: nullable or mixed numeric columns would become objects
        dtypes = value.dtypes if value.ndim == 2 else [value.dtype]
        kinds = {(t.categories.dtype if hasattr(t, "categories") else t).kind for t in dtypes}
        array = value.to_numpy()
        if array.dtype == object and kinds <= set("biuf"):
            if "f" in kinds or np.any(value.isna()):
                array = value.to_numpy(dtype=float, na_value=np.nan)
            else:
                array = array.astype({"b": bool, "u": np.uint64}.get("".join(kinds), np.int64))
        return np.ascontiguousarray(array)
    if hasattr(value, "resolve_conj"):  # PyTorch
        value = value.detach().to_dense()
        value = (value.float() if "bfloat" in str(value.dtype) else value).numpy(force=True)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None
    is_exotic = array.dtype.kind == "V" and np.can_cast(array.dtype, np.float32)  # as bfloat16 is
    return array.astype(np.float32) if is_exotic else array


def as_numbers(value: Any, name: str) -> Array:
    array = value.toarray() if sparse.issparse(value) else as_array(value, name)
    if array.dtype.kind not in "biufc":
        found = type(value).__name__ if value is None or isinstance(value, Mapping) else array.dtype
        raise TypeError(f"{name} must be an array of numbers, not {found}")
    return array


def as_gradient(value: Any, shape: tuple[int, ...], dtype: np.dtype[Any], name: str) -> Array:
    """`value` in the given shape and type. Only axes of length 1 may differ."""
    array = as_numbers(value, name)
    if array.shape != shape:
        if array.squeeze().shape != tuple(n for n in shape if n != 1):
            raise ValueError(f"{name} has shape {array.shape}, but it must have shape {shape}")
        array = array.reshape(shape)
    if array.dtype == dtype:
        return array
    if array.dtype.kind == "c" and dtype.kind != "c":
        raise TypeError(f"{name} is complex, but the parameters are real")
    with np.errstate(over="ignore"):  # an infinity is caught where gradients are checked
        return array.astype(dtype)


def as_scalar(value: Any, name: str = "fun") -> Any:
    """The one number that a user's function returned."""
    if isinstance(value, tuple | list) and len(value) == 2:
        advice = "pass jac=True" if name == "fun" else "return the value alone"
        raise TypeError(f"{name} returned a pair; if that is (value, gradient), {advice}")
    array = as_numbers(value, f"the value of {name}")
    if array.size != 1:
        raise ValueError(f"{name} must return one number, not an array of shape {array.shape}")
    return array.reshape(())[()]


def as_loss(value: Any, name: str = "fun") -> float:
    if isinstance(value, float):  # NumPy's float64 too
        return float(value)
    scalar = as_scalar(value, name)
    if abs(scalar.imag) > IMAGINARY * abs(scalar.real) and np.isfinite(scalar):
        raise TypeError(f"{name} must return a real number, not {scalar}")
    return float(scalar.real)


def real_view(array: Array) -> Array:
    """A contiguous array's memory, as one row of real numbers."""
    return array.ravel("K").view(array.real.dtype)
