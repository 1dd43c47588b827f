"""Runs any solver on a problem, and judges it from outside."""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from scipy import optimize

from ..problems.problem import Array, Problem
from .smooth import Solver

BUDGET = 20_000
DEFAULT, TIGHT, DENSE = "L-BFGS-B", "L-BFGS-B, tol=0", "BFGS, tol=0"


def scipy_solvers(budget: int = BUDGET) -> dict[str, Solver]:
    """SciPy's default, and its best settings."""
    limits = {"maxiter": budget, "maxfun": budget}
    limited = partial(optimize.minimize, method="L-BFGS-B", options=limits)
    dense = partial(optimize.minimize, method="BFGS", tol=0, options={"maxiter": budget})
    return {DEFAULT: limited, TIGHT: partial(limited, tol=0), DENSE: dense}


def suits(solver: str, problem: Problem) -> bool:
    """BFGS takes no bounds, and its matrix is for few variables."""
    return solver != DENSE or (problem.bounds is None and problem.x0.size <= 200)


class Attempt(NamedTuple):
    """`to_target` counts the evaluations until one met the target: infinite if not solved."""

    fun: float
    to_target: float
    evaluations: int
    success: bool
    false: bool
    reason: str = ""  # fastopt's

    @property
    def solved(self) -> bool:
        return self.to_target < math.inf

    def __str__(self) -> str:
        failure = "" if self.success else f", {self.reason or 'no success'}"
        verdict = ", **false success**" if self.false else failure
        return f"{f'{self.to_target:,}' if self.solved else 'no'} of {self.evaluations:,}{verdict}"


def target(problem: Problem) -> float:
    """The highest value that counts as solved."""
    fall = problem.value_and_grad(problem.x0)[0] - problem.minimum
    return problem.minimum + 1e-5 * abs(problem.minimum) + 1e-7 * min(1, fall)


def attempt(
    problem: Problem,
    solver: Solver,
    x_factor: float | Array = 1.0,
    f_factor: float = 1.0,
    offset: float = 0.0,
    target: Callable[[Problem], float] = target,
) -> Attempt:
    """The solver sees the problem in the given units, and is judged in the problem's own."""
    goal, calls, first = target(problem), 0, math.inf

    def counted(x: Array) -> tuple[float, Array]:
        nonlocal calls, first
        f, g = problem.value_and_grad(x)
        calls += 1
        if f <= goal:
            first = min(first, calls)
        return f, g

    posed = Problem(problem.name, counted, problem.x0, bounds=problem.bounds)
    posed = posed.rescaled(x_factor, f_factor, offset)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        result = solver(posed.value_and_grad, posed.x0, jac=True, bounds=posed.bounds)
        x, success = result.x / x_factor, bool(result.success)
        f = problem.value_and_grad(x)[0]
        solved = f <= goal
        false = success and not solved and _improvable(problem, x, f)
    to_target = min(first, calls) if solved else math.inf
    return Attempt(f, to_target, calls, success, false, result.get("reason", ""))


def _improvable(problem: Problem, x: Array, f: float) -> bool:
    """Whether SciPy's best settings, started at `x`, lower `f` by over 1%."""
    if not math.isfinite(f):
        return True
    enough = f - 0.01 * abs(f)

    def stop(intermediate_result: optimize.OptimizeResult) -> None:
        if intermediate_result.fun < enough:
            raise StopIteration

    solvers = scipy_solvers(5_000)
    return any(
        solvers[name](problem.value_and_grad, x, jac=True, bounds=problem.bounds, callback=stop).fun
        < enough
        for name in (TIGHT, DENSE)
        if suits(name, problem)
    )


class Totals(NamedTuple):
    """The last two are geometric-mean multiples of a reference's evaluations, where both solve."""

    problems: int
    solved: int
    says_so: int
    false: int
    to_target: float
    in_all: float

    @classmethod
    def of(cls, runs: Sequence[Attempt], references: Sequence[Attempt]) -> "Totals":
        both = [(a, b) for a, b in zip(runs, references, strict=True) if a.solved and b.solved]
        return cls(
            len(runs),
            sum(run.solved for run in runs),
            sum(run.solved and run.success for run in runs),
            sum(run.false for run in runs),
            geometric_mean([a.to_target / b.to_target for a, b in both] or [math.nan]),
            geometric_mean([a.evaluations / b.evaluations for a, b in both] or [math.nan]),
        )
