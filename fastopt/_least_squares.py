"""`least_squares`: SciPy's call for a sum of squared residuals."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from scipy.optimize import OptimizeResult

from fastopt._input import checks
from fastopt._squares import fitting, result, start
from fastopt._squares.settings import Settings
from fastopt._squares.start import UNBOUNDED, check_start
from fastopt._types import Tree


def least_squares(
    fun: Callable[..., Any],
    x0: Tree,
    jac: Callable[..., Any] | str = "2-point",
    bounds: Any = UNBOUNDED,
    method: str = "trf",
    ftol: float | None = None,
    xtol: float | None = None,
    gtol: float | None = None,
    x_scale: Any = None,
    loss: Callable[..., Any] | str = "linear",
    f_scale: float = 1.0,
    diff_step: Any = None,
    tr_solver: str | None = None,
    tr_options: Mapping[str, Any] | None = None,
    jac_sparsity: Any = None,
    max_nfev: int | None = None,
    verbose: int = 0,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    callback: Callable[..., Any] | None = None,
    workers: Any = None,
) -> OptimizeResult:
    """Minimise half the sum of the squares of ``fun(x)``, as `scipy.optimize.least_squares` does.

    Parameters
    ----------
    fun : callable
        ``fun(x, *args, **kwargs)`` returns the `m` residuals.
    x0 : array_like of shape (n,), or nested dicts, lists, tuples and dataclasses of arrays
        The start. `fun` gets its form, in float64. It is never changed.
    jac : callable or {"2-point", "3-point", "cs", "jax", "torch", "autograd"}
        A function returns an ``(m, n)`` array, sparse matrix or `LinearOperator`. Forward
        differences turn central where the answer needs it. A library differentiates `fun`.
    bounds : (lower, upper), or scipy.optimize.Bounds
        Each side is a number, or has the form of `x0`. A dict has a pair for each key.
    method : {"trf", "dogbox", "lm"}
        All run Levenberg–Marquardt. "lm" refuses what SciPy's does.
    ftol, xtol, gtol : float, optional
        Stop once the Gauss–Newton step would lower the cost by less than the share `ftol`, or
        change each variable by less than the share `xtol`; or once no entry of the projected
        gradient is above `gtol`. With none given, `ftol` is 1e-12. Rounding is always allowed for.
    x_scale : array_like or "jac", optional
        Each variable's scale in the trust region. By default, the Jacobian's columns give them.
    loss : callable or {"linear", "soft_l1", "huber", "cauchy", "arctan"}
        The cost of a residual is ``f_scale**2 * loss((r / f_scale)**2) / 2``. A function returns
        its values and first two derivatives, in shape ``(3, m)``.
    f_scale : float
        The residual at which a robust loss departs from a square.
    diff_step : array_like, optional
        Fixed relative steps for the differences. By default, they adapt.
    tr_solver : {None, "exact", "lsmr"}
        With a sparse Jacobian, "lsmr" keeps to conjugate gradients, and never factorises it.
    tr_options : dict, optional
        For conjugate gradients: `maxiter`, and the lesser of `atol` and `btol`.
    jac_sparsity : array_like or sparse matrix of shape (m, n), optional
        Where the Jacobian may be nonzero. Differences then probe many variables at once.
    max_nfev : int, optional
        The most points to try, not counting those of differences. By default, ``1000 + 100 n``.
    verbose : {0, 1, 2}
        Print nothing, the ending, or each step too.
    args : tuple, optional
        More arguments for `fun` and `jac`.
    kwargs : dict, optional
        The same, by keyword.
    callback : callable, optional
        After each step, ``callback(x)`` or ``callback(intermediate_result)``. It ends the run by
        raising `StopIteration` or returning True.
    workers : int or map-like callable, optional
        Evaluate the points of differences in parallel, as in `minimize`.

    Returns
    -------
    scipy.optimize.OptimizeResult
        SciPy's fields, with `nit` and the `reason` of `minimize`. `status` is above 0 after a
        success, 0 for a spent budget, -2 for a callback's stop and -3 for any other failure.
        `jac`, `grad` and `active_mask` are over the flattened `x`.

    Examples
    --------
    >>> import fastopt
    >>> res = fastopt.least_squares(lambda x: [10 * (x[1] - x[0] ** 2), 1 - x[0]], [-1.2, 1])
    >>> res.success, res.x.round(6)
    (True, array([1., 1.]))
    """
    fun = checks.function("fun", fun)
    if kwargs:
        fun, jac = partial(fun, **kwargs), partial(jac, **kwargs) if callable(jac) else jac
    x, layout, box = start.read(x0, bounds)
    name = (lambda j: layout.name(j, "x")) if layout else "x[{}]".format
    options = {
        "ftol": ftol,
        "xtol": xtol,
        "gtol": gtol,
        "x_scale": x_scale,
        "loss": None if loss == "linear" else loss,
        "f_scale": f_scale,
        "diff_step": diff_step,
        "tr_solver": tr_solver,
        "tr_options": tr_options,
        "jac_sparsity": jac_sparsity,
        "max_nfev": max_nfev,
        "verbose": verbose or None,
        "callback": callback,
        "workers": workers,
    }
    settings = Settings(x.size, method, jac, check_start(box, x, name), options)
    args = tuple(args) if isinstance(args, Iterable) else (args,)
    function = fitting.Function(fun, args, name, layout)
    problem, fitted = fitting.fit(function, x, settings)
    return result.optimize_result(problem, fitted, function.form(fitted.solver.x))
