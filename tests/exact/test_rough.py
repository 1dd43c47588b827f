"""Rough values, and few digits: a success must be as near the minimum as they allow."""

import zlib

import numpy as np
import pytest
from scipy.optimize import least_squares

from fastopt import minimize, minimize_many
from fastopt._exact.driver import Driver

T = np.linspace(0, 4, 16)
RNG = np.random.default_rng(0)
SIGNALS = 3 / (1 + RNG.uniform(0.5, 2, (100, 1)) * T) + 0.05 * RNG.normal(size=(100, T.size))
STARTS = np.ones((100, 2))


def model(x):
    return x[:, :1] / (1 + x[:, 1:] * T)


def squares(fitted, y):
    return sum(((fitted - y) ** 2).T)


def jitter(x):
    return np.array([zlib.crc32(row.tobytes()) / 2**31 - 1 for row in x])


ROUGH = {  # with the excess over the minimum that each excuses
    "float32": (lambda x, y: squares(model(x).astype(np.float32), y), 1e-5),
    "rounded": (lambda x, y: squares(model(x).round(4), y), 1e-3),
    "jitter": (lambda x, y: squares(model(x), y) + 1e-4 * jitter(x), 1e-3),
    "faint jitter": (lambda x, y: squares(model(x), y) + 1e-6 * jitter(x), 1e-5),
    "ripple": (lambda x, y: squares(model(x), y) + 1e-5 * np.sin(1e12 * x.sum(1)), 1e-4),
}


@pytest.fixture(scope="module")
def minima():
    fits = [least_squares(lambda x, y: model(x[None])[0] - y, [1, 1], args=(y,)) for y in SIGNALS]
    return np.array([2 * fit.cost for fit in fits])


@pytest.mark.parametrize("name", ROUGH)
def test_many_rough_fits_converge_to_their_roughness(name, minima):
    fun, allowed = ROUGH[name]
    res = minimize_many(fun, STARTS, data=SIGNALS)
    assert res.success.mean() > 0.95
    assert (squares(model(res.x), SIGNALS) - minima)[res.success].max() < allowed


@pytest.mark.parametrize("options", [{}, {"method": "lbfgs"}, {"polish": False, "maxiter": 1000}])
@pytest.mark.parametrize("name", ROUGH)
def test_one_rough_fit(name, options, minima):
    fun, allowed = ROUGH[name]
    for y, least in zip(SIGNALS[:3], minima, strict=False):
        res = minimize(lambda x, y: fun(x[None], y)[0], STARTS[0], args=(y,), **options)
        right = squares(model(res.x[None]), y)[0] - least < allowed
        assert res.reason in ["converged"] * int(right) + ["stalled"] * ("polish" in options)


def test_many_measure_roughness_as_minimize_does():
    fun = ROUGH["faint jitter"][0]
    res = minimize_many(fun, STARTS[:5], data=SIGNALS[:5])
    for x, y in zip(res.x, SIGNALS, strict=False):
        one = minimize(lambda x, y: fun(x[None], y)[0], STARTS[0], args=(y,), method="lbfgs")
        assert np.array_equal(one.x, x)


@pytest.mark.parametrize("deviation", [1e-3, 1e-6, 1e-9])
def test_random_noise_gives_no_false_success(deviation):
    rng = np.random.default_rng(0)

    def fun(x):
        return ((x - [3, 4]) ** 2).sum(1) + deviation * rng.normal(size=len(x))

    res = minimize_many(fun, np.zeros((200, 2)))
    excess = ((res.x - [3, 4]) ** 2).sum(1)
    assert np.isin(res.status, [0, 2]).all()
    assert excess[res.success].max(initial=0) < 10 * deviation
    assert np.median(excess) < deviation


YEARS = np.arange(2000, 2020.0)
POWERS = np.vander(YEARS, 3)
TRENDS = 200 + 0.5 * (YEARS - 2000) + 0.1 * RNG.normal(size=(30, YEARS.size))


def trend(x, y):
    return squares(sum(x[:, k, None] * POWERS[:, k] for k in range(3)), y)


def trend_and_slopes(x, y):
    return trend(x, y), 2 * (x @ POWERS.T - y) @ POWERS


@pytest.mark.parametrize("jac", [None, True])
def test_a_long_valley_in_float32_is_not_taken_for_a_symmetry(jac):
    least = np.polyfit(YEARS - 2010, TRENDS.T, 2, full=True)[1]
    fun = trend_and_slopes if jac else trend
    res = minimize_many(fun, np.zeros((30, 3), np.float32), data=TRENDS, jac=jac)
    assert res.success.mean() > 0.9
    assert (res.fun / least)[res.success].max() < 1.01


def test_a_symmetry_in_float32_still_converges(minima):
    def fun(x, y):
        return squares(x[:, 2:] * model(x[:, :2]), y)

    res = minimize_many(fun, np.ones((20, 3), np.float32), data=SIGNALS[:20])
    assert res.success.all()
    assert res.fun == pytest.approx(minima[:20], rel=1e-4)


def test_many_take_the_steps_of_minimize_in_float32():
    start = np.zeros(3, np.float32)
    res = minimize_many(trend, np.tile(start, (3, 1)), data=TRENDS[:3])
    for x, y in zip(res.x, TRENDS, strict=False):
        one = minimize(lambda x, y: trend(x[None], y)[0], start, args=(y,), method="lbfgs")
        assert np.array_equal(one.x, x)


@pytest.mark.parametrize("n", range(1, 10))
def test_the_points_of_a_narrow_solver_are_float32(n):
    solver, x = Driver(n, narrow=True), np.arange(1.0, n + 1)
    solver.start(x, 5.0, 1 / (x + 2), 5.0, x)
    assert not np.array_equal(solver.point, x)
    assert np.array_equal(solver.point, solver.point.astype(np.float32))


@pytest.mark.parametrize("method", ["adam", "lbfgs"])
@pytest.mark.parametrize("x0", [[1, 0], [1 + 1e-15, 0], [1, 1e-30], [1 + 1e-9, 1e-9]], ids=str)
def test_the_rounding_of_x_at_a_minimum_of_zero_is_no_roughness(method, x0):
    res = minimize(lambda x: (x[0] - 1) ** 2 + 4 * x[1] ** 2, x0, method=method, maxfev=3000)
    assert res.success
