"""The arguments of `curve_fit`, and the fit of one curve."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import LinAlgError, cholesky, solve_triangular

from fastopt._input import checks
from fastopt._input.arrays import as_numbers
from fastopt._input.box import Box
from fastopt._squares import fitting, messages, result
from fastopt._squares.doubts import Fitted
from fastopt._squares.problem import Problem
from fastopt._squares.scans import is_finite
from fastopt._squares.settings import Settings
from fastopt._types import Array

POSITIONAL = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
FLOAT = np.dtype(float)


def parameters(f: Callable[..., Any]) -> list[str]:
    """The names that follow the model's first argument."""
    found = checks.signature(f)
    return [p.name for p in found.parameters.values() if p.kind in POSITIONAL][1:] if found else []


def count_parameters(f: Callable[..., Any]) -> int:
    if not (names := parameters(f)):
        raise ValueError("Unable to determine number of fit parameters from f; give p0")
    return len(names)


def too_few(n: int, shape: tuple[int, ...]) -> TypeError:
    return TypeError(
        f"The number of func parameters={n} must not exceed the number of data "
        f"points={shape[-1]}, which lie along the last axis of ydata's shape {shape}"
    )


def read_options(jac: Any, given: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Turn the options of SciPy's `leastsq` into those of `least_squares`."""
    if "args" in given:
        raise ValueError("'args' is not a supported keyword argument. Bind them with partial")
    if (epsfcn := given.pop("epsfcn", None)) and epsfcn > np.finfo(float).eps:
        given["diff_step"] = epsfcn**0.5
    if (diag := given.pop("diag", None)) is not None:
        given["x_scale"] = 1 / as_reals(diag, "diag")
    given.pop("factor", None)  # MINPACK's first radius; ours is taken from the residuals
    given["maxfev"] = given.get("maxfev") or None
    if given.pop("col_deriv", False) and callable(jac):
        return lambda *arguments: np.transpose(jac(*arguments)), given
    return jac, given


def settings_for(n: int, method: Any, jac: Any, box: Box | None, given: dict[str, Any]) -> Settings:
    """As in SciPy, the method is "lm" unless there are bounds; or here, a robust loss."""
    is_plain = not box and given.get("loss", "linear") == "linear" and "jac_sparsity" not in given
    return Settings(n, method or ("lm" if is_plain else "trf"), jac, box, given)


def namer(f: Callable[..., Any]) -> Callable[[int], str]:
    return lambda j: names[j] if j < len(names := parameters(f)) else f"p[{j}]"


def as_reals(value: Any, name: str, dtype: Any = FLOAT) -> Array:
    """With no `dtype`, it keeps its own, so a memmap is not read."""
    if type(value) is np.ndarray and value.dtype is FLOAT:
        return value
    array = np.asarray(value, float) if getattr(value, "dtype", 0) == np.object_ else value
    array = as_numbers(array, name)
    if array.dtype.kind == "c":
        raise TypeError(f"{name} must be real; join the real and imaginary parts")
    return array.astype(dtype or array.dtype, copy=False)


def read_xdata(xdata: Any, is_library: bool) -> Any:
    """Numbers become float64. A DataFrame stays one, and the model gets anything else as it is."""
    if isinstance(xdata, np.ndarray | list | tuple) or getattr(xdata, "ndim", 0) == 1:
        if is_library and hasattr(xdata, "__dlpack__") and not isinstance(xdata, np.ndarray):
            return xdata
        try:
            return as_reals(xdata, "xdata")
        except (TypeError, ValueError):
            if np.ma.is_masked(xdata):
                raise
    elif hasattr(xdata, "select_dtypes"):
        return xdata.astype(dict.fromkeys(xdata.select_dtypes("number").columns, float))
    return xdata


def default_start(box: Box | None, n: int) -> Array:
    """SciPy's: 1, or the middle of two bounds, or 1 away from a single bound."""
    if box is None:
        return np.ones(n)
    low, high = np.isfinite(box.lower), np.isfinite(box.upper)
    with np.errstate(invalid="ignore"):
        choices = [(box.lower + box.upper) / 2, box.lower + 1, box.upper - 1]
    return np.asarray(np.select([low & high, low, high], choices, 1.0))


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


def known_points(xdata: Any, m: int) -> Array:
    """Which points have no NaN in `xdata`. They lie along its last axis, or a DataFrame's rows."""
    if hasattr(xdata, "select_dtypes") and len(xdata) == m:
        return np.asarray(xdata.notna().all(axis=1))
    if not (isinstance(xdata, np.ndarray) and xdata.dtype == FLOAT and xdata.shape[-1:] == (m,)):
        return np.ones(m, bool)
    return np.asarray(~np.isnan(xdata).reshape(-1, m).any(axis=0))


def weights_of(sigma: Array) -> Array:
    """NaN where `sigma` is no standard deviation. An infinite one gives its point no weight."""
    with np.errstate(all="ignore"):
        return np.where(sigma != 0, 1 / abs(sigma), np.nan)


class Curve:
    """One curve's data: `y`, with `weights` or the `root` of its covariance, or neither."""

    weights = root = known = None

    def __init__(self, xdata: Any, y: Array, sigma: Array | None, omit: bool) -> None:
        m = y.size
        if sigma is not None and sigma.size != 1 and sigma.shape not in ((m,), (m, m)):
            raise ValueError(
                f"sigma has shape {sigma.shape}, but for ydata of shape {y.shape} it must be a "
                f"number, or have shape {(m,)} or {(m, m)}"
            )
        self.xdata, self.y = xdata, np.ascontiguousarray(y, float)
        if omit and not (known := known_points(xdata, m) & ~np.isnan(y)).all():
            self._omit(known)
            if sigma is not None and sigma.size > 1:
                sigma = sigma[np.ix_(*[known] * sigma.ndim)]
        check_finite(self.y, "ydata")
        if self.known is None:
            check_finite(self.xdata, "xdata")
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
        return self.whiten(as_numbers(returned, "the value of f"), self.known)

    def whiten(self, values: Array, known: Array | None = None) -> Array:
        values = values if known is None or not values.ndim else values[known]
        if self.root is None:
            return values
        values = values if values.ndim else np.full(len(self.root), values)
        return np.asarray(solve_triangular(self.root, values, lower=True, check_finite=False))


def fit(
    f: Callable[..., Any], curve: Curve, p0: Array, settings: Settings, absolute: bool
) -> tuple[Problem, Fitted, Array | None]:
    """The fit, and its covariance if it has converged and there is one."""
    function = fitting.Function(f, (curve.xdata,), namer(f), None, curve.y, curve.weights)
    if curve.root is not None or curve.known is not None:
        function.y, function.view = curve.whiten(curve.y), curve.view
    problem, fitted = fitting.fit(function, p0, settings)
    if fitted.reason != "converged":
        return problem, fitted, None
    inverse = fitted.solver.invert(result.curvature_weights(problem, fitted))
    if inverse is not None and not absolute:
        free = curve.y.size - p0.size
        inverse = inverse * (fitted.solver.here.cost / free) if free > 0 else None
    return problem, fitted, inverse


def no_covariance(problem: Problem, fitted: Fitted, absolute: bool) -> str:
    if problem.residuals.m <= fitted.solver.x.size and not absolute:
        return f"{messages.SINGULAR}: there are no more points than parameters"
    return messages.singular(problem, fitted)
