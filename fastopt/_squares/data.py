"""The data of a curve: `xdata`, `ydata` and `sigma`, and the points that they leave out."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.linalg import LinAlgError, cholesky, solve_triangular

from fastopt._input.arrays import as_array, as_numbers
from fastopt._squares.scans import is_finite
from fastopt._types import Array

FLOAT = np.dtype(float)


def as_reals(value: Any, name: str, dtype: Any = FLOAT) -> Array:
    """With no `dtype`, numbers keep their own, so a memmap is not read."""
    if type(value) is np.ndarray and value.dtype is FLOAT:
        return value
    array = as_array(value, name)
    with suppress(TypeError, ValueError):  # as in SciPy, None is NaN and a time is its count
        array = array.astype(float) if array.dtype.kind in "OUSMm" else array
    array = as_numbers(array, name)
    if array.dtype.kind == "c":
        raise TypeError(f"{name} must be real; join the real and imaginary parts")
    return array.astype(dtype or array.dtype, copy=False)


def read_xdata(xdata: Any) -> Any:
    """As in SciPy, arrays and lists become float64. Of the rest, only pandas' floats do."""
    if isinstance(xdata, np.ndarray | list | tuple):
        try:
            return as_reals(xdata, "xdata")
        except (TypeError, ValueError):
            if np.ma.is_masked(xdata):
                raise
    elif hasattr(xdata, "select_dtypes"):
        return xdata.astype(dict.fromkeys(xdata.select_dtypes("floating").columns, float))
    elif is_column(xdata) and xdata.dtype.kind == "f":
        return xdata.astype(float)
    return xdata


def is_column(xdata: Any) -> bool:
    """Whether it is a Series or an Index, of numbers."""
    return hasattr(xdata, "to_frame") and xdata.dtype.kind in "biuf"


def check_policy(nan_policy: Any) -> None:
    if nan_policy == "propagate":
        raise ValueError("`nan_policy='propagate'` is not supported by this function.")
    if nan_policy not in (None, "raise", "omit"):
        raise ValueError(f"nan_policy must be one of {{None, 'raise', 'omit'}}, not {nan_policy!r}")


def check_finite(array: Any, name: str) -> None:
    if type(array) is np.ndarray and array.dtype is FLOAT and not is_finite(array):
        where = np.argwhere(~np.isfinite(array))[0].tolist()
        value = array[tuple(where)]
        advice = ". To leave such points out, pass nan_policy='omit'" if np.isnan(value) else ""
        raise ValueError(f"The input contains nan or inf: {name}{where} is {value}{advice}")


def known_points(xdata: Any, m: int, at_guess: Callable[[], Any]) -> Array:
    """Which points have no NaN in `xdata`. As in SciPy, they lie along an array's last axis.

    In a table they are its rows, and a NaN counts only if it reaches the model's values.
    """
    is_array = isinstance(xdata, np.ndarray) and xdata.dtype == FLOAT
    if is_array and xdata.shape[-1:] == (m,):
        return np.asarray(~np.isnan(xdata).reshape(-1, m).any(axis=0))
    if not (is_array or hasattr(xdata, "isna")) or xdata.shape[:1] != (m,):
        return np.ones(m, bool)
    gaps = np.reshape(np.isnan(xdata) if is_array else np.asarray(xdata.isna()), (m, -1))
    with np.errstate(all="ignore"):
        return np.asarray(~(gaps.any(axis=1) & np.isnan(as_reals(at_guess(), "the value of f"))))


def weights_of(sigma: Array) -> Array:
    """NaN where `sigma` is no standard deviation. An infinite one gives its point no weight."""
    with np.errstate(all="ignore"):
        return np.where(sigma != 0, 1 / abs(sigma), np.nan)


class Curve:
    """One curve's data: `y`, with `weights` or the `root` of its covariance, or neither.

    Points are omitted only if it is told at which of them `xdata` is `known`.
    """

    weights = root = known = None

    def __init__(self, xdata: Any, y: Array, sigma: Array | None, known: Array | None) -> None:
        m = y.size
        if sigma is not None and sigma.size != 1 and sigma.shape not in ((m,), (m, m)):
            raise ValueError(
                f"sigma has shape {sigma.shape}, but for ydata of shape {y.shape} it must be a "
                f"number, or have shape {(m,)} or {(m, m)}"
            )
        self.xdata, self.y = xdata, np.require(y, float, ["C", "A", "E"])
        if known is not None and not (known := known & ~np.isnan(y)).all():
            self._omit(known)
            if sigma is not None and sigma.size > 1:
                sigma = sigma[np.ix_(*[known] * sigma.ndim)]
        check_finite(self.y, "ydata")
        if sigma is not None:
            self._weigh(np.asarray(sigma, float))

    def _omit(self, known: Array) -> None:
        """As in SciPy, the model gets fewer points; or if it cannot, its values are dropped."""
        self.y = self.y[known]
        if isinstance(self.xdata, np.ndarray) and self.xdata.shape[-1:] == known.shape:
            self.xdata = self.xdata[..., known]
        else:
            self.known = known

    def _weigh(self, sigma: Array) -> None:
        if sigma.ndim == 2 and sigma.size > 1:
            try:
                self.root = cholesky(sigma, lower=True)
            except LinAlgError as error:
                raise ValueError("`sigma` must be positive definite.") from error
            return
        self.weights = weights_of(np.broadcast_to(sigma.ravel(), self.y.shape))
        for i in np.flatnonzero(np.isnan(self.weights))[:1]:
            raise ValueError(f"sigma must be above 0, but it is {sigma.flat[i]} at point {i}")

    def view(self, returned: Any) -> Array:
        """What the model or its `jac` gave, at the known points and whitened by the covariance."""
        values = as_numbers(returned, "the value of f")
        whitened = self.whiten(values, self.known)
        return whitened.astype(values.dtype) if values.dtype == np.float32 else whitened

    def whiten(self, values: Array, known: Array | None = None) -> Array:
        values = values if known is None or not values.ndim else values[known]
        if self.root is None:
            return values
        values = values if values.ndim else np.full(len(self.root), values)
        return np.asarray(solve_triangular(self.root, values, lower=True, check_finite=False))
