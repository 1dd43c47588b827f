"""Constraints in each form that users bring, and what is said of a bad one."""

from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse
from scipy.optimize import LinearConstraint, NonlinearConstraint

import fastopt
from fastopt import minimize
from fastopt.objectives import Linear

CENTRE = np.array([3.0, 0, 4])
SUM = LinearConstraint(np.ones(3), 1, 1)
pytestmark = pytest.mark.usefixtures("each_solver")


def distance(x):
    return ((x - CENTRE) ** 2).sum()


@pytest.mark.parametrize(
    "constraints",
    [
        SUM,
        LinearConstraint(pd.DataFrame([[1, 1, 1]]), ub=1),
        LinearConstraint(sparse.lil_matrix(np.ones((1, 3), int)), -5, 1),
        {"type": "EQ", "fun": lambda x, total: sum(x) - total, "args": [1]},
        ({"type": "ineq", "fun": lambda x: [1 - sum(x)], "jac": lambda x: [-1, -1, -1]},),
        [NonlinearConstraint(np.sum, 1, 1, jac=lambda x: sparse.csc_array(np.ones((1, 3))))],
        [NonlinearConstraint(lambda x: [np.exp(x.sum()), x[0]], -np.inf, [np.e, 9], jac="3-point")],
        [SUM, {"type": "ineq", "fun": lambda x: []}],
    ],
)
def test_each_form(constraints):
    res = minimize(distance, [0, 0, 0], constraints=constraints)
    assert res.success
    np.testing.assert_allclose(res.x, CENTRE - 2, atol=1e-4)


def test_through_scipy():
    res = optimize.minimize(distance, np.zeros(3), method=fastopt.Adam(), constraints=SUM)
    np.testing.assert_allclose(res.x, CENTRE - 2, atol=1e-4)


@pytest.mark.parametrize("jac", [None, lambda p: {"a": 2 * p["a"], "b": 2 * p["b"]}])
def test_constraints_see_x_in_its_own_form(jac):
    ball = {"type": "eq", "fun": lambda p: (p["a"] ** 2).sum() + p["b"] ** 2 - 1, "jac": jac}
    x0 = {"a": np.ones((1, 2)), "b": 1.0}
    res = minimize(lambda p: distance(np.append(p["a"], p["b"])), x0, constraints=ball)
    assert res.success
    np.testing.assert_allclose(np.append(res.x["a"], res.x["b"]), CENTRE / 5, atol=1e-4)


def test_complex_parameters():
    circle = {"type": "eq", "fun": lambda z: abs(z) ** 2 - 1}
    res = minimize(lambda z: abs(z[0] - 3 - 4j) ** 2, [1 + 0j], constraints=circle)
    assert res.success and res.x[0] == pytest.approx(0.6 + 0.8j, abs=1e-4)


@pytest.mark.parametrize("derivatives", [True, False])
def test_float32(derivatives):
    ball = {
        "type": "eq",
        "fun": lambda x: x @ x - 1,
        "jac": (lambda x: 2 * x) if derivatives else None,
    }
    jac = (lambda x: 2 * (x - CENTRE)) if derivatives else None
    res = minimize(distance, np.ones(3, np.float32), jac=jac, constraints=ball)
    assert res.success and res.x.dtype == np.float32
    np.testing.assert_allclose(res.x, CENTRE / 5, atol=5e-3)


@pytest.mark.parametrize("library", ["jax", "torch", "autograd"])
def test_a_library_differentiates_the_constraints(library):
    pytest.importorskip(library)
    exp = import_module(library + ".numpy" * (library != "torch")).exp
    rows = {"type": "ineq", "fun": lambda x, most: [most - exp(x @ x), x[1] + 1], "args": (np.e,)}
    res = minimize(lambda x: -3 * x[0] - 4 * x[2], np.full(3, 0.1), jac=library, constraints=rows)
    assert res.success
    np.testing.assert_allclose(res.x, CENTRE / 5, atol=5e-3)


def test_a_linear_model_with_coefficients_that_sum_to_one():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(500, 3)), rng.normal(size=500)
    res = minimize(Linear("squared"), np.zeros(3), data=(X, y), constraints=SUM)
    rest = np.linalg.lstsq(X[:, 1:] - X[:, :1], y - X[:, 0])[0]
    assert res.success
    np.testing.assert_allclose(res.x[1:], rest, atol=1e-4)


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (LinearConstraint(np.ones(4), 0, 1), r"shape \(1, 4\)"),
        (LinearConstraint([1, np.nan, 1], 0, 1), "NaN"),
        (NonlinearConstraint(np.abs, [0, 0], 1), "3 values, but 2 limits"),
        (NonlinearConstraint(np.sum, 2, 1), "no room"),
        (NonlinearConstraint(np.sum, np.nan, 1), "no room"),
        (NonlinearConstraint(lambda x: x[:2], 0, 1, jac=lambda x: np.eye(3, 2)), r"\(2, 3\)"),
        ({"type": "less", "fun": np.sum}, "'eq' or 'ineq'"),
        ({"type": "eq"}, "no 'fun'"),
        ({"type": "eq", "fun": lambda x: None}, "value"),
        (np.sum, "must be a dict"),
    ],
)
def test_a_bad_constraint_is_named(bad, words):
    with pytest.raises((ValueError, TypeError), match=words) as caught:
        minimize(distance, np.zeros(3), constraints=[SUM, bad])
    assert "constraints[1]" in str(caught.value)


@pytest.mark.parametrize(
    "bad",
    [{"fun": lambda x: [1, np.nan]}, {"fun": lambda x: x[:2], "jac": lambda x: [x, x + np.inf]}],
)
def test_a_constraint_that_is_not_finite_at_the_start(bad):
    res = minimize(distance, np.zeros(3), constraints=[SUM, bad | {"type": "ineq"}])
    assert res.status == 3 and "constraints[1] (its entry 1)" in res.message


def test_a_constraint_with_a_domain():
    logs = {"type": "ineq", "fun": lambda x: np.log(x).sum()}
    res = minimize(lambda x: x @ [1, 4, 16], np.full(3, 9), constraints=logs)
    assert res.success
    np.testing.assert_allclose(res.x, [4, 1, 0.25], rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"lr": 0.1}, "an lr"),
        ({"polish": False}, "polish=False"),
        ({"batches": lambda rng: ()}, "a stream"),
        ({"jac": "spsa"}, "spsa"),
        ({"clip_norm": 1}, "clip_norm"),
    ],
)
def test_what_cannot_keep_to_constraints_is_refused(options, words):
    with pytest.raises(ValueError, match=f"constraints cannot go with .*{words}"):
        minimize(distance, np.zeros(3), constraints=SUM, **options)


def test_keep_feasible_is_not_ignored_in_silence():
    with pytest.warns(optimize.OptimizeWarning, match="keep_feasible"):
        minimize(
            distance, np.zeros(3), constraints=LinearConstraint([1, 1, 1], ub=1, keep_feasible=True)
        )
