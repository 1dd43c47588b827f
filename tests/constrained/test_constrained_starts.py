"""Starts that say little about the scale of the answer, or that are stationary by accident."""

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, isotonic_regression

from fastopt import minimize

both = pytest.mark.usefixtures("each_solver")


def square(x):
    return x @ x, 2 * x


@both
@pytest.mark.parametrize("offset", [0, 1e6, 1.7e9])
def test_an_offset_excuses_no_violation(offset):
    apart = LinearConstraint([-1, 1], 1)
    res = minimize(lambda x: square(x - offset), [offset] * 2, jac=True, constraints=apart)
    assert res.success and res.fun == pytest.approx(0.5, rel=1e-4)


@both
@pytest.mark.parametrize(("start", "total"), [(1e6, 1e-3), (1, 1e-3), (1e-12, 1), (0, 1)])
def test_a_start_far_from_the_scale_of_the_answer(start, total):
    x0, plane = start * np.linspace(0.1, 1, 30), LinearConstraint(np.ones(30), total, total)
    res = minimize(square, x0, jac=True, bounds=(1e-14, None), constraints=plane)
    assert res.success and res.fun == pytest.approx(total**2 / 30, rel=1e-5, abs=1e-10)


@both
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_narrow_conflict_is_infeasible(dtype):
    rows = [LinearConstraint(np.ones(30), 1), LinearConstraint(np.ones(30), ub=0.999)]
    res = minimize(square, np.linspace(0, 1, 30, dtype=dtype), jac=True, constraints=rows)
    assert res.reason == "infeasible"


@both
def test_a_start_at_which_the_violation_is_stationary():
    outside = {"type": "ineq", "fun": lambda x: x @ x - 1, "jac": lambda x: 2 * x}
    res = minimize(square, np.zeros(5), jac=True, constraints=outside)
    assert res.success and res.fun == pytest.approx(1)


@both
def test_the_error_of_a_difference_is_no_slope():
    w, outside = np.array([3, 1.25, 1.5]), {"type": "ineq", "fun": lambda x: x @ x - 1}
    res = minimize(lambda x: w @ x**2, [2, 0, 0], constraints=outside)
    assert res.success and res.fun == pytest.approx(1.25)


@both
def test_a_row_whose_only_slope_is_such_an_error():
    rows = [LinearConstraint([1, 1], 2, 2), {"type": "ineq", "fun": lambda x: x[0] ** 2 - 1}]
    res = minimize(square, [0, 1], jac=True, bounds=(0, None), constraints=rows)
    assert res.success and res.fun == pytest.approx(2)


@pytest.mark.parametrize("size", [5, 250])
@pytest.mark.parametrize("is_constrained", [True, False])
def test_a_maximum_at_a_corner_is_left(size, is_constrained):
    given = {
        "bounds": (0, 1),
        "constraints": [LinearConstraint(np.ones(size), ub=1)] * is_constrained,
    }
    res = minimize(lambda x: (-x @ x, -2 * x), np.zeros(size), jac=True, **given)
    assert res.success and res.fun == pytest.approx(-1 if is_constrained else -size)


@both
@pytest.mark.parametrize(("first", "least"), [(-1, -1), (1, 0)], ids=["saddle", "minimum"])
@pytest.mark.parametrize("limits", [(0, 1), (-1, 0)])
def test_a_start_with_no_slope_on_inequalities_that_hold_nothing(limits, first, least):
    d, rows = np.r_[first, np.ones(249)], LinearConstraint(np.eye(5, 250), *limits)
    res = minimize(lambda x: (x @ (d * x), 2 * d * x), np.zeros(250), jac=True, constraints=rows)
    assert res.success and res.fun == pytest.approx(least, abs=1e-8)


@both
def test_a_curved_constraint_that_holds_a_stiff_function():
    """Without a second-order correction, SQP's steps along it are tiny: the Maratos effect."""
    circle = {"type": "eq", "fun": lambda x: x @ x - 1, "jac": lambda x: 2 * x}
    res = minimize(
        lambda x: (50 * x @ x - x[0], 100 * x - [1, 0]), [0.1, 0.5], jac=True, constraints=circle
    )
    assert res.success and res.nit < 200 and res.fun == pytest.approx(49)


def test_a_monotone_fit_of_hundreds_of_points():
    y = np.linspace(0, 1, 250) + np.random.default_rng(0).normal(0, 0.3, 250)
    rising = LinearConstraint(np.diff(np.eye(250), axis=0), 0)
    res = minimize(lambda x: square(x - y), np.zeros(250), jac=True, constraints=rising)
    assert res.success
    np.testing.assert_allclose(res.x, isotonic_regression(y).x, atol=1e-4)


def test_no_minimum_among_many_variables():
    slope, plane = -np.eye(250)[0], LinearConstraint(np.ones(250), 1, 1)
    res = minimize(lambda x: (slope @ x, slope), np.zeros(250), jac=True, constraints=plane)
    assert res.status == 2
