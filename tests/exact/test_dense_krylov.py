"""From 21 to 200 variables, conjugate gradients stand in for the Hessian while all is ordinary."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastopt import minimize, minimize_many
from tests.problems import assert_same_run


def beside_a_bowl(seed, n, first, start):
    """A function of one slanted direction, plus a bowl in the others; and a start."""
    rng = np.random.default_rng(seed)
    axes, centre = np.linalg.qr(rng.normal(size=(n, n)))[0], rng.normal(size=n)
    curvatures = np.r_[0, 10 ** rng.uniform(-1.5, 0, n - 1)]

    def fun(x):
        z = (x - centre) @ axes
        f, slope = first(z[0])
        return 1 + f + curvatures @ z**2 / 2, axes @ (curvatures * z) + slope * axes[:, 0]

    return fun, centre + axes @ np.r_[start, rng.normal(size=n - 1)]


def parabola(z):
    return z * z / 2, z


def double_well(z):
    return z**4 / 4 - z * z / 2, z**3 - z


def inflected(z):
    return z**4 / 4 + z**3 / 3, z**3 + z * z


@pytest.mark.parametrize("n", [100, 200])
def test_an_ordinary_minimum_is_verified_in_fewer_gradients_than_variables(n):
    fun, x0 = beside_a_bowl(0, n, parabola, 1)
    res = minimize(fun, x0, jac=True, method="lbfgs")
    assert res.reason == "converged"
    assert res.fun == pytest.approx(1, abs=1e-12)
    assert res.nfev - res.nit < n / 2


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("height", [1, 1e-3])
@pytest.mark.parametrize(
    ("first", "start", "least"), [(double_well, 0, -1 / 4), (inflected, 0.5, -1 / 12)]
)
def test_a_slanted_saddle_or_inflection_is_left(first, start, least, height, seed):
    fun, x0 = beside_a_bowl(seed, 22 + 2 * seed, lambda z: height * np.array(first(z)), start)
    res = minimize(fun, x0, jac=True, method="lbfgs")
    assert res.reason == "converged"
    assert res.fun == pytest.approx(1 + height * least, abs=1e-9)


def test_a_slanted_asymptote_is_no_minimum():
    fun, x0 = beside_a_bowl(0, 40, lambda z: (np.exp(-z), -np.exp(-z)), 1)
    assert minimize(fun, x0, jac=True).reason == "runaway"


def test_hess_inv_is_still_measured_whole():
    fun, x0 = beside_a_bowl(0, 40, parabola, 1)
    hessian = np.array([fun(row)[1] - fun(0 * row)[1] for row in np.eye(40)])
    res = minimize(fun, x0, jac=True, hess_inv=True)
    assert_allclose(res.hess_inv @ hessian, np.eye(40), atol=1e-5)


@pytest.mark.parametrize(("first", "start"), [(parabola, 1), (double_well, 0)])
def test_it_resumes_from_any_call(first, start):
    fun, x0 = beside_a_bowl(1, 30, first, start)
    whole = minimize(fun, x0, jac=True, method="lbfgs")
    for maxfev in range(10, whole.nfev - 1, 2):
        part = minimize(fun, x0, jac=True, method="lbfgs", maxfev=maxfev)
        res = minimize(fun, x0, jac=True, method="lbfgs", state=part.state)
        assert_same_run(res, whole, counts=False)


def test_a_problem_among_many_owes_nothing_to_the_one_before_it():
    fun, on_saddle = beside_a_bowl(1, 30, double_well, 0)
    starts = np.array([on_saddle, on_saddle + 1, on_saddle, on_saddle + 1])

    def each(xs):
        return tuple(map(np.array, zip(*map(fun, xs), strict=True)))

    res = minimize_many(each, starts, jac=True, batch_size=1)
    assert res.success.all()
    assert_allclose(res.x[2:], res.x[:2], rtol=0)
    assert res.nfev[2:].tolist() == res.nfev[:2].tolist()


def test_forward_differences_are_not_lengthened_where_the_slope_vanishes():
    fun, x0 = beside_a_bowl(0, 15, parabola, 1)
    given, differenced = minimize(fun, x0, jac=True), minimize(lambda x: fun(x)[0], x0)
    assert differenced.reason == "converged"
    assert differenced.nit <= given.nit + 3
