"""`minimize_many`: many independent problems in one call."""

from collections.abc import Callable
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike
from scipy import LowLevelCallable
from scipy.optimize import OptimizeResult

from fastopt._input.options import DIFFERENCES, ManyOptions, merged
from fastopt._many.loop import run
from fastopt._many.reading import read_settings, read_starts, read_table
from fastopt._many.vectorised import Vectorised
from fastopt._objective.binding import read_gradient
from fastopt._objective.lowlevel import LowLevel, as_matrix


def minimize_many(
    fun: Callable[..., Any] | LowLevelCallable,
    x0: ArrayLike,
    args: Any = (),
    jac: Callable[..., Any] | bool | str | None = None,
    bounds: Any = None,
    data: Any = None,
    **options: Unpack[ManyOptions],
) -> OptimizeResult:
    """Minimise many independent problems, each as ``minimize(..., method="lbfgs")`` would.

    Parameters
    ----------
    fun : callable or scipy.LowLevelCallable
        ``fun(x, *rows, *args)`` gets `m` of the unfinished problems: `x` has shape ``(m, n)``,
        and `rows` has their rows of `data`. It returns `m` values. A compiled `fun` gets one
        problem a call, from several threads at once, so it must be thread-safe.
    x0 : array_like, shape (k, n)
        A start for each problem. float32 is kept. It is never changed.
    args : tuple, optional
        More arguments for `fun` and `jac`, which all the problems share.
    jac : callable, True, or {None, "2-point", "3-point", "cs"}
        The ``(m, n)`` gradients; True if `fun` returns ``(values, gradients)``; otherwise finite
        differences, of which each probe is one call for all the problems.
    bounds : (low, high) pairs, or scipy.optimize.Bounds
        Shared, as in `minimize`. For each problem, they are a `Bounds` of ``(k, n)`` arrays, a
        ``(k, n, 2)`` array, or `n` pairs in which a limit may be an array of `k`.
        One-dimensional limits in a `Bounds` always go by variable. Crossed limits are an error.
    data : array, or tuple of arrays
        Each has a row for each problem. A memmap is read a block at a time.

    Other Parameters
    ----------------
    maxiter, maxfev : int
        Each problem's budget of steps and of evaluations. With no budget, 20,000 steps.
    maxtime : float
        The whole call's budget of seconds, which is checked between calls of `fun`.
    method : {"lbfgs", "bfgs"}, default "lbfgs"
        They differ only above 200 variables.
    gtol, tol, l1, memory, diff_scheme
        As in `minimize`.
    hess_inv : bool, default False
        Measure the inverse Hessian of each problem that converges, up to 2³⁰ entries in all. It is
        NaN for the others, where the Hessian is singular, and where a budget left no room.
    batch_size : int, default 512
        The most problems that a Python `fun` gets at once. Raise it if a call has a large fixed
        cost, and lower it if the rows are large.
    threads : int
        A cap on the threads. It does not change the result.
    disp : bool
        Show a progress bar and a summary.

    Returns
    -------
    scipy.optimize.OptimizeResult
        `x`, `fun`, `jac`, `success`, `status`, `reason`, `nit`, `nfev`, `njev` and any `hess_inv`
        have a row for each problem, and `message` sums up. An exception during the run, Ctrl-C
        included, carries the same as ``error.result``, with status 99 for the unfinished problems.

    Examples
    --------
    >>> import numpy as np, fastopt
    >>> def loss(x, cubes):
    ...     return (x[:, 0] ** 3 - cubes) ** 2
    >>> res = fastopt.minimize_many(loss, np.ones((3, 1)), data=[8, 27, 64])
    >>> res.success, res.x[:, 0].round(3)
    (array([ True,  True,  True]), array([2., 3., 4.]))
    """
    keywords: dict[str, Any] = dict(options)
    given = merged(keywords.pop("options", None) or {}, keywords, None)
    args = args if isinstance(args, tuple) else (args,)
    gradient = read_gradient(fun, jac, given.pop("diff_scheme", None), args, DIFFERENCES)
    x = read_starts(x0)
    table = read_table(data, len(x))
    settings = read_settings(x, gradient, bounds, given)
    source: LowLevel | Vectorised
    if isinstance(fun, LowLevelCallable):
        source, rows = LowLevel(fun), as_matrix(table.columns, "data") if table else None
    else:
        source, rows = Vectorised(fun, gradient, args, table, x.dtype), None
    with np.errstate(all="ignore"):  # trial steps and probes go where fun may overflow
        result = run(source, rows, x, settings)
    if settings.disp:
        print(result.message)
    return result
