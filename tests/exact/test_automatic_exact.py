"""Exact runs with no learning rate: they find the minimum, and claim success only there."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import fastopt
from bench.problems import mgh
from tests.problems import NAMES, TARGET, Spy, bowl, descend, gradient_of, value_of

UNITS = [(1, 1), (1e3, 1e-6), (1e-3, 1e6), (1e3, 1e6), (1e-3, 1e-6)]


def each(problems):
    return pytest.mark.parametrize("problem", problems, ids=lambda problem: problem.name)


def solve(problem, **options):
    """The result, and the share of the starting gap that it leaves."""
    res = descend(problem.value_and_grad, problem.x0, **options)
    start = problem.value_and_grad(problem.x0)[0]
    return res, (res.fun - problem.minimum) / (start - problem.minimum)


def test_rosenbrock_needs_neither_a_rate_nor_a_gradient():
    res = fastopt.minimize(optimize.rosen, [-1.2, 1], method="adam")
    assert res.success
    assert_allclose(res.x, 1, atol=1e-3)


@pytest.mark.parametrize("units", UNITS[:3], ids=str)
@pytest.mark.parametrize("method", NAMES)
def test_every_method_solves_a_quadratic_and_says_so(method, units):
    res, gap = solve(mgh.quadratic(50, 100).rescaled(*units), method=method)
    assert res.success, res.message
    assert gap < 1e-8


@pytest.mark.parametrize("units", UNITS, ids=str)
@each(mgh.classics())
def test_adam_solves_the_classics_in_any_units(problem, units):
    assert solve(problem.rescaled(*units), maxfev=20_000)[1] < 1e-8


@pytest.mark.parametrize("method", NAMES)
@pytest.mark.parametrize(("steps", "rtol"), [(16, 1e-8), (25, 1e-6)])
def test_the_path_does_not_depend_on_the_units(method, steps, rtol):
    problem = mgh.quadratic(5, 100)
    res, _ = solve(problem, method=method, maxiter=steps)
    other, _ = solve(problem.rescaled(2.0**12, 2.0**-30), method=method, maxiter=steps)
    assert_allclose(other.x / 2**12, res.x, rtol=rtol)


@each(mgh.problems()[9:])
@pytest.mark.parametrize("change", [{}, {"f_factor": 1e-9}, {"offset": 1e6}], ids=str)
def test_no_success_can_be_improved_on(problem, change):
    res, _ = solve(problem.rescaled(**change), maxiter=1000)
    start, end = (problem.value_and_grad(x)[0] for x in (problem.x0, res.x))
    assert end <= start
    if res.success:
        best = optimize.minimize(problem.value_and_grad, res.x, jac=True, tol=1e-14).fun
        rounding = 1e-13 * change.get("offset", 0)
        assert end - best <= 0.01 * best + 1e-10 * start + rounding


AWKWARD = {
    "nan-beyond": (lambda x: (x - np.log(x), 1 - 1 / x), [10], None, [1]),
    "far": (lambda x: ((x - 1000) ** 2, 2 * (x - 1000)), [0], None, [1000]),
    "offset": (lambda x: (bowl(x)[0] + 1e6, bowl(x)[1]), [0, 0, 0], None, TARGET),
    "tiny-start": (bowl, [1e-12, 5, 0], None, TARGET),
    "float32": (bowl, np.zeros(3, np.float32), None, TARGET),
    "bounds": (bowl, [0, 0, 0], [(0, 2)] * 3, [1, 0, 2]),
    "unused-variable": (
        lambda x: (bowl(x[:3])[0], np.r_[bowl(x[:3])[1], 0]),
        [0, 0, 0, 7],
        None,
        [*TARGET, 7],
    ),
}


@pytest.mark.parametrize("method", NAMES)
@pytest.mark.parametrize(("fun", "x0", "bounds", "answer"), AWKWARD.values(), ids=AWKWARD)
def test_every_method_on_awkward_bowls(fun, x0, bounds, answer, method):
    res = descend(fun, x0, method=method, bounds=bounds)
    assert res.success, res.message
    assert_allclose(res.x, answer, rtol=1e-3)


@pytest.mark.parametrize("method", NAMES)
def test_every_method_works_on_differences(method):
    res = descend(value_of(bowl), jac=None, method=method)
    assert res.success, res.message
    assert_allclose(res.x, TARGET, rtol=1e-4)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_trial_step_into_a_hole_is_taken_back(bad):
    fun = Spy(
        lambda x: (bad if x[0] > 1.01 else np.hypot(x[0] - 1, 1), (x - 1) / np.hypot(x - 1, 1))
    )
    res = descend(fun, [-50])
    assert fun.points.max() > 1.01
    assert res.success, res.message
    assert_allclose(res.x, 1, atol=1e-3)


def test_rosenbrock_against_a_bound():
    res, _ = solve(mgh.rosenbrock(), bounds=[(-2, 0.5), (None, None)])
    assert res.success
    assert_allclose(res.x, [0.5, 0.25], atol=1e-4)


HOPELESS = {
    "slope": (lambda x: (-x.sum(), -np.ones(2)), [0, 0]),
    "dome": (lambda x: (-x @ x, -2 * x), [1, 1]),
    "log": (lambda x: (-np.log(x[0]), -1 / x), [1]),
    "maximum": (lambda x: (-x @ x, -2 * x), [0, 0]),
    "saddle": (lambda x: (x[0] ** 2 - x[1] ** 2, x * [2, -2]), [1, 0]),
    "inflection": (lambda x: (x[0] ** 3, 3 * x**2), [0]),
    "plateau": (lambda x: (-np.exp(-x @ x), 2 * x * np.exp(-x @ x)), [50, 50]),
    "uphill": (lambda x: (bowl(x)[0], -bowl(x)[1]), [0, 0, 0]),
    "shifted": (lambda x: (bowl(x)[0], bowl(x + 1)[1]), [0, 0, 0]),
    "forgotten": (lambda x: (bowl(x)[0], bowl(x)[1] * [1, 0, 1]), [0, 0, 0]),
}


@pytest.mark.parametrize("method", ["adam", "sgd"])
@pytest.mark.parametrize(("fun", "x0"), HOPELESS.values(), ids=HOPELESS)
def test_no_success_without_a_minimum_or_with_a_wrong_gradient(fun, x0, method):
    res = descend(fun, x0, method=method, maxiter=3000)
    assert not res.success, res.x
    assert np.isfinite([res.fun, *res.x]).all()


def test_a_stall_advises_checking_the_gradient():
    res = descend(value_of(bowl), jac=lambda x: -gradient_of(bowl)(x))
    assert res.status == 2
    assert "jac" in res.message


def test_noise_at_the_level_of_rounding_is_still_exact():
    rng = np.random.default_rng(0)
    res = descend(lambda x: ((1 + bowl(x)[0]) * (1 + 2e-16 * rng.normal()), bowl(x)[1]))
    assert "Converged" in res.message
    assert_allclose(res.x, TARGET, atol=1e-4)


@pytest.mark.parametrize("method", ["adamw", "lion"])
def test_a_given_decoupled_decay_is_judged_as_a_stochastic_run(method):
    res = descend(method=method, weight_decay=0.1, maxiter=1000)
    assert res.reason == "budget"
    assert "completed" in res.message
    assert res.fun == pytest.approx(bowl(res.x)[0])


def test_coupled_decay_finds_the_penalised_minimum():
    res = descend(weight_decay=1)
    assert res.success
    assert_allclose(res.x, TARGET * [1 / 2, 3 / 4, 10 / 11], atol=1e-4)
