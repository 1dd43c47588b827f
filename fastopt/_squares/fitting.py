"""Takes one fit from the user's function to its answer. Both front doors come here."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import OptimizeWarning

from fastopt._input.layout import Layout
from fastopt._loop.report import wants_result
from fastopt._objective.errstate import honouring
from fastopt._objective.workers import Workers
from fastopt._run.result import Result
from fastopt._squares import derivatives, doubts, messages
from fastopt._squares.doubts import Fitted
from fastopt._squares.problem import Problem
from fastopt._squares.residuals import Point, Residuals
from fastopt._squares.settings import Settings
from fastopt._squares.solver import Solver
from fastopt._types import Array, Tree


class Function:
    """The user's `fun(x, *args)`, where x has the `layout` if it is nested. A `spread` one is a
    model, called as `fun(*args, *x)`, with data `y` and their `weights`. Any `view` is
    applied to what it and its Jacobian return.
    """

    __slots__ = "args", "fun", "layout", "name", "spread", "view", "weights", "y"

    def __init__(
        self,
        fun: Callable[..., Any],
        args: tuple[Any, ...],
        name: Callable[[int], str],
        layout: Layout | None = None,
        y: Array | None = None,
        weights: Array | None = None,
    ) -> None:
        self.fun, self.args, self.name, self.layout = fun, args, name, layout
        self.y, self.weights, self.spread = y, weights, y is not None
        self.view: Callable[[Any], Array] | None = None

    def __call__(self, x: Tree, *args: Any) -> Any:
        return self.call(self.fun, x, args)

    def call(self, function: Callable[..., Any], x: Tree, args: tuple[Any, ...]) -> Any:
        return function(*args, *x) if self.spread else function(x, *args)

    def form(self, x: Array) -> Tree:
        return self.layout.unflatten(x) if self.layout else x

    def flat(self, function: Callable[..., Any]) -> derivatives.Flat:
        """`fun` or `jac`, as a function of the flat x alone."""
        function = honouring(function)
        return lambda x: self.call(function, self.form(x), self.args)

    def viewed(self, flat: derivatives.Flat) -> derivatives.Flat:
        view = self.view
        return (lambda x: view(flat(x))) if view else flat


def fit(function: Function, x0: Array, settings: Settings) -> tuple[Problem, Fitted]:
    """`x0` is never changed."""
    fun, args, spread = honouring(function.fun), function.args, function.spread
    given, workers = None, None
    if function.layout or function.view or settings.jac or settings.workers:
        (fun, given, workers), args, spread = _derive(function, x0, settings), (), False
        fun, given = function.viewed(fun), given and function.viewed(given)
    residuals = Residuals(fun, args, spread, function.y, function.weights, settings.loss)
    problem = Problem(residuals, None, settings, function.name)
    watch = _Watch(problem, function) if settings.callback or settings.verbose > 1 else None
    problem.watch = watch
    try:
        with np.errstate(all="ignore"):  # trial steps and probes go where the model may overflow
            here = _open(problem, x0)
            if workers:
                residuals.prepare = lambda points: workers.prepare(points, function.args)
            if given or settings.sparsity is not None:
                _choose_jacobian(problem, function, given, x0)
            fitted = doubts.settle(problem, problem.descend(x0, here), x0, here)
    finally:
        if workers:
            workers.close()
    if watch and fitted.reason != "stopped":
        watch.close(fitted.solver)
    if fitted.wrong_jac:
        warnings.warn(messages.WRONG_JAC, OptimizeWarning, stacklevel=3)
    if settings.verbose:
        print(messages.message(problem, fitted))
        print(
            f"Function evaluations {problem.nfev}, initial cost {here.cost / 2:.4e}, "
            f"final cost {fitted.solver.here.cost / 2:.4e}."
        )
    return problem, fitted


def _derive(function: Function, x0: Array, settings: Settings) -> tuple[Any, Any, Workers | None]:
    """The function of the flat x, any exact Jacobian, and any workers for differences."""
    fun, jac = function.flat(function.fun), settings.jac
    if callable(jac):
        return fun, function.flat(jac), None
    if jac == "cs" or (jac is None and settings.workers in (None, 1)):
        return fun, jac and derivatives.by_complex_step(fun), None
    layout = function.layout or Layout(x0)
    if jac:
        return *derivatives.by_library(jac, function, layout, function.args, settings.box), None
    picklable = Function(function.fun, (), str, y=function.y)
    workers = Workers(settings.workers, picklable, layout)
    return lambda x: workers.take(x) if workers.has(x) else fun(x), None, workers


def _open(problem: Problem, x0: Array) -> Point:
    here = problem.residuals.at(x0.copy())
    if not math.isfinite(here.cost):
        wrong = np.flatnonzero(~np.isfinite(here.values))
        cause = (
            f"entry {wrong[0]} is {here.values[wrong[0]]}" if wrong.size else "they are too large"
        )
        raise ValueError(f"Residuals are not finite in the initial point: {cause}")
    if not here.values.size:
        raise ValueError("fun returned no residuals")
    if problem.settings.minpack and here.values.size < x0.size:
        raise ValueError(
            f"as in SciPy, method='lm' does not take fewer residuals ({here.values.size}) than "
            f"variables ({x0.size}); leave it out"
        )
    return here


def _choose_jacobian(problem: Problem, function: Function, given: Any, x0: Array) -> None:
    """A curve's is always dense, like its covariance."""
    settings = problem.settings
    if given:
        layout, m = function.layout or Layout(x0), problem.residuals.m
        problem.given = derivatives.Given(given, layout, m, x0, dense=function.spread)
        problem.is_sparse = not problem.given.is_dense
    elif not function.spread:
        problem.use_pattern(x0.size)
    if problem.is_sparse and (settings.minpack or settings.tr_solver == "exact"):
        option = "method='lm'" if settings.minpack else "tr_solver='exact'"
        raise ValueError(f"as in SciPy, {option} takes only dense Jacobians; leave it out")


class _Watch:
    """Prints each step, and tells the callback of it."""

    last: Array | None = None

    def __init__(self, problem: Problem, function: Function) -> None:
        self.problem, self.function, self.callback = problem, function, problem.settings.callback
        self.wants_result = self.callback is not None and wants_result(self.callback)
        if problem.settings.verbose > 1:
            print(f"{'Iteration':>10}{'Total nfev':>12}{'Cost':>14}")

    def __call__(self, solver: Solver) -> bool:
        return self._tell(solver, self.problem.nit + solver.nit, self.problem.nfev + solver.nfev)

    def close(self, solver: Solver) -> None:
        """The last point that it is told of is the answer."""
        if self.last is not None and self.last is not solver.x:
            self._tell(solver, self.problem.nit, self.problem.nfev)

    def _tell(self, solver: Solver, nit: int, nfev: int) -> bool:
        self.last = solver.x
        x, here = self.function.form(solver.x.copy()), solver.here
        value = here.cost / 2
        if self.problem.settings.verbose > 1:
            print(f"{nit:10}{nfev:12}{value:14.4e}")
        if self.callback is None:
            return False
        try:
            if not self.wants_result:
                return self.callback(x) is True
            fun = self.problem.residuals.plain(here).copy()
            found = Result(x=x, fun=fun, cost=value, nit=nit, nfev=nfev)
            return self.callback(intermediate_result=found) is True
        except StopIteration:
            return True
