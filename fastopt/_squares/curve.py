"""The parameters and options of `curve_fit`, and the fit of one curve."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from fastopt._input import checks
from fastopt._input.box import Box
from fastopt._squares import fitting, messages, result
from fastopt._squares.data import Curve, as_reals
from fastopt._squares.doubts import Fitted
from fastopt._squares.problem import Problem
from fastopt._squares.settings import Settings
from fastopt._types import Array

POSITIONAL = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD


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


def default_start(box: Box | None, n: int) -> Array:
    """SciPy's: 1, or the middle of two bounds, or 1 away from a single bound."""
    if box is None:
        return np.ones(n)
    low, high = np.isfinite(box.lower), np.isfinite(box.upper)
    with np.errstate(invalid="ignore"):
        choices = [(box.lower + box.upper) / 2, box.lower + 1, box.upper - 1]
    return np.asarray(np.select([low & high, low, high], choices, 1.0))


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
