"""Answers the quasi-Newton solver's requests, and keeps a record of them."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from fastopt._exact.request import Request
from fastopt._exact.solver import Solver


@dataclass
class Run:
    solver: Solver
    points: list

    @property
    def verdict(self):
        return Request(self.solver.ask())

    @property
    def x(self):
        return self.solver.x


def evaluate(fun, x):
    with np.errstate(all="ignore"):
        f, g = fun(np.array(x, float))
    return float(np.sum(f)), np.array(g, float)


def answer(solver, fun):
    """Do what the solver asks, once."""
    if solver.ask() == Request.MOVED:
        solver.advance()
    else:
        solver.tell(*evaluate(fun, solver.point))


def finish(solver, fun):
    points = []
    while solver.ask() < Request.CONVERGED:
        if solver.ask() != Request.MOVED:
            points.append(solver.point.copy())
        answer(solver, fun)
        assert len(points) < 10_000
    return Run(solver, points)


def started(fun, x0, **options):
    x0 = np.array(x0, float)
    solver, (f, g) = Solver(x0.size, **options), evaluate(fun, x0)
    solver.start(x0, f, g, f, x0)
    return solver


def solve(fun, x0, **options):
    return finish(started(fun, x0, **options), fun)


def certify(fun, x, x0, **options):
    """The verdict on x, in a run that began at x0."""
    x, x0 = np.array(x, float), np.array(x0, float)
    solver = Solver(x.size, memory=0, **options)
    solver.certify(x, *evaluate(fun, x), evaluate(fun, x0)[0], x0)
    return finish(solver, fun)


def rosenbrock(x):
    return optimize.rosen(x), optimize.rosen_der(x)


def beside_a_bowl(first, n):
    """`first` of x[0], plus a bowl whose minimum is at 1 in the other variables."""
    weights = np.geomspace(1, 30, n - 1)

    def fun(x):
        value, slope = first(x[0])
        return value + weights @ (x[1:] - 1) ** 2, np.r_[slope, 2 * weights * (x[1:] - 1)]

    return fun


def least_squares(A, b):
    return lambda x: (((A @ x - b) ** 2).sum() / 2, (A @ x - b) @ A)
