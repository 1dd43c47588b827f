"""A noisy `fun` with no gradient: measured difference steps, SPSA, and steps that are given."""

import math
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

from fastopt import LBFGS, Adam, minimize, minimize_many
from fastopt._stochastic.step_search import BEND, TRIALS, Response, search
from tests.problems import Spy

EITHER = pytest.mark.parametrize("jac", [None, "spsa"])


def bowl(x):
    return np.sum((x - 1) ** 2)


def noisy(fun, deviation=0.05, seed=0):
    rng = np.random.default_rng(seed)
    return lambda x: fun(x) + deviation * rng.normal()


@EITHER
@pytest.mark.parametrize("start", [0, 1e-3, 1e3])
def test_a_noisy_bowl_converges_from_any_start(start, jac):
    res = minimize(noisy(bowl), np.full(3, float(start)), jac=jac, maxiter=2000, rng=0)
    assert res.reason == "converged", res.message
    assert_allclose(res.x, 1, atol=0.05)


@pytest.mark.parametrize("method", ["adam", "sgd", "rmsprop"])
def test_spsa_solves_forty_variables_within_its_calls(method):
    fun = Spy(noisy(bowl))
    res = minimize(fun, np.full(40, 3.0), method=method, jac="spsa", maxfev=4000, rng=0)
    assert res.reason == "converged", res.message
    assert bowl(res.x) < 0.1
    assert res.nfev == len(fun.calls) <= 4000
    assert res.fun == pytest.approx(bowl(res.x), abs=0.05)


@EITHER
@pytest.mark.parametrize("unit", [[1e-6] * 3, [1e6] * 3, [1e-3, 1, 1e3]])
def test_each_variable_may_have_its_own_unit(unit, jac):
    res = minimize(noisy(lambda x: bowl(x / unit)), np.zeros(3), jac=jac, maxfev=4000, rng=0)
    assert res.reason == "converged", res.message
    assert_allclose(res.x / unit, 1, atol=0.05)


@EITHER
@pytest.mark.parametrize("fun", [lambda x: 0.0, np.sum], ids=["level", "unbounded"])
def test_a_fun_with_no_minimum_is_no_success(fun, jac):
    res = minimize(noisy(fun), np.ones(3), jac=jac, maxfev=3000, rng=0)
    assert res.reason in ("stalled", "runaway", "budget")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("fun", "x0", "deviation", "maxfev"),
    [
        (optimize.rosen, [-1.2, 1], 1e-3, 4000),
        (optimize.rosen, np.zeros(10), 1e-3, 4000),
        (lambda x: bowl(x / np.geomspace(1e-2, 1e2, 10)), np.zeros(10), 0.05, 400),
    ],
    ids=["a curved valley", "a long valley", "a short run in unlike units"],
)
def test_a_fall_that_leaves_much_to_gain_is_no_success(fun, x0, deviation, maxfev, seed):
    res = minimize(noisy(fun, deviation, seed), x0, jac="spsa", maxfev=maxfev, rng=seed)
    assert 2 * deviation < fun(res.x) < fun(np.array(x0))
    assert res.reason == "budget"
    assert res.nfev <= maxfev


def test_a_minimum_with_no_curvature_is_a_success():
    res = minimize(noisy(lambda x: np.sum(x**4), 0.01), np.full(3, 100.0), maxfev=4000, rng=0)
    assert res.reason == "converged"
    assert np.sum(res.x**4) < 0.01


def test_too_few_calls_to_try_each_variable_are_no_success():
    res = minimize(noisy(bowl), np.full(40, 3.0), jac="spsa", maxfev=1500, rng=0)
    assert res.reason == "budget"


@EITHER
@pytest.mark.parametrize(
    ("more", "least"),
    [
        ({"bounds": [(1.5, 4), (0.9, 4), (3, 3)]}, [1.5, 1, 3]),
        ({"l1": 3}, 0),
        ({"weight_decay": 2}, 0.5),
    ],
    ids=["bounds", "l1", "weight decay"],
)
def test_a_slope_that_a_bound_or_a_penalty_holds_is_no_gain(more, least, jac):
    res = minimize(noisy(bowl), np.full(3, 3.0), jac=jac, maxfev=4000, rng=0, **more)
    assert res.reason == "converged"
    assert_allclose(res.x, least, atol=0.1)


@EITHER
def test_every_call_is_inside_the_bounds(jac):
    seen, noise = [], noisy(bowl, 0.01)
    low, high = np.array([-1, 1.5, 0.25]), np.array([3, 4, 0.25])
    fun = lambda x: seen.append(x.copy()) or noise(x)  # noqa: E731
    res = minimize(
        fun, [3, 4, 0.25], jac=jac, bounds=optimize.Bounds(low, high), maxfev=4000, rng=0
    )
    assert ((low <= seen) & (seen <= high)).all()
    assert_allclose(res.x, [1, 1.5, 0.25], atol=0.1)


def test_a_given_rate_gets_measured_steps_too():
    res = minimize(noisy(bowl), np.full(3, 1e-3), lr=0.02, maxfev=4000)
    assert bowl(res.x) < 0.02


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "spoil",
    [
        lambda f, rng: round(f, 2),
        lambda f, rng: round(f + 0.03 * rng.normal(), 1),
        lambda f, rng: f + (rng.random() < 0.1),
    ],
    ids=["rounded", "rounded noise", "rare noise"],
)
def test_errors_that_repeats_do_not_show(spoil, seed):
    rng = np.random.default_rng(seed)
    res = minimize(lambda x: spoil(bowl(x), rng), np.zeros(3), jac="spsa", maxfev=4000, rng=seed)
    assert res.reason == "converged", res.message
    assert bowl(res.x) < 0.01


def test_an_exact_minimum_is_no_divergence():
    assert minimize(bowl, np.ones(3), jac="spsa", maxfev=2000, rng=0).status != 3


def test_a_start_up_a_steep_wall():
    res = minimize(noisy(lambda x: np.sum(np.exp(x) - np.e * x)), np.full(3, 10.0), maxfev=4000)
    assert_allclose(res.x, 1, atol=0.05)


def test_a_slope_that_l1_balances_is_a_minimum():
    res = minimize(noisy(bowl), np.full(3, 4.0), l1=1, maxfev=4000)
    assert res.reason == "converged", res.message
    assert_allclose(res.x, 0.5, atol=0.05)


@EITHER
def test_an_error_outside_the_domain_is_forgiven_but_not_one_everywhere(jac):
    fun = noisy(lambda x: sum(v - math.log(v) for v in x))
    assert_allclose(minimize(fun, [5, 5], jac=jac, maxfev=4000, rng=0).x, 1, atol=0.2)
    calls = iter(range(500, -10_000, -1))
    with pytest.raises(ValueError, match=r"math domain|nonnegative"):
        minimize(lambda x: fun(x) + 0 * math.sqrt(next(calls)), [5, 5], jac=jac, maxfev=4000)


@EITHER
def test_an_idle_variable_is_tried_only_so_far(jac):
    seen, fun = [], noisy(lambda x: bowl(x[0]))
    minimize(lambda x: seen.append(abs(x[1])) or fun(x), [0.5, 0.5], jac=jac, maxfev=500, rng=0)
    assert 1e5 < max(seen) < 1e8


def test_frozen_variables_cost_no_calls():
    x0, lr = {"held": np.zeros(500), "free": np.zeros(3)}, {"held": 0, "free": None}
    res = minimize(lambda p: bowl(p["free"]), x0, lr=lr, maxfev=400)
    assert res.reason == "converged", res.message


@EITHER
def test_frozen_variables_do_not_count_in_the_verdict(jac):
    x0, lr = {"held": np.zeros(500), "free": np.zeros(3)}, {"held": 0, "free": None}
    res = minimize(noisy(lambda p: bowl(p["free"])), x0, jac=jac, lr=lr, maxfev=3000, rng=0)
    assert res.reason == "converged"


def test_rng_fixes_spsa_and_a_resumed_run_repeats_it(tmp_path):
    def stop(intermediate_result):
        if intermediate_result.nit == 70:
            raise StopIteration

    def run(rng=0, **more):
        fun = lambda x: bowl(x / [1, 10, 100])  # noqa: E731
        return minimize(fun, np.zeros(3), jac="spsa", maxiter=200, rng=rng, **more)

    run(callback=stop, checkpoint=tmp_path / "run")
    assert_array_equal(run(checkpoint=tmp_path / "run", resume=True).x, run().x)
    assert not np.array_equal(run(rng=1).x, run().x)


def test_spsa_on_minibatches_finds_least_squares():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 4))
    y = X @ [1, 2, 3, 4] + rng.normal(size=2000)
    fun = lambda w, X, y: np.mean((X @ w - y) ** 2)  # noqa: E731
    res = minimize(fun, np.zeros(4), jac="spsa", data=(X, y), rng=0)
    assert res.status <= 1, res.message
    assert_allclose(res.x, np.linalg.lstsq(X, y)[0], atol=0.05)


def test_spsa_through_scipy():
    options = {"maxiter": 50, "rng": 0}
    res = optimize.minimize(bowl, [0, 0], method=Adam(), options={"diff_scheme": "spsa", **options})
    assert_array_equal(res.x, minimize(bowl, [0, 0], jac="SPSA", **options).x)


@pytest.mark.parametrize("more", [{"method": "lbfgs"}, {"polish": True}, {"hess_inv": True}])
def test_spsa_is_refused_where_whole_gradients_are_needed(more):
    with pytest.raises(ValueError, match="whole gradients"):
        minimize(bowl, [0, 0], jac="spsa", **more)


@pytest.mark.parametrize("jac", ["spsa", "jax"])
def test_many_problems_take_only_differences(jac):
    with pytest.raises(ValueError, match="2-point"):
        minimize_many(lambda x: x.sum(axis=1), np.zeros((2, 2)), jac=jac)


@pytest.mark.parametrize("jac", ["2-point", "3-point"])
@pytest.mark.parametrize("step", [1e-2, [1e-1, 1e-2, 1e-3]])
def test_a_relative_step_is_scipys(step, jac):
    x, options = [-1.2, 0.7, 2.0], {"finite_diff_rel_step": step, "maxiter": 0}
    theirs = optimize.minimize(optimize.rosen, x, method="BFGS", jac=jac, options=options)
    assert_allclose(minimize(optimize.rosen, x, jac=jac, **options).jac, theirs.jac, rtol=1e-9)


@pytest.mark.parametrize("step", [0, -1, np.nan, [1e-3] * 3, "small"])
def test_a_bad_step_is_named(step):
    with pytest.raises((TypeError, ValueError), match="finite_diff_rel_step"):
        minimize(bowl, [0, 0], finite_diff_rel_step=step)


def test_eps_is_the_difference_step_of_lbfgs_and_otherwise_warns():
    x, options = [-1.2, 1.0], {"eps": 1e-3, "maxiter": 0}
    res = optimize.minimize(optimize.rosen, x, method=LBFGS(), options=options)
    assert_allclose(res.jac, optimize.approx_fprime(x, optimize.rosen, 1e-3), rtol=1e-9)
    with pytest.warns(RuntimeWarning, match="finite_diff_rel_step"):
        minimize(optimize.rosen, x, options=options)


def test_many_variables_get_a_warning_before_the_first_gradient():
    fun = Spy(bowl)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(RuntimeWarning, match=r"100,001 calls.*jax.*spsa"):
            minimize(fun, np.zeros(100_000))
    assert not fun.calls


@pytest.mark.parametrize("width", [1e-6, 1, 1e6])
def test_the_search_finds_the_step_whose_lift_stands_out(width):
    def respond(length):
        lift = (length / width) ** 2
        return Response(0.0, lift, lift)

    assert search(respond, 1, 0, math.inf, TRIALS).length == pytest.approx(width * BEND**0.5)


@pytest.mark.parametrize("period", np.linspace(4, 9, 11))
def test_the_search_takes_no_alias_of_a_faint_wave(period):
    def respond(length):
        lift = 3 * (1 - math.cos(2 * math.pi * length / period))
        return Response(0.0, lift, lift)

    assert search(respond, 0.2, 0, math.inf, TRIALS).length < 2 * period
