"""`tol` loosens the criterion, `gtol` bounds the gradient, and `hess_inv` is right or absent."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate
from scipy.optimize import rosen, rosen_der, rosen_hess

import fastopt

FINISHED = pytest.mark.parametrize("method", ["adam", "lbfgs"])
WAYS = pytest.mark.parametrize("way", [{}, {"method": "lbfgs"}, {"polish": False}], ids=str)
JACS = pytest.mark.parametrize("jac", [rosen_der, None])
START = [-1.2, 1]


@WAYS
@pytest.mark.parametrize("jac", [True, None])
@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_tol_is_free_of_the_units(factor, jac, way):
    def fun(x):
        return (factor * rosen(x), factor * rosen_der(x))[slice(2) if jac else 0]

    res = fastopt.minimize(fun, START, jac=jac, tol=1e-6, **way)
    assert res.reason == "converged"
    assert_allclose(res.x, 1, atol=3e-3)


@WAYS
def test_a_loose_tol_stops_sooner_and_a_tight_one_is_floored_at_rounding(way):
    def fun(x):
        return 1 + np.sum((x - 1) ** 4) + np.sum((x - 1) ** 2) / 100, 4 * (x - 1) ** 3 + (
            x - 1
        ) / 50

    runs = [
        fastopt.minimize(fun, [3, -2, 5], jac=True, tol=tol, **way) for tol in (1e-3, None, 1e-30)
    ]
    assert {res.reason for res in runs} == {"converged"}
    assert runs[0].nit < runs[1].nit
    for res, error in zip(runs, [0.2, 2e-5, 1e-7], strict=True):
        assert_allclose(res.x, 1, atol=error)


def test_tol_in_many_problems():
    def fun(x):
        return 1e-9 * rosen(x.T)

    res = fastopt.minimize_many(fun, [START, [2, 2]], tol=1e-6)
    assert res.reason.tolist() == ["converged"] * 2
    assert_allclose(res.x, 1, atol=3e-3)


ROUNDED = {
    "float32": lambda x: float(np.float32(rosen(x) + 5)),
    "float32 inside": lambda x: rosen(x.astype(np.float32).astype(float)) + 5,
    "decimals": lambda x: round(rosen(x) + 5, 4),
}


@pytest.mark.parametrize(
    "way", [{}, {"method": "lbfgs"}, {"polish": False}, {"lr": 1e-2, "maxiter": 300}], ids=str
)
@pytest.mark.parametrize("name", ["tol", "gtol"])
@pytest.mark.parametrize("kind", ROUNDED)
def test_a_difference_that_is_lost_in_rounding_meets_no_tolerance(kind, name, way):
    res = fastopt.minimize(ROUNDED[kind], START, **{name: 1e-4}, **way)
    assert res.reason in ("stalled", "budget", "plateau", "saddle") or (
        res.success and rosen(res.x) < 1e-2
    )
    assert res.success or kind == "decimals" or way.keys() - {"method"}, res.message


@WAYS
@JACS
@pytest.mark.parametrize(
    "tolerances", [{"ftol": 1e-12, "gtol": 1e-12}, {"gtol": 1e-300}, {"xtol": 1e-14}], ids=str
)
def test_a_run_that_can_go_no_further_succeeds_at_a_minimum(tolerances, jac, way):
    res = fastopt.minimize(lambda x: rosen(x) + 100, START, jac=jac, **tolerances, **way)
    assert res.reason == ("converged" if abs(res.x - 1).max() < 1e-5 else "stalled"), res.message
    assert res.success or "polish" in way


@FINISHED
@JACS
@pytest.mark.parametrize("offset", [0, 100, -1e4])
def test_an_offset_changes_no_standard_error(offset, jac, method):
    res = fastopt.minimize(lambda x: rosen(x) + offset, START, jac=jac, method=method)
    assert_allclose(res.hess_inv, np.linalg.inv(rosen_hess([1, 1])), rtol=4e-3)


@FINISHED
@pytest.mark.parametrize("factor", [0.5, 1000, 1.1, 1e-3, [1, 2]], ids=str)
@pytest.mark.parametrize("offset", [0, 1e4])
@pytest.mark.parametrize("gtol", [None, 1e-9])
def test_a_jac_that_is_off_by_a_factor_gives_no_standard_errors(gtol, offset, factor, method):
    def fun(x):
        return offset + np.sum(np.cosh(x - 1)) + (x[0] - x[1]) ** 2 / 4

    def jac(x):
        return factor * (np.sinh(x - 1) + (x - x[::-1]) / 2)

    res = fastopt.minimize(fun, [3, -1], jac=jac, method=method, gtol=gtol)
    assert "hess_inv" not in res
    assert "jac is not the gradient" in res.message


@pytest.mark.parametrize(("seed", "method"), [(0, "adam"), (2, "adam"), (11, "lbfgs")])
def test_a_fit_through_an_ode_solver_says_how_rough_it_is(seed, method):
    t = np.linspace(0, 15, 30)

    def path(p, **options):
        def motion(t, u):
            return u[0] * (p[0] - p[1] * u[1]), u[1] * (p[3] * u[0] - p[2])

        return integrate.solve_ivp(motion, (0, 15), [10, 5], t_eval=t, **options).y

    true = np.array([1.1, 0.4, 0.4, 0.1])
    y = path(true, rtol=1e-9) + 0.3 * np.random.default_rng(seed).normal(size=(2, 30))

    def fun(p):
        return np.sum((path(p) - y) ** 2) / 0.18

    res = fastopt.minimize(fun, true * [1.05, 0.95, 1.05, 0.95], method=method)
    nearby = res.x * np.random.default_rng(0).normal(1, 1e-3, (100, 4))
    assert (
        min(map(fun, nearby)) > res.fun - 0.01 or "rough" in res.message or "steps" in res.message
    )


@FINISHED
def test_a_jac_that_is_far_too_large_still_finds_the_minimum_soon(method):
    res = fastopt.minimize(rosen, [-1, 2, 0.5], jac=lambda x: 1e3 * rosen_der(x), method=method)
    assert res.reason == "converged"
    assert "jac is not" in res.message
    assert res.nfev < 2000


def test_standard_errors_in_float32_have_no_bias_from_a_curved_valley():
    res = fastopt.minimize(rosen, np.float32([-1, 2, 0.5]), jac=rosen_der)
    expected = np.linalg.inv(rosen_hess(np.ones(3))).diagonal()
    assert res.hess_inv.diagonal() == pytest.approx(expected, rel=4e-3)


@FINISHED
@pytest.mark.parametrize("offset", [1e12, -1e12])
def test_an_offset_that_blinds_differences_gives_no_false_success(offset, method):
    res = fastopt.minimize(lambda x: rosen(x) + offset, [-1, 2, 0.5], method=method)
    assert res.reason in ("unverified", "stalled", "plateau") or rosen(res.x) < 0.1
