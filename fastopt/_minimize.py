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
    x0 : number, array_like, or dict, list, tuple or dataclass of arrays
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
        The gradient, as a function with the arguments of `fun`; or True if `fun` returns
        ``(value, gradient)``. "jax", "torch" or "autograd" lets that library differentiate `fun`.
        None, "2-point", "3-point" or "cs" takes finite differences, and "spsa" takes two calls a
        step, for a noisy `fun` of many variables.
    hess, hessp : callable, optional
        The Hessian, or its product with a vector. An exact run uses it in place of differences.
    bounds : sequence of (low, high), scipy.optimize.Bounds, or dict of them by key
        None is no limit, and one pair serves all the variables. For several arrays, they go by key
        or in the flattened order. Every evaluation is inside them, and `x0` is clipped.
    constraints : dict, LinearConstraint, NonlinearConstraint, or a list of them
        As in SciPy. SQP or an augmented Lagrangian then takes every step, on all of `data`.
    tol : float, optional
        An exact run has converged once Newton's step would lower `fun` by less than this share
        (1e-10), and move `x` by less than its square root. In a stochastic run, or if it is 0, it
        sets `gtol`.
    callback : callable, optional
        Called after each step as ``callback(xk)``. If its one parameter is named
        `intermediate_result`, it gets `x`, `fun`, `nit` and `epoch`; in a stochastic run that
        `fun` is the latest batch's. StopIteration ends the run.
    options : dict, optional
        Any of the options below. Each may be a keyword instead, and None means left out.

    Other Parameters
    ----------------
    lr : float, or dict by key
        The learning rate. Left out, it is found automatically.
    weight_decay : float, or dict by key, default 0 except in AdamW
        Adds ``weight_decay/2·|x|²`` to the objective. It is decoupled in AdamW, Lion and Muon.
    betas, eps, momentum, dampening, nesterov, amsgrad, alpha, centered, rho, lr_decay, \
initial_accumulator_value, momentum_decay, ns_coefficients, ns_steps, adam_eps, memory
        The method's own options: see its class.
    polish : bool
        Finish with a quasi-Newton method, once the method's own progress slows. It is the default
        with no `lr`, `schedule`, `validation` or decoupled decay; on minibatches of `data` or a
        list, also with no `epochs` or `maxiter`, and it then stops within the rows' noise.
    schedule : str or callable
        A factor on the rate: "constant", "linear", "cosine", "plateau", one from
        `fastopt.schedules`, or a function of the step, counted from 0. The default is constant,
        but linear in a stochastic run with no `lr`.
    l1 : float, or dict by key, default 0
        Adds ``l1·|x|₁`` to the objective, and gives exact zeros.
    clip_norm : float
        The greatest length of the whole gradient, without any frozen array's. When a gradient is
        clipped, `l1` is scaled by the same factor, so that the minimum does not move.
    diff_scheme : str
        Any of the names that `jac` takes, for calls through SciPy, which drops those. It is an
        error beside another `jac`.
    finite_diff_rel_step : float or array_like
        The difference step, as a share of ``abs(x)``. Left out, it suits the noise in `fun`.
    workers : int or map-like callable, default 1
        Shares out the calls of finite differences. It does not change the result.
    threads : int, default OpenMP's limit
        A cap on the threads of a step. It does not change the result.
    data : array, or tuple of arrays with equally many rows
        What batches are cut from: NumPy, memmap, SciPy sparse or pandas. Rows pair by position.
        A list is one array. A dict of arrays comes to `fun` as one argument, a dict.
    batch_size : int, default 128
        The last batch of an epoch may be shorter. Left out, a finish may give `fun` more rows,
        and ``gd`` gives it all of them. One batch that holds every row makes an exact run.
    sampling : {"shuffle", "random", "sequential"}, default "shuffle"
        Each row once an epoch in a new order; drawn with replacement; or in the given order.
    batches : iterable, or callable ``rng -> batch``
        Instead of `data`. A batch that is a tuple is unpacked into arguments. So is a list, as
        from PyTorch's DataLoader, if `fun` cannot take it whole.
    rng : int or numpy.random.Generator
        Fixes the batches.
    comm : mpi4py.MPI.Comm
        Ranks that each hold a shard of `data`.
    epochs, maxiter, maxfev, maxtime
        Hard budgets in epochs, steps, calls of `fun` and seconds. The last two include the
        calls that test for convergence. With none, the method has 20,000 steps; on minibatches of
        `data` it has 20 epochs, or as many more as make 2,000 steps; and an iterator that knows its
        length runs to its end. The finish on minibatches has a budget of its own.

        An epoch is a pass over `data` or an iterable `batches`. In an exact run it is one step.
        Where batches come in no passes (a function, a one-shot iterator or a noisy `fun`), it is
        100 steps.
    gtol : float
        Converged means that no entry of the projected, penalised gradient is above it. It replaces
        the default test, so 0 runs the whole budget, or ``lbfgs`` and ``bfgs`` until they stall.
    ftol, xtol : float
        End the run on so small a relative change in `fun` or `x`: over three steps in a row, or in
        a stochastic run over an epoch. Under SciPy's method names, they act as `tol`.
    validation : callable
        A loss as a function of `x`, called at `x0`, after each epoch and at the end. The `x` where
        it was lowest is returned, however the run ends. If that is `x0`, the run is no success.
    patience : int
        End the run when `validation` has not fallen for this many epochs. An automatic rate is
        lowered during them.
    state : State
        A result's `state`, to continue that run bit for bit. Budgets count from its start,
        and `lr` may change.
    checkpoint : path
        The file in which the state is saved: now and then, at every exit, and on a signal that
        would end the process. `fastopt.load` reads it.
    checkpoint_every : float, default 60
        Seconds between saves.
    resume : bool, default False
        Continue from `checkpoint` if it exists. Otherwise an existing file is an error.
    hess_inv : bool
        Whether a converged exact run measures the inverse Hessian: by default, up to 20 variables.
    disp : bool, default False
        Show a progress bar and a summary, with the best validation loss and its epoch.
    return_all : bool, default False
        Keep the start and every iterate in `allvecs`.

    Returns
    -------
    scipy.optimize.OptimizeResult
        An exception during the run, Ctrl-C included, carries the run so far as ``error.result``.

        x
            The answer, in the form of `x0`.
        fun, jac
            Your function and its gradient at `x`, without the `l1` and `weight_decay` terms: over
            all of `data`, or one pass of an iterable `batches`. The message says if a budget
            allowed only a sample. With other `batches` or a noisy `fun`, they are means over the
            batches of the closing test, or else over the last steps. For a noisy `fun` with no
            gradient, `fun` is a mean of fresh values.
        success, status, reason, message
            Whether the status is 0; the status and a stable word for the ending, for programs;
            and the same for people, with what to try next. The status is 0 for converged, 1 for a
            spent budget, as is normal for a network, 2 for stalled, 3 for non-finite or diverged,
            and 99 for the callback.
        nit, nfev, njev, nhev
            Steps, calls of `fun`, gradients, and any calls of `hess` or `hessp`. Probes and
            closing passes are counted.
        npolish
            How many of the steps were the quasi-Newton finish's.
        hess_inv
            The inverse Hessian at `x`, where it was measured. Where it was not, the names "BFGS",
            "bfgs" and "L-BFGS-B" give an estimate, and the message says so.
        distance
            With `data`: the estimated distance from `x` to a minimum, in standard errors, or NaN.
        multipliers, maxcv
            With constraints: their multipliers, and the largest violation.
        history
            Arrays `step`, `fun` and `lr`, of at most 2,048 entries. In a longer run, an entry
            covers several steps: their mean loss if the run is stochastic, or else their last.
        validation
            With that option: arrays `step` and `fun`, from `x0` to the final `x`. Beyond 2,048
            entries, only the lowest of each few is kept.
        state
            What is needed to resume.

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
