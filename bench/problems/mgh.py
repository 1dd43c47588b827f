"""Smooth test functions, most of them from Moré, Garbow and Hillstrom.

"Testing unconstrained optimization software", ACM Transactions on Mathematical Software 7 (1981).
Each private function gives the residuals of the points in the columns of ``x``.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy import arctan, cos, exp, pi, sin, sqrt, vstack

from .problem import Array, Problem, least_squares


def rosenbrock(n: int = 2) -> Problem:
    """The chained Rosenbrock function, as in SciPy, from (-1.2, 1, -1.2, ...)."""

    def value_and_grad(x: Array) -> tuple[float, Array]:
        valley, miss = x[1:] - x[:-1] ** 2, x[:-1] - 1
        grad = np.zeros_like(x)
        grad[:-1] = 2 * miss - 400 * x[:-1] * valley
        grad[1:] += 200 * valley
        return float(100 * valley @ valley + miss @ miss), grad

    return Problem(f"rosenbrock-{n}", value_and_grad, np.resize([-1.2, 1.0], n))


def quadratic(n: int = 50, condition: float = 1e2, seed: int = 0) -> Problem:
    """A randomly rotated quadratic with log-spaced eigenvalues, from a random start."""
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.standard_normal((n, n)))[0]
    hessian = rotation * np.geomspace(1, condition, n) @ rotation.T
    solution, x0 = rng.standard_normal((2, n))
    return _bowl(f"quadratic-{n}-{condition:g}", hessian, solution, x0)


def far_minimum(n: int = 10, distance: float = 1e3) -> Problem:
    """A mild quadratic whose minimum is ``distance`` from the zero start in every coordinate."""
    hessian = np.diag(np.geomspace(1, 10, n))
    return _bowl("far-minimum", hessian, np.full(n, distance), np.zeros(n))


def classics() -> list[Problem]:
    """The problems that every method is expected to solve with no learning rate."""
    return [
        *(rosenbrock(n) for n in (2, 5, 30)),
        least_squares("beale", _beale, [1, 1]),
        least_squares("wood", _wood, [-3, -1, -3, -1]),
        least_squares("powell-singular", _powell_singular, [3, -1, 0, 1]),
        quadratic(50, 1e2),
        quadratic(50, 1e4),
        far_minimum(),
    ]


def problems() -> list[Problem]:
    """The classics and the rest of the set, some of it beyond any first-order method.

    Where the standard start leads to a local minimum, ``minimum`` is still the global one.
    """
    j = np.arange(1, 11)
    t = j / 11
    table: list[tuple[Any, Any, float]] = [
        (_freudenstein_roth, [0.5, -2], 0),  # a local minimum of 48.9842
        (_powell_badly_scaled, [0, 1], 0),
        (_brown_badly_scaled, [1, 1], 0),
        (_jennrich_sampson, [0.3, 0.4], 124.362182356),
        (_helical_valley, [-1, 0, 0], 0),
        (_bard, [1, 1, 1], 8.21487730658e-3),
        (_gaussian, [0.4, 1, 0], 1.12793276962e-8),
        (_gulf, [5, 2.5, 0.15], 0),
        (_box, [0, 10, 20], 0),
        (_brown_dennis, [25, 5, -5, -1], 85822.2016264),
        (_biggs, [1, 2, 1, 1, 1, 1], 0),  # a saddle of 5.65565e-3
        (_watson, np.zeros(6), 2.28767005355e-3),
        (_extended_rosenbrock, np.resize([-1.2, 1], 10), 0),
        (_extended_powell, np.resize([3, -1, 0, 1], 12), 0),
        (_penalty_1, j, 7.08765146709e-5),
        (_penalty_2, np.full(10, 0.5), 2.93660537457e-4),
        (_variably_dimensioned, 1 - j / 10, 0),
        (_trigonometric, np.full(10, 0.1), 0),  # a local minimum of 2.79506e-5
        (_brown_almost_linear, np.full(10, 0.5), 0),
        (_boundary_value, t * (t - 1), 0),
        (_integral_equation, t * (t - 1), 0),
        (_broyden_tridiagonal, -np.ones(10), 0),
        (_broyden_banded, -np.ones(10), 0),
        (_linear_full_rank, np.ones(10), 10),
        (_linear_rank_1, np.ones(10), 190 / 41),
        (_chebyquad, np.arange(1, 9) / 9, 3.51687372568e-3),
    ]
    return classics() + [
        least_squares(residuals.__name__[1:].replace("_", "-"), residuals, x0, minimum)
        for residuals, x0, minimum in table
    ]


def _bowl(name: str, hessian: Array, solution: Array, x0: Array) -> Problem:
    def value_and_grad(x: Array) -> tuple[float, Array]:
        grad = hessian @ (x - solution)
        return float(grad @ (x - solution)) / 2, grad

    return Problem(name, value_and_grad, x0)


def _count(m: int) -> Array:
    """1, ..., m as a column."""
    return np.arange(1.0, m + 1)[:, None]


def _neighbours(x: Any) -> tuple[Any, Any]:
    """The entries before and after each entry, with zeros past the ends."""
    zero = np.zeros_like(x[0])
    return vstack([zero, x[:-1]]), vstack([x[1:], zero])


def _beale(x: Any) -> Any:
    return [y - x[0] * (1 - x[1] ** i) for i, y in enumerate((1.5, 2.25, 2.625), 1)]


def _wood(x: Any) -> Any:
    a, b, c, d = x
    valleys = [10 * (b - a * a), 1 - a, sqrt(90) * (d - c * c), 1 - c]
    return [*valleys, sqrt(10) * (b + d - 2), (b - d) / sqrt(10)]


def _powell_singular(x: Any) -> Any:
    a, b, c, d = x
    return vstack([a + 10 * b, sqrt(5) * (c - d), (b - 2 * c) ** 2, sqrt(10) * (a - d) ** 2])


def _freudenstein_roth(x: Any) -> Any:
    a, b = x
    return [a - 13 + ((5 - b) * b - 2) * b, a - 29 + ((b + 1) * b - 14) * b]


def _powell_badly_scaled(x: Any) -> Any:
    return [1e4 * x[0] * x[1] - 1, exp(-x[0]) + exp(-x[1]) - 1.0001]


def _brown_badly_scaled(x: Any) -> Any:
    return [x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2]


def _jennrich_sampson(x: Any) -> Any:
    i = _count(10)
    return 2 + 2 * i - exp(i * x[0]) - exp(i * x[1])


def _helical_valley(x: Any) -> Any:
    turns = arctan(x[1] / x[0]) / (2 * pi) + 0.5 * (x[0].real < 0)
    return [10 * (x[2] - 10 * turns), 10 * (sqrt(x[0] ** 2 + x[1] ** 2) - 1), x[2]]


def _bard(x: Any) -> Any:
    y = np.array([14, 18, 22, 25, 29, 32, 35, 39, 37, 58, 73, 96, 134, 210, 439])[:, None] / 100
    u = _count(15)
    return y - x[0] - u / ((16 - u) * x[1] + np.minimum(u, 16 - u) * x[2])


def _gaussian(x: Any) -> Any:
    tail = [9, 44, 175, 540, 1295, 2420, 3521]
    y = np.array([*tail, 3989, *tail[::-1]])[:, None] / 1e4
    return x[0] * exp(-x[1] * ((8 - _count(15)) / 2 - x[2]) ** 2 / 2) - y


def _gulf(x: Any) -> Any:
    t = _count(99) / 100
    gap = 25 + (-50 * np.log(t)) ** (2 / 3) - x[1]
    return exp(-((gap * np.sign(gap.real)) ** x[2]) / x[0]) - t


def _box(x: Any) -> Any:
    t = _count(10) / 10
    return exp(-t * x[0]) - exp(-t * x[1]) - x[2] * (exp(-t) - exp(-10 * t))


def _brown_dennis(x: Any) -> Any:
    t = _count(20) / 5
    return (x[0] + t * x[1] - exp(t)) ** 2 + (x[2] + x[3] * sin(t) - cos(t)) ** 2


def _biggs(x: Any) -> Any:
    t = _count(13) / 10
    y = exp(-t) - 5 * exp(-10 * t) + 3 * exp(-4 * t)
    return x[2] * exp(-t * x[0]) - x[3] * exp(-t * x[1]) + x[5] * exp(-t * x[4]) - y


def _watson(x: Any) -> Any:
    t, degree = _count(29) / 29, np.arange(len(x))
    misfit = degree * t ** (degree - 1) @ x - (t**degree @ x) ** 2 - 1
    return vstack([misfit, x[0], x[1] - x[0] ** 2 - 1])


def _extended_rosenbrock(x: Any) -> Any:
    return vstack([10 * (x[1::2] - x[::2] ** 2), 1 - x[::2]])


def _extended_powell(x: Any) -> Any:
    return _powell_singular([x[i::4] for i in range(4)])


def _penalty_1(x: Any) -> Any:
    return vstack([sqrt(1e-5) * (x - 1), (x * x).sum(0) - 0.25])


def _penalty_2(x: Any) -> Any:
    i = _count(len(x))
    e, y = exp(x / 10), exp(i / 10)
    weak = vstack([e[1:] + e[:-1] - y[1:] - y[:-1], e[1:] - exp(-0.1)])
    return vstack([x[0] - 0.2, sqrt(1e-5) * weak, (i[::-1] * x * x).sum(0) - 1])


def _variably_dimensioned(x: Any) -> Any:
    total = (_count(len(x)) * (x - 1)).sum(0)
    return vstack([x - 1, total, total**2])


def _trigonometric(x: Any) -> Any:
    return len(x) - cos(x).sum(0) + _count(len(x)) * (1 - cos(x)) - sin(x)


def _brown_almost_linear(x: Any) -> Any:
    return vstack([x[:-1] + x.sum(0) - len(x) - 1, x.prod(0) - 1])


def _boundary_value(x: Any) -> Any:
    h = 1 / (len(x) + 1)
    before, after = _neighbours(x)
    return 2 * x - before - after + h * h * (x + h * _count(len(x)) + 1) ** 3 / 2


def _integral_equation(x: Any) -> Any:
    h = 1 / (len(x) + 1)
    t = h * _count(len(x))
    kernel = np.minimum(t, t.T) * (1 - np.maximum(t, t.T))
    return x + h / 2 * kernel @ (x + t + 1) ** 3


def _broyden_tridiagonal(x: Any) -> Any:
    before, after = _neighbours(x)
    return (3 - 2 * x) * x - before - 2 * after + 1


def _broyden_banded(x: Any) -> Any:
    n = len(x)
    band = np.tri(n, k=1) - np.tri(n, k=-6) - np.eye(n)
    return x * (2 + 5 * x * x) + 1 - band @ (x * (1 + x))


def _linear_full_rank(x: Any) -> Any:
    return np.eye(20, len(x)) @ x - x.sum(0) / 10 - 1


def _linear_rank_1(x: Any) -> Any:
    return _count(20) * (_count(len(x)) * x).sum(0) - 1


def _chebyquad(x: Any) -> Any:
    z = 2 * x - 1
    residuals, previous, chebyshev = [], np.ones_like(z), z
    for degree in range(1, len(x) + 1):
        integral = 0 if degree % 2 else 1 / (1 - degree**2)
        residuals.append(chebyshev.mean(0) - integral)
        previous, chebyshev = chebyshev, 2 * z * chebyshev - previous
    return residuals
