"""`minimize`: SciPy's call."""

from collections.abc import Callable, Mapping
from typing import Any, Unpack

import numpy as np
from scipy import LowLevelCallable
from scipy.optimize import OptimizeResult
from scipy.optimize import minimize as scipys_minimize  # bound now: a caller may put ours there

from fastopt import _scipy_call
from fastopt._checkpoint.checkpoint import Checkpoint
from fastopt._input.checks import UNLIMITED
from fastopt._input.options import Options, merged
from fastopt._loop.differencing import read_eps
from fastopt._loop.loop import run
from fastopt._loop.reading import read_problem
from fastopt._methods import Method, configure
from fastopt._objective.binding import adapt, bind, read_gradient, running
from fastopt._objective.ranks import Ranks, Solo
from fastopt._types import Tree


def minimize(  # type: ignore[misc]  # `tol` is an option too
    fun: Callable[..., Any] | LowLevelCallable,
    x0: Tree,
    args: Any = (),
    method: str | Method | Callable[..., Any] | None = "adam",
    jac: Callable[..., Any] | bool | str | None = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: float | None = None,
    callback: Callable[..., Any] | None = None,
    options: Mapping[str, Any] | None = None,
    **more: Unpack[Options],
) -> OptimizeResult:
    """Minimise a function by a gradient method, on all the data or on minibatches.

    Parameters
    ----------
    fun : callable or scipy.LowLevelCallable
        ``fun(x, *batch, *args)`` returns a number: with batches, the batch's mean loss.
        A compiled one is ``double (intptr_t n, double *x, double *grad, double *row, void
        *user_data)``. It writes the gradient too, and is called for each row, on one thread.
    x0 : number, array_like, or dict, list or tuple of arrays
        The start, which is never changed. `fun`, `jac`, `callback` and the result see its form.
        float32, float64 and complex are kept; integers become float64.
    args : tuple, optional
        More arguments for `fun` and `jac`.
    method : str or Method, default "adam"
        ``sgd``, ``gd``, ``momentum``, ``nesterov``, ``adagrad``, ``rmsprop``, ``adadelta``,
        ``adam``, ``amsgrad``, ``adamw``, ``adamax``, ``nadam``, ``radam``, ``lion``,
        ``muon``, ``lbfgs``, ``bfgs``, or an instance such as ``Adam(betas=(0.8, 0.99))``.
        SciPy's names work too, with their options. SciPy itself runs those that use no gradient,
        and a callable.
    jac : callable, True, None or str
        The gradient, or True if `fun` returns ``(value, gradient)``. "jax", "torch" or "autograd"
        lets that library differentiate `fun`. None, "2-point", "3-point" or "cs" takes finite
        differences, and "spsa" takes two calls a step, for a noisy `fun` of many variables.
    hess, hessp : callable, optional
        The Hessian, or its product with a vector. An exact run uses it in place of differences.
    bounds : sequence of (low, high), scipy.optimize.Bounds, or dict of them by key
        Every evaluation is inside them. A start outside is clipped.
    constraints : dict, LinearConstraint, NonlinearConstraint, or a list of them
        As in SciPy. SQP or an augmented Lagrangian then takes every step, on all of `data`.
    tol : float, optional
        In an exact run, the share of `fun` that is a negligible fall (1e-10); its root is the
        negligible share of `x`. In a stochastic run, or if it is 0, it sets `gtol`.
    callback : callable, optional
        Called after each step as ``callback(xk)``, or as ``callback(intermediate_result)`` with
        `x`, `fun`, `nit` and `epoch`. It may raise StopIteration.
    options : dict, optional
        Any of the options below, which may also be keywords.

    Other Parameters
    ----------------
    lr : float, or dict by key
        The learning rate. Left out, it is found automatically.
    weight_decay, betas, eps, momentum, dampening, nesterov, amsgrad, alpha, centered, rho, \
lr_decay, initial_accumulator_value, momentum_decay, ns_coefficients, ns_steps, adam_eps, memory
        The method's own options: see its class.
    polish : bool
        Finish with a quasi-Newton method, once the method's own progress slows. It is the default
        with no `lr`, `schedule`, `validation` or decoupled decay; on minibatches of `data` or a
        list, also with no `epochs` or `maxiter`, and it then stops within the rows' noise.
    hess_inv : bool
        Whether a converged exact run measures the inverse Hessian: by default, up to 20 variables.
    schedule : str or callable
        A factor on the rate: ``"constant"``, ``"linear"``, ``"cosine"``, one from
        `fastopt.schedules`, or a function of the step, counted from 0.
    clip_norm : float
        The gradient is scaled down to this norm when it is longer.
    l1 : float, or dict by key
        Minimise ``fun + l1·|x|₁``, with exact zeros.
    data : array, or tuple of arrays with equally many rows
        What batches are cut from: NumPy, memmap, SciPy sparse or pandas.
    batch_size : int, default 128
        Left out, a finish may give `fun` more rows. With ``gd``, all of them.
        One batch that holds every row makes an exact run.
    epochs : int
        Passes over `data` or `batches`.
    sampling : {"shuffle", "random", "sequential"}, default "shuffle"
    batches : iterable, or callable ``rng -> batch``
        Instead of `data`. A batch that is a tuple is unpacked into arguments.
    rng : int or numpy.random.Generator
        Fixes the batches.
    diff_scheme : str
        Like `jac`, for calls through SciPy, which drops those names.
    finite_diff_rel_step : float or array_like
        The difference step, as a share of ``abs(x)``. Left out, it suits the noise in `fun`.
    workers : int or map-like callable
        Shares out the calls of finite differences. It does not change the result.
    maxiter, maxfev, maxtime
        Hard budgets in steps, calls of `fun` and seconds. With none, the method has 20,000 steps,
        or with minibatches of `data` 20 epochs and at least 2,000 steps.
    gtol : float
        Converged means that no entry of the gradient is above it. It replaces the default
        test, so 0 runs the whole budget.
    ftol, xtol : float
        End the run on so small a relative change in `fun` or `x`.
    validation : callable
        A loss as a function of `x`, called each epoch. Its best `x` is returned.
    patience : int
        Stop when `validation` has not fallen for this many epochs.
    state : State
        A result's `state`, to continue that run bit for bit. Budgets count from its start,
        and `lr` may change.
    checkpoint : path
        Where the state is saved, every `checkpoint_every` seconds (60), at every exit, and on
        SIGTERM or SIGHUP. `fastopt.load` reads it.
    resume : bool
        Continue from `checkpoint` if it exists. Otherwise an existing file is an error.
    disp : bool
        Show a progress bar and a summary.
    return_all : bool
        Keep every iterate in `allvecs`.
    threads : int
        A cap on the threads of a step.
    comm : mpi4py.MPI.Comm
        Ranks that each hold a shard of `data`.

    Returns
    -------
    scipy.optimize.OptimizeResult
        `x`, with `fun` and `jac` there over all of `data`; `nit`, `npolish`, `nfev`, `njev`;
        `hess_inv` if it was measured; with `data`, the `distance` to a minimum in standard errors;
        with constraints, their `multipliers` and the largest violation `maxcv`;
        `success`, `message`, `status` and `reason`, which is a stable word for the ending;
        `history` (`step`, `fun`, `lr`); and `state`. The status is 0 for converged, 1 for a spent
        budget, as is normal for a network, 2 for stalled, 3 for non-finite or diverged, and 99 for
        the callback. An exception during the run, Ctrl-C included, carries the run so far as
        ``error.result``.

    Examples
    --------
    >>> import numpy as np, fastopt
    >>> from scipy.optimize import rosen
    >>> res = fastopt.minimize(rosen, [-1.2, 1], method="adam")
    >>> res.success, res.x.round(3)
    (True, array([1., 1.]))

    Least squares on minibatches:

    >>> def loss(w, X, y):
    ...     r = X @ w - y
    ...     return r @ r / len(y), 2 * X.T @ r / len(y)
    >>> X = np.random.default_rng(0).normal(size=(1000, 2))
    >>> fastopt.minimize(loss, [0, 0], jac=True, data=(X, X @ [3, -1]), rng=0).x.round(2)
    array([ 3., -1.])
    """
    if _scipy_call.is_handed_back(method):
        given = merged(options or {}, more, None)
        common = hess, hessp, bounds, constraints, tol, callback, given
        return scipys_minimize(fun, x0, args, method, jac, *common)
    comm = more.get("comm", (options or {}).get("comm"))
    ranks = Solo() if comm is None else Ranks(comm)
    checkpoint = None
    try:
        given = merged(options or {}, more, tol)
        if isinstance(method, str) and method.lower() == "gd" and given.get("data") is not None:
            given.setdefault("batch_size", UNLIMITED)
        if type(fun).__name__ == "MemoizeJac" and getattr(jac, "__self__", None) is fun:
            fun, jac = vars(fun)["fun"], True  # SciPy's cache is keyed on x, and blind to batches
        args = args if isinstance(args, tuple) else (args,)
        gradient = read_gradient(fun, jac, given.pop("diff_scheme", None), args)
        if name := _scipy_call.scipys_name(method):
            given = _scipy_call.translated(name, given, gradient, x0)
            method = "bfgs" if name == "bfgs" else "lbfgs"
        read_eps(given, gradient, method or "adam")
        method, clean = configure(method or "adam", given, Options)
        if "checkpoint" in clean and not ranks.rank:
            checkpoint = Checkpoint(clean)
        problem, feed, start = read_problem(
            fun,
            gradient,
            x0,
            method,
            adapt(clean, gradient),
            bounds,
            constraints,
            (hess, hessp),
            args,
            name,
            callback,
            ranks,
            checkpoint,
        )
        feed.suit(fun, args)
        objective = bind(
            fun,
            gradient,
            args,
            clean,
            problem.seed,
            problem.layout,
            feed,
            ranks,
            problem.box,
            start.x,
            problem.automatic,
            problem.calls_only_fun,
        )
        # Trial steps and probes go where fun may overflow, and the result reports what matters.
        with np.errstate(all="ignore"), running(objective):
            return run(problem, ranks.join(objective), start, checkpoint)
    except BaseException as error:
        ranks.fail(error)
        raise
    finally:
        if checkpoint:
            checkpoint.close()


Method._minimize = minimize  # so that an instance can be SciPy's method=
