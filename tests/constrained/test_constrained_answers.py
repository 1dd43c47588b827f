"""Both constrained solvers reach answers that are known, and claim no others."""

import tracemalloc

import numpy as np
import pytest
from scipy import linalg, optimize, sparse
from scipy.optimize import LinearConstraint, NonlinearConstraint

from bench.problems import large_constrained
from fastopt import minimize
from tests.constrained import hock_schittkowski as hs

both = pytest.mark.usefixtures("each_solver")


def bowl(x, centre=0):
    return ((x - centre) ** 2).sum() / 2, x - centre


@both
@pytest.mark.parametrize("derivatives", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_any_units(derivatives, seed):
    rng = np.random.default_rng(seed)
    units, rows = 10 ** rng.uniform(-6, 6, 4), 10 ** rng.uniform(-8, 8, 3)
    res = minimize(**hs.problem(derivatives, units, rows))
    assert res.success
    np.testing.assert_allclose(res.x / units, hs.X, rtol=1e-4)
    assert res.fun / rows[0] == pytest.approx(hs.LOWEST, rel=1e-7)


@both
def test_the_multipliers_are_slsqps():
    theirs = optimize.minimize(**hs.problem(), method="SLSQP", tol=1e-12)
    res = minimize(**hs.problem())
    np.testing.assert_allclose(res.multipliers, [-0.1614686, 0.5522937], rtol=1e-3)
    np.testing.assert_allclose(res.multipliers, theirs.get("multipliers", res.multipliers), 1e-3)
    assert res.maxcv < 1e-7


@both
@pytest.mark.parametrize("derivatives", [True, False])
def test_bounds_hold_at_every_evaluation(derivatives):
    given, seen = hs.problem(derivatives), []
    for part in given, *given["constraints"]:
        part["fun"] = lambda x, fun=part["fun"]: seen.append(x.copy()) or fun(x)
    assert minimize(**given).success
    assert np.min(seen) >= 1 and np.max(seen) <= 5


@both
@pytest.mark.parametrize("seed", range(8))
def test_a_quadratic_program_built_from_its_answer(seed):
    rng = np.random.default_rng(seed)
    A, root, best = rng.normal(size=(9, 12)), rng.normal(size=(20, 12)), rng.normal(size=12)
    H, at = root.T @ root, A @ best
    slope = np.r_[rng.normal(size=3), rng.uniform(0.1, 1, 3), np.zeros(3)] @ A
    rows = LinearConstraint(A, at - np.repeat([0, 0, 1], 3), at + np.repeat([0, np.inf, 1], 3))

    def fun(x):
        return (x - best) @ H @ (x - best) / 2 + slope @ x, H @ (x - best) + slope

    res = minimize(fun, np.zeros(12), jac=True, constraints=rows)
    assert res.success
    np.testing.assert_allclose(res.x, best, atol=2e-4)
    ways = linalg.null_space(A[:6])
    np.testing.assert_allclose(
        res.hess_inv, ways @ np.linalg.inv(ways.T @ H @ ways) @ ways.T, atol=1e-4
    )


@both
def test_a_steep_function_from_where_it_is_flat():
    res = minimize(lambda x: x[0] ** 5, [0], constraints={"type": "ineq", "fun": lambda x: x - 800})
    assert res.success and res.x[0] == pytest.approx(800)


@both
@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_a_projection_from_the_point_itself(scale):
    point, plane = np.array([3.0, 1, 5]), LinearConstraint([1, 1, 1], 0, 0)
    res = minimize(lambda x: scale * bowl(x, point)[0], point, constraints=plane)
    assert res.success
    np.testing.assert_allclose(res.x, point - 3, atol=1e-4)


@both
def test_a_slack_inequality_leaves_the_plain_fit():
    t = np.linspace(1000, 1010, 30)
    y = 3 * t - 2000 + np.sin(t)
    slack = {"type": "ineq", "fun": lambda p: 100 - p[0]}
    res = minimize(lambda p: ((p[0] * t + p[1] - y) ** 2).sum(), [1, 1], constraints=slack)
    assert res.success
    np.testing.assert_allclose(res.x, np.polyfit(t, y, 1), rtol=1e-4)


@both
@pytest.mark.parametrize("form", [np.asarray, sparse.coo_matrix])
def test_a_repeated_equality_is_harmless(form):
    A, b = np.array([[1, 1, 1, 1], [1, -1, 0, 2], [2, 2, 2, 2]]), [1, 3, 2]
    res = minimize(bowl, np.ones(4), jac=True, constraints=LinearConstraint(form(A), b, b))
    assert res.success
    np.testing.assert_allclose(res.x, np.linalg.pinv(A) @ b, atol=1e-5)


@both
def test_a_return_that_no_portfolio_has():
    rows = [LinearConstraint(np.ones(3), 1, 1), LinearConstraint([0.05, 0.07, 0.1], 0.2)]
    res = minimize(bowl, np.ones(3) / 3, jac=True, bounds=(0, 1), constraints=rows)
    assert (res.status, res.reason) == (2, "infeasible")
    assert "constraints[1]" in res.message


@both
def test_a_start_at_a_constrained_maximum_is_left():
    circle = NonlinearConstraint(lambda x: x @ x, 1, 1, jac=lambda x: 2 * x)
    res = minimize(lambda x: (x[0], [1, 0]), [1, 0], jac=True, constraints=circle)
    assert res.success and res.fun == pytest.approx(-1)


@both
def test_no_minimum_is_no_success():
    line = LinearConstraint([1, -1], 0, 0)
    res = minimize(lambda x: (x.sum(), [1, 1]), [1, 1], jac=True, constraints=line)
    assert not res.success


@both
def test_a_wrong_jac_is_no_success():
    given = hs.problem() | {"jac": lambda x: hs.jac(x) * [1, -1, 1, 1]}
    res = minimize(**given)
    assert res.reason == "wrong_jac" and "jac[1]" in res.message


@both
@pytest.mark.parametrize("factor", [[1, 1.2, 1, 1], [1, 1, -1, 1], 2])
def test_a_wrong_jac_of_a_constraint_is_named(factor):
    given = hs.problem()
    given["constraints"][1]["jac"] = lambda x: 2 * x * factor
    res = minimize(**given)
    assert res.reason == "wrong_jac" and "constraints[1]" in res.message


@both
def test_weight_decay_is_part_of_the_function():
    plane = LinearConstraint([1, 1], 1, 1)
    res = minimize(bowl, [0, 0], ([4, 0],), jac=True, constraints=plane, weight_decay=1)
    np.testing.assert_allclose(res.x, [1.5, -0.5], atol=1e-4)


def test_l1_gives_exact_zeros():
    plane = LinearConstraint([1, 1, 1], 0, 0)
    res = minimize(bowl, np.ones(3), ([3, -3, 0.5],), jac=True, constraints=plane, l1=1)
    assert res.success and res.x[2] == 0
    np.testing.assert_allclose(res.x, [2, -2, 0], atol=1e-4)


@both
def test_mixture_weights_through_data():
    rng = np.random.default_rng(0)
    draws = rng.normal(rng.choice([-2, 0, 3], 3000, p=[0.2, 0.5, 0.3]))
    densities = np.exp(-((draws[:, None] - [-2, 0, 3, 9]) ** 2) / 2)
    best = np.full(4, 0.25)
    for _ in range(500):  # expectation–maximisation
        best = best * (densities / (densities @ best)[:, None]).mean(axis=0)

    def loss(w, rows):
        return -np.log(rows @ w).mean(), -(rows / (rows @ w)[:, None]).mean(axis=0)

    simplex = {"bounds": (0, 1), "constraints": LinearConstraint(np.ones(4), 1, 1)}
    res = minimize(loss, np.full(4, 0.25), jac=True, data=densities, **simplex)
    assert res.success
    np.testing.assert_allclose(res.x, best, atol=1e-4)


@pytest.mark.parametrize("make", [large_constrained.portfolio, large_constrained.entropy])
def test_thousands_of_weights_in_linear_memory(make):
    given, lowest = make(3000, seed=1)
    tracemalloc.start()
    res = minimize(**given)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert res.success and res.fun == pytest.approx(lowest, rel=1e-5)
    assert res.maxcv < 1e-6 and peak < 400 * 8 * 3000


def test_sparse_equalities_give_slsqps_answer():
    theirs = optimize.minimize(
        **large_constrained.control(120, False).given, method="SLSQP", tol=1e-12
    )
    res = minimize(**large_constrained.control(120).given)
    assert res.success and res.fun == pytest.approx(theirs.fun, rel=1e-6)
