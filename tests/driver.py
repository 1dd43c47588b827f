"""Answers the driver's requests, and keeps a record of them."""

from dataclasses import dataclass, field

import numpy as np
from scipy import optimize

from fastopt._exact.driver import Driver, Request
from fastopt._input.box import Box
from fastopt._probes.protocol import answer


@dataclass
class Run:
    fun: object
    driver: Driver
    points: list = field(default_factory=list)

    @property
    def verdict(self):
        return self.driver.verdict

    @property
    def x(self):
        return self.driver.x

    def evaluate(self, x):
        self.points.append(x.copy())
        assert len(self.points) < 10_000
        return evaluate(self.fun, x)

    def finish(self):
        with np.errstate(all="ignore"):
            self.driver.run_on(self.evaluate)
        return self

    def inverse(self):
        self.driver.ask_inverse()
        return self.finish().driver.inverse


def evaluate(fun, x):
    with np.errstate(all="ignore"):
        f, g = fun(np.array(x, float))
    return float(np.sum(f)), np.array(g, float)


def new_driver(n, lower=None, upper=None, **options):
    sides = [
        np.full(n, free) if a is None else a for a, free in [(lower, -np.inf), (upper, np.inf)]
    ]
    return Driver(n, box=None if lower is upper is None else Box(*sides), **options)


def started(fun, x, x0=None, fixed=False, **options):
    x, x0 = np.array(x, float), np.array(x if x0 is None else x0, float)
    f0 = evaluate(fun, x0)[0] + np.sum(options.get("l1", 0) * abs(x0))
    driver = new_driver(x.size, **options)
    driver.start(x, *evaluate(fun, x), f0, x0, fixed=fixed)
    return Run(fun, driver)


def solve(fun, x0, **options):
    return started(fun, x0, **options).finish()


def certify(fun, x, x0, **options):
    """The verdict on x, in a run that began at x0."""
    return started(fun, x, x0, fixed=True, memory=0, **options).finish()


def solve_with_breaks(fun, x0, **options):
    """Saves the driver and loads a new one after each request. A doubt would only begin again."""
    run = started(fun, x0, **options)
    while run.driver.request != Request.DONE:
        if not run.driver.is_doubting:
            state, run.driver = run.driver.save(), new_driver(len(x0), **options)
            run.driver.load(state)
        with np.errstate(all="ignore"):
            run.driver.serve(run.evaluate)
    return run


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


def answered(probing, fun):
    """What a generator of probes returns. As in a run, a value that is not finite is infinite."""

    def checked(x):
        f, g = evaluate(fun, x)
        return f if np.isfinite(f) else np.inf, g

    with np.errstate(all="ignore"):
        return answer(probing, checked, lambda x: checked(x)[0])
