"""Points that look like minima and are not, the reverse, and Hessians that cannot be trusted."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import fastopt
from tests import driver

FINISHED = pytest.mark.parametrize("method", ["adam", "lbfgs"])
COUNTS = pytest.mark.parametrize("n", [2, 21, 201])
JACS = pytest.mark.parametrize("jac", [True, None])


def minimize(fun, x0, jac=True, **options):
    """`fun` gives its gradient too, which is withheld unless `jac`."""
    with np.errstate(all="ignore"):
        return fastopt.minimize(fun if jac else lambda x: fun(x)[0], x0, jac=jac, **options)


def oblique(first, n):
    """`first` of x[0] + x[1], in a bowl in all the other directions."""
    weights = np.linspace(1, 10, n - 2)

    def fun(x):
        (f, slope), gap, rest = first(x[0] + x[1]), x[0] - x[1], x[2:] - 1
        g = np.r_[slope + 2 * gap, slope - 2 * gap, 2 * weights * rest]
        return f + gap**2 + weights @ rest**2, g

    return fun


def saturating(u):
    return (np.tanh(u) - 0.2) ** 2, 2 * (np.tanh(u) - 0.2) / np.cosh(u) ** 2


def logistic(X, y):
    return lambda w: (np.sum(np.logaddexp(0, X @ w) - y * (X @ w)), (special.expit(X @ w) - y) @ X)


def squares(X, y):
    return lambda w: (np.sum((X @ w - y) ** 2) / 2, (X @ w - y) @ X)


@FINISHED
@COUNTS
@pytest.mark.parametrize("floor", [0, 1, 1e4])
def test_a_runaway_along_no_axis(floor, n, method):
    fun = oblique(lambda u: (floor + np.exp(-u), -np.exp(-u)), n)
    res = minimize(fun, np.random.default_rng(0).normal(size=n), method=method)
    assert "runs away" in res.message


@JACS
def test_a_reference_category_that_is_all_ones(jac):
    rng = np.random.default_rng(0)
    others = np.arange(100) >= 8
    X, y = np.c_[np.ones(100), rng.normal(size=100), others], (rng.random(100) < 0.5) | ~others
    assert "runs away" in minimize(logistic(X, y), np.zeros(3), jac).message


@JACS
@pytest.mark.parametrize("seed", range(3))
def test_separable_classes_run_away(seed, jac):
    X = np.c_[np.ones(1000), np.random.default_rng(seed).normal(size=(1000, 3))]
    assert "runs away" in minimize(logistic(X, X[:, 1] > 0), np.zeros(4), jac).message


@COUNTS
@pytest.mark.parametrize(("start", "centre"), [(8, 0), (25, 0), (-60, 0), (0, 25), (0, -25)])
def test_a_plateau_along_no_axis(start, centre, n):
    fun = oblique(lambda u: saturating(u - centre), n)
    res = minimize(fun, np.r_[start + 1, start, np.zeros(n - 2)])
    assert (res.reason, res.fun < 1e-8) == ("converged", True)


@pytest.mark.parametrize("n", [6, 210])
@pytest.mark.parametrize("bounds", [None, (0, None)])
def test_redundant_columns_are_no_runaway(bounds, n):
    rng = np.random.default_rng(0)
    X = np.tile(rng.normal(size=(3 * n, n // 2)), 2) * np.repeat([1, -1], n // 2)
    assert minimize(squares(X, rng.normal(size=3 * n)), np.full(n, 5.0), bounds=bounds).success


@COUNTS
def test_nor_is_a_fun_that_ignores_the_length_of_x(n):
    target, x0 = np.random.default_rng(0).normal(size=(2, n))

    def fun(x):
        length = np.linalg.norm(x)
        cosine = target @ x / length
        return -cosine, (cosine * x / length - target) / length

    assert minimize(fun, x0).success


@pytest.mark.parametrize("unit", [2e30, 1e70])
def test_a_variable_in_vast_units_is_not_taken_for_unused(unit):
    res = fastopt.minimize(lambda x: (x[0] / unit - 1) ** 2, [1.0])
    assert res.reason == ("converged" if res.fun < 1e-8 else "plateau")


@pytest.mark.parametrize("x0", [[0, 0], [1e-33, 1e8]])
def test_a_valley_that_differences_step_over(x0):
    res = fastopt.minimize(lambda x: np.sum((x / [6.6e-34, 3e8] - 1) ** 2), x0, polish=False)
    assert res.reason == ("converged" if res.fun < 1e-8 else "stalled")


@FINISHED
@pytest.mark.parametrize("digits", [5, 6])
def test_a_tread_of_a_rounded_fun_is_no_minimum(digits, method):
    res = fastopt.minimize(lambda x: round(optimize.rosen(x), digits), [-1.2, 1], method=method)
    assert (res.reason, res.fun) == ("converged", 0)


@pytest.mark.parametrize("seed", [0, 3])
def test_a_jac_that_omits_a_penalty_on_many_variables(seed):
    rng = np.random.default_rng(seed)
    fit = squares(rng.normal(size=(600, 300)), rng.normal(size=600))
    res = minimize(lambda w: (fit(w)[0] + w @ w / 2, fit(w)[1]), np.zeros(300))
    assert "jac is not the gradient" in res.message


@pytest.mark.parametrize("n", [1, 3])
def test_the_median_of_an_even_sample_is_a_minimum(n):
    y = np.random.default_rng(0).normal(3, 1, size=(20, n))
    res = minimize(lambda w: (abs(y - w).sum(), np.sign(w - y).sum(0)), np.zeros(n))
    assert res.success, res.message
    assert res.fun == pytest.approx(abs(y - np.median(y, 0)).sum())


@JACS
@pytest.mark.parametrize("seed", range(6))
def test_standard_errors_beside_a_column_of_years(seed, jac):
    rng = np.random.default_rng(seed)
    X = np.c_[np.ones(500), 2000 + rng.integers(-10, 10, 500), rng.normal(size=500)]
    res = minimize(squares(X, X @ [1, 0.5, 1] + rng.normal(size=500)), np.zeros(3), jac)
    assert_allclose(res.hess_inv.diagonal(), np.linalg.inv(X.T @ X).diagonal(), rtol=2e-3)


@JACS
@pytest.mark.parametrize("seed", [1, 4, 8])
def test_an_intercept_with_every_dummy_has_no_standard_errors(seed, jac):
    rng = np.random.default_rng(seed)
    X = np.c_[np.ones(200), np.eye(3)[rng.integers(3, size=200)], rng.normal(size=200)]
    y = rng.random(200) < special.expit(X @ rng.normal(size=5))
    res = minimize(logistic(X, y), np.zeros(5), jac)
    assert (res.success, res.get("hess_inv")) == (True, None)


@JACS
def test_nor_has_a_kink(jac):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    y = X.sum(1) + rng.laplace(size=200)
    res = minimize(lambda w: (abs(X @ w - y).sum(), np.sign(X @ w - y) @ X), np.zeros(3), jac)
    assert (res.success, res.get("hess_inv")) == (True, None)


def test_standard_errors_are_free_on_a_well_conditioned_fit():
    rng = np.random.default_rng(0)
    fun = logistic(rng.normal(size=(200, 4)), rng.random(200) < 0.5)
    assert minimize(fun, np.zeros(4)).nfev == minimize(fun, np.zeros(4), hess_inv=False).nfev


@pytest.mark.parametrize(
    ("fun", "n"),
    [
        (oblique(lambda u: (1 + np.exp(-u), -np.exp(-u)), 3), 3),
        (lambda x: (abs(x - 1) + abs(x - 2), np.sign(x - 1) + np.sign(x - 2)), 2),
        (squares(np.c_[np.ones(9), 2000 + np.arange(9)], np.sin(np.arange(9))), 2),
    ],
    ids=["runaway", "floor", "ill-conditioned"],
)
def test_these_checks_resume_from_any_request(fun, n):
    whole, broken = (way(fun, np.zeros(n)) for way in (driver.solve, driver.solve_with_breaks))
    assert broken.verdict == whole.verdict
    np.testing.assert_equal((broken.x, broken.inverse()), (whole.x, whole.inverse()))


@pytest.mark.parametrize("n", [60, 300])
@pytest.mark.parametrize("softest", [1e-4, 1e-6])
def test_a_few_soft_directions_are_followed_to_the_end(n, softest):
    """They have little part in the gradient, so one conjugate-gradient step does not show them."""
    rng = np.random.default_rng(n)
    axes, least = np.linalg.qr(rng.normal(size=(n, n)))[0], rng.uniform(1, 2, n)
    hessian = (axes * np.r_[softest * rng.uniform(1, 3, 5), rng.uniform(0.1, 1, n - 5)]) @ axes.T

    def fun(x):
        g = hessian @ (x - least)
        return 1 + (x - least) @ g / 2, g

    x0 = least + axes @ np.r_[np.full(5, 0.1), rng.normal(size=n - 5)]
    res = fastopt.minimize(fun, x0, jac=True, method="lbfgs")
    assert res.reason == "converged"
    assert_allclose(res.x, least, rtol=1e-5)
