"""`curve_fit`: SciPy's call for fitting a model to data, once or to each of many rows."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeWarning

from fastopt._input import checks
from fastopt._run.result import Result, attach
from fastopt._squares import curve, data, messages, result, start
from fastopt._squares.curves import Curves
from fastopt._squares.many import Many
from fastopt._squares.start import UNBOUNDED


def curve_fit(
    f: Callable[..., Any],
    xdata: Any,
    ydata: ArrayLike,
    p0: Any = None,
    sigma: ArrayLike | None = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: Any = UNBOUNDED,
    method: str | None = None,
    jac: Callable[..., Any] | str | None = None,
    *,
    full_output: bool = False,
    nan_policy: str | None = None,
    **kwargs: Any,
) -> Any:
    """Fit ``f(xdata, *params)`` to `ydata`, as `scipy.optimize.curve_fit` does, or to each row.

    Parameters
    ----------
    f : callable
        The model. For many fits, each parameter is a column of shape ``(k, 1)``, and it returns
        shape ``(k, m)``. One that does not broadcast so, or that mixes rows, is fitted row by row.
    xdata : array_like or object
        What `f` gets first. Numbers are made float64. Many fits share it.
    ydata : array_like of shape (m,), or (..., m) for many fits
        A memmap is read a block at a time.
    p0 : array_like of shape (n,) or (..., n), optional
        The start. In a list of `n` entries, each may be an array with a value for each fit. By
        default it is 1 for each of the parameters of `f`, or a point within the bounds.
    sigma : array_like, optional
        The standard deviations of `ydata`, which broadcast to it; or an ``(m, m)`` covariance.
    absolute_sigma : bool, default False
        Take `sigma` as it is. By default `pcov` is scaled by the residuals' variance.
    check_finite : bool, optional
        With False, `xdata` need not be finite where the model does not need it.
    bounds : (lower, upper), or scipy.optimize.Bounds
        Each side is a number, or takes the forms of `p0`.
    method, jac
        As in `least_squares`, with ``jac(xdata, *params)``. Fits that run together take
        differences, whatever `jac` is.
    full_output : bool, default False
        Return `infodict`, `mesg` and `ier` too.
    nan_policy : {None, "raise", "omit"}
        "omit" leaves out the points at which the data is NaN. Otherwise that is an error; but by
        default, among many fits, it fails only its row.
    **kwargs
        The options of `least_squares`, and `maxfev`, `epsfcn`, `diag` and `col_deriv` as in
        SciPy. For many fits, `disp=True` shows a progress bar, and `threads` caps the threads.

    Returns
    -------
    popt : ndarray of shape (n,), or (..., n)
        The parameters. Among many fits, one that failed has its last.
    pcov : ndarray of shape (n, n), or (..., n, n)
        Their covariance. It is infinite, with one `OptimizeWarning`, where it is singular or the
        fit failed.
    infodict : dict
        SciPy's, with the `reason` of `minimize`. For many fits it has `reason`, `success`, `cost`
        and `nfev`, each of shape ``(...)``.
    mesg : str
        How the fit ended, or a summary of the many.
    ier : int or ndarray
        The `status` of `least_squares`, which is from 1 to 4 after a success.

    Raises
    ------
    RuntimeError
        If a single fit fails. Its `result` has the last parameters, as `x`.

    Examples
    --------
    >>> import numpy as np, fastopt
    >>> t = np.arange(4)
    >>> def decay(t, a, b):
    ...     return a * np.exp(-b * t)
    >>> fastopt.curve_fit(decay, t, [3.0, 1.8, 1.1, 0.7])[0].round(2)
    array([2.99, 0.5 ])
    >>> fastopt.curve_fit(decay, t, [[3.0, 1.8, 1.1, 0.7], [5.0, 1.9, 0.7, 0.2]])[0].round(1)
    array([[3. , 0.5],
           [5. , 1. ]])
    """
    f = checks.function("f", f)
    data.check_policy(nan_policy)
    xdata = data.read_xdata(xdata)
    y, omit = data.as_reals(ydata, "ydata", None), nan_policy == "omit"
    errors = None if sigma is None else data.as_reals(sigma, "sigma", None)
    if not omit and (check_finite is not False or nan_policy):
        data.check_finite(xdata, "xdata")
    if kwargs:
        jac, kwargs = curve.read_options(jac, kwargs)
    if y.ndim > 1:
        curves = Curves(f, xdata, y, p0, errors, bounds, omit)
        if nan_policy == "raise" or (check_finite and not omit):
            curves.check_finite()
        answers = Many(f, curves, method, jac, absolute_sigma, kwargs).run()
        if warning := answers.warning():
            warnings.warn(warning, OptimizeWarning, stacklevel=2)
        return answers.output(full_output)
    if not y.size:
        raise ValueError("`ydata` must not be empty!")
    x = None if p0 is None else start.checked(start.as_start(p0, "p0").ravel(), "p0")
    n = curve.count_parameters(f) if x is None else x.size
    box = start.read_box(bounds, n)
    x = curve.default_start(box, n) if x is None else x
    box = start.check_start(box, x, curve.namer(f))
    settings = curve.settings_for(n, method, jac, box, kwargs)
    if y.size == 1 and not isinstance(jac, str):  # as in SciPy, it stands for every point
        y = np.full(np.size(f(xdata, *x)), y)
    known = data.known_points(xdata, y.size, lambda: f(xdata, *x)) if omit else None
    points = data.Curve(xdata, y, errors, known)
    if settings.minpack and n > points.y.size:
        raise curve.too_few(n, points.y.shape)
    problem, fitted, pcov = curve.fit(f, points, x, settings, absolute_sigma)
    if fitted.reason != "converged":
        error = RuntimeError(f"Optimal parameters not found: {messages.message(problem, fitted)}")
        attach(error, Result(x=fitted.solver.x, reason=fitted.reason, success=False))
        raise error
    if pcov is None:
        pcov, cause = np.full((n, n), np.inf), curve.no_covariance(problem, fitted, absolute_sigma)
        warnings.warn(cause, OptimizeWarning, stacklevel=2)
    if not full_output:
        return fitted.solver.x, pcov
    text, status = messages.message(problem, fitted), result.status(fitted.reason, settings)
    return fitted.solver.x, pcov, result.infodict(problem, fitted), text, status
