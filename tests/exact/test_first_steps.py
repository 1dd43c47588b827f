"""Measured sizes: no variable holds another back, and no first step leaves its basin."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import fastopt
from bench.problems import fields

FINISHED = pytest.mark.parametrize("method", ["adam", "lbfgs"])
JACS = pytest.mark.parametrize("jac", [True, None])


def minimize(fun, x0, jac=True, **options):
    return fastopt.minimize(fun if jac else lambda x: fun(x)[0], x0, jac=jac, **options)


@FINISHED
@pytest.mark.parametrize(
    "problem",
    [fields.smoothing(1000), fields.deblurring(False), fields.deblurring(True), fields.obstacle()],
    ids=lambda problem: problem.name,
)
def test_small_entries_in_a_field_are_not_taken_for_small_units(problem, method):
    posed = {"fun": problem.value_and_grad, "x0": problem.x0, "jac": True, "bounds": problem.bounds}
    theirs = optimize.minimize(**posed, method="L-BFGS-B", tol=0)
    res = fastopt.minimize(**posed, method=method)
    assert res.reason == "converged"
    assert res.fun == pytest.approx(theirs.fun, rel=1e-9)
    assert res.nfev <= 3 * theirs.nfev


@FINISHED
@pytest.mark.parametrize("n", [30, 1000])
def test_and_small_units_still_are(n, method):
    rng = np.random.default_rng(0)
    units, target = 10 ** rng.uniform(-4, 4, n), rng.uniform(1, 2, n)

    def fun(x):
        r = x / units - target
        pull = r + np.roll(r, 1) / 4 + np.roll(r, -1) / 4
        return 1 + r @ pull, 2 * pull / units

    res = minimize(fun, 3 * units, method=method)
    assert res.reason == "converged"
    assert_allclose(res.x / units, target, rtol=1e-5)
    assert res.nfev < 120


@FINISHED
@JACS
@pytest.mark.parametrize("x0", [(0, -12), (0, -6), (1e-9, 9), (1, -25), (0, 300)], ids=str)
def test_a_flat_variable_holds_no_other_back(x0, jac, method):
    def fun(p):
        well = np.exp(-((p[1] - 1) ** 2))
        return (p[0] - 3) ** 2 + 1 - well, np.array([2 * (p[0] - 3), 2 * (p[1] - 1) * well])

    res = minimize(fun, x0, jac, method=method)
    assert res.x[0] == pytest.approx(3)
    assert abs(res.x[1]) <= abs(x0[1])
    assert res.reason == ("converged" if res.fun < 1e-9 else "plateau")


@FINISHED
@JACS
@pytest.mark.parametrize("turns", [0, 1, 16, 1000])
@pytest.mark.parametrize("start", [0.01, 0.1, 0.5, 1, 1.5, 2, 3, 4.5, 5.5, 6.2])
def test_a_cosine_ends_in_the_basin_that_it_began_in(start, turns, jac, method):
    res = minimize(
        lambda x: (np.cos(x[0]), -np.sin(x)), [2 * np.pi * turns + start], jac, method=method
    )
    assert res.reason == "converged"
    assert res.x[0] == pytest.approx(2 * np.pi * turns + np.pi, abs=1e-4)


@FINISHED
@JACS
@pytest.mark.parametrize("centre", [520, 1600, 65_630])
@pytest.mark.parametrize("off", [-8, 4])
@pytest.mark.parametrize("guess", [(100, 12, 10), (30, 20, 0), (300, 8, 40), (1, 12, 1)], ids=str)
def test_a_spectrums_peak_stays_on_the_data(guess, off, centre, jac, method):
    t = centre + np.linspace(-100, 100, 300)

    def model(p):
        z = (t - p[3]) / p[1]
        peak = np.exp(-(z**2) / 2)
        return p[0] * peak + p[2], np.array(
            [peak, p[0] * peak * z**2 / p[1], t**0, p[0] * peak * z / p[1]]
        )

    true = [100, 12, 10, centre]
    y = model(true)[0] + np.random.default_rng(0).normal(size=300)

    def fun(p):
        curve, slopes = model(p)
        return np.sum((curve - y) ** 2), 2 * slopes @ (curve - y)

    res = minimize(fun, [*guess, centre + off], jac, method=method)
    assert res.reason == "converged", res.message
    assert res.fun <= fun(true)[0]
