"""`method="bfgs"`, and the default finish that turns dense."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import fastopt
from bench.memory import peak_bytes
from bench.problems.small_networks import physics
from tests.problems import assert_same_run, descend, stop_at


def rotated(n, condition):
    """A bowl around 1 that no scaling of the variables can improve."""
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(n, n)))[0]
    hessian = axes * np.geomspace(1, condition, n) @ axes.T

    def fun(x):
        g = np.einsum("ij,j", hessian, x - 1)
        return np.sum(g * (x - 1)) / 2, g

    return fun


@pytest.mark.parametrize("method", ["bfgs", "BFGS", fastopt.BFGS(memory=3), "adam"])
def test_a_dense_matrix_solves_what_limited_memory_crawls_on(method):
    fun = rotated(250, 1e7)
    res = descend(fun, np.zeros(250), method=method)
    assert res.reason == "converged"
    assert_allclose(res.x, 1, atol=1e-4)
    assert descend(fun, np.zeros(250), method="lbfgs", maxfev=2 * res.nfev).reason == "budget"


def test_it_gains_more_digits_than_scipys_lbfgsb_on_a_small_network():
    problem = physics(seed=7)
    posed = {"fun": problem.value_and_grad, "x0": problem.x0, "jac": True}
    theirs = optimize.minimize(**posed, method="L-BFGS-B", tol=0, options={"maxfun": 1500})
    assert fastopt.minimize(**posed, method="bfgs", maxfev=1500).fun < 0.1 * theirs.fun


@pytest.mark.parametrize(("n", "least", "most"), [(1000, 500, 1100), (10_001, 20, 50)])
def test_it_keeps_one_matrix_and_above_the_limit_none(n, least, most):
    x0 = np.full(n, 1.2)
    peak = peak_bytes(
        lambda: fastopt.minimize(optimize.rosen, x0, (), "bfgs", optimize.rosen_der, maxiter=20)
    )
    assert least < peak / x0.nbytes < most


@pytest.mark.parametrize("stop", [150, 300])
@pytest.mark.parametrize("method", ["bfgs", "adam"])
def test_a_run_resumes_before_and_after_it_turns_dense(method, stop):
    posed = {"fun": rotated(210, 1e7), "x0": np.zeros(210), "method": method, "maxiter": 350}
    part = descend(**posed, callback=stop_at(stop))
    assert_same_run(descend(**posed, state=part.state), descend(**posed))


def test_bounds_hold_as_in_scipy():
    fun, bounds = rotated(220, 1e3), [(0, 0.9), (None, None)] * 110
    theirs = optimize.minimize(fun, np.zeros(220), jac=True, bounds=bounds, tol=0)
    res = descend(fun, np.zeros(220), method="bfgs", bounds=bounds)
    assert res.reason == "converged"
    assert_allclose(res.x, theirs.x, atol=1e-5)
