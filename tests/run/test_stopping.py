"""Budgets, tolerances, statuses, and what the result reports."""

import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import OptimizeResult

from bench.problems.mgh import rosenbrock
from fastopt import schedules
from tests.problems import (
    KINDS,
    RATES,
    TARGET,
    Spy,
    bowl,
    descend,
    fit,
    gradient_of,
    regression,
    squares,
    value_of,
)

VALLEY = rosenbrock().value_and_grad


def slope(x):
    return -x.sum(), -np.ones_like(x)


def test_the_value_belongs_to_the_returned_x():
    res = descend(lambda x: ((x - 2) ** 2, 2 * (x - 2)), 0, method="gd", lr=0.25, maxiter=1)
    assert isinstance(res, OptimizeResult)
    assert (res.x, res.fun, res.jac, res.nit) == ([1], 1, [-2], 1)
    assert (res.status, res.success) == (1, False)


@RATES
def test_that_holds_wherever_the_run_ends(lr):
    for maxiter in range(30):  # the finish converges soon after
        res = descend(VALLEY, [-1.2, 1], lr=lr, maxiter=maxiter)
        f, g = VALLEY(res.x)
        assert (res.nit, res.status, res.fun, *res.jac) == (maxiter, 1, f, *g)
        assert "maxiter" in res.message


@RATES
@KINDS
@pytest.mark.parametrize("options", [{"maxiter": 30}, {}, {"gtol": 0.01}, {"l1": 0.1}], ids=str)
def test_counts_are_true(run, fun, options, lr):
    value, jac, both, callback = Spy(value_of(fun)), Spy(gradient_of(fun)), Spy(fun), Spy(id)
    res = run(value, jac=jac, callback=callback, lr=lr, **options)
    assert (res.nfev, res.njev, res.nit) == (len(value.calls), len(jac.calls), len(callback.calls))
    res = run(both, lr=lr, **options)
    assert res.nfev == res.njev == len(both.calls)


@RATES
@KINDS
@pytest.mark.parametrize("more", [{}, {"validation": value_of(bowl)}], ids=["", "validation"])
def test_maxfev_is_hard(run, fun, more, lr):
    for maxfev in (*range(1, 40), 100):
        spy = Spy(fun)
        res = run(spy, lr=lr, maxfev=maxfev, **more)
        assert res.nfev == len(spy.calls) <= maxfev
        if maxfev < 10:
            assert res.status == 1
            assert "maxfev" in res.message


@RATES
@KINDS
def test_maxtime_is_hard(run, fun, lr, monkeypatch):
    spy = Spy(fun)
    monkeypatch.setattr(time, "perf_counter", lambda: len(spy.calls) / 100)
    res = run(spy, lr=lr, maxtime=0.5, tol=0, polish=False)
    assert res.status == 1
    assert "maxtime" in res.message
    assert 45 <= len(spy.calls) <= 52


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({"maxiter": 1e4}, 10_000),
        ({}, 20_000),
        ({"maxfev": 25_001}, 25_000),
        ({"data": np.zeros(10)}, 20_000),
        ({"data": np.zeros(10), "epochs": 7}, 7),
        ({"data": np.zeros(10), "batch_size": 1}, 2_000),
        ({"data": np.zeros(301), "batch_size": 2}, 20 * 151),
        ({"data": np.zeros(10), "batch_size": 3, "epochs": 5, "maxiter": 99}, 20),
        ({"data": np.zeros(10), "batch_size": 3, "epochs": 5, "maxiter": 9}, 9),
        ({"batches": lambda rng: 0}, 20_000),
    ],
)
def test_tol_zero_runs_the_whole_budget(options, steps):
    res = descend(lambda x, *batch: (x @ x / 2, x), [1.0], method="sgd", lr=0.5, tol=0, **options)
    assert res.nit == steps


@RATES
@pytest.mark.parametrize("limit", [1e-1, 1e-10])
def test_gtol_ends_the_run_at_the_first_small_gradient(limit, lr):
    res = descend(lr=lr, return_all=True, gtol=limit)
    sizes = [abs(bowl(x)[1]).max() for x in res.allvecs]
    assert res.success
    assert sizes[-1] <= limit < min(sizes[:-1])


def test_gtol_wins_over_tol():
    assert descend(tol=1, gtol=1e-8).nit == descend(gtol=1e-8).nit


def test_gtol_reads_the_projected_and_penalised_gradient():
    res = descend(gtol=1e-8, l1=0.5, bounds=[(None, None), (-1, 0), (None, None)])
    assert res.success
    assert_allclose(res.x, [0.5, -1, 2.95], atol=1e-7)
    assert_array_equal(res.jac, bowl(res.x)[1])
    assert res.fun == bowl(res.x)[0]


def test_a_stochastic_run_meets_gtol_on_all_the_rows_or_fails():
    res = fit(gtol=1e-2)
    assert res.success
    assert abs(squares(res.x, *regression())[1]).max() <= 1e-2
    assert fit(gtol=1e-12, epochs=20).status == 1


@KINDS
@pytest.mark.parametrize("name", ["ftol", "xtol"])
def test_a_small_change_ends_the_run_without_success(run, fun, name):
    res = run(
        method="sgd",
        x0=np.ones(3),
        lr=1e-7,
        sampling="sequential" if run is fit else None,
        **{name: 1e-3},
    )
    assert (res.status, res.success) == (2, False)
    assert name in res.message
    assert res.nit < 50


@pytest.mark.parametrize("name", ["ftol", "xtol"])
def test_a_small_change_at_the_minimum_is_a_success(name):
    res = descend(lambda x: (1 + x @ x / 2 - x.sum(), x - 1), method="gd", lr=0.5, **{name: 1e-13})
    assert res.success
    assert_allclose(res.x, 1, atol=1e-5)


@KINDS
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("part", ["value", "gradient"])
def test_a_non_finite_third_step_returns_the_second(run, fun, part, bad):
    path = run(lr=0.1, maxiter=3, return_all=True).allvecs

    def spoiled(x, *batch):
        f, g = fun(x, *batch)
        if not np.array_equal(x, path[3]):
            return f, g
        return (bad, g) if part == "value" else (f, g * [1, bad, 1])

    res = run(spoiled, lr=0.1)
    assert (res.status, res.success) == (3, False)
    assert "step 3" in res.message
    assert_array_equal(res.x, path[2])
    assert np.isfinite([res.fun, *res.jac]).all()


@RATES
@pytest.mark.parametrize("run", [descend, fit])
@pytest.mark.parametrize("answer", [(np.nan, np.ones(3)), (1.0, [0, np.inf, 0])])
def test_a_non_finite_start_is_named(run, answer, lr):
    res = run(lambda *args: answer, x0=TARGET, lr=lr)
    assert (res.status, res.nit) == (3, 0)
    assert "x0" in res.message
    assert_array_equal(res.x, TARGET)


@pytest.mark.parametrize("maxiter", [200, None])
@pytest.mark.parametrize("options", [{}, {"data": np.ones(4), "batch_size": 2}])
def test_divergence_says_to_lower_the_rate(options, maxiter):
    res = descend(lambda x, *_: (x @ x, 2 * x), 1, method="gd", lr=1.1, maxiter=maxiter, **options)
    assert res.status == 3
    assert "lower lr" in res.message.lower()
    assert np.isfinite(res.x).all()


@KINDS
@pytest.mark.parametrize("method", ["sgd", "adam"])
@pytest.mark.parametrize(
    "options",
    [{"lr": 1e-12}, {"lr": 0.0}, {"lr": 0.1, "schedule": schedules.constant(warmup=10**12)}],
    ids=["tiny", "zero", "warm-up"],
)
def test_standing_still_is_no_success(run, fun, method, options):
    res = run(method=method, x0=np.ones(3), maxiter=300, **options)
    assert res.status in ((1,) if run is fit else (1, 2))


@pytest.mark.parametrize("options", [{}, {"gtol": 1e-6}])
def test_one_flat_batch_is_no_convergence(options):
    def fun(x, weight):
        return weight.mean() * bowl(x)[0], weight.mean() * bowl(x)[1]

    data = np.r_[np.zeros(8), np.ones(8)]
    res = fit(fun, data=data, sampling="sequential", lr=1e-12, epochs=5, **options)
    assert (res.nit, res.success) == (10, False)


@RATES
def test_a_stochastic_run_that_ends_within_its_noise_succeeds(lr):
    res = fit(lr=lr, epochs=100)
    assert res.reason == "converged"
    assert f"about {res.distance:.2g} standard errors" in res.message


def test_any_other_has_a_calm_message_with_the_fall_of_its_loss():
    res = fit(data=regression(2000), method="sgd", batch_size=64, lr=0.003, epochs=8)
    assert res.reason == "budget"
    assert res.message.startswith("The run completed its budget (epochs), and the loss fell by ")
    assert f"to {res.fun:.4g}." in res.message


@RATES
@pytest.mark.parametrize("rng", range(4))
def test_a_stochastic_run_may_begin_at_a_minimum(rng, lr):
    X, y = regression(500, noise=1)
    res = fit(x0=np.linalg.lstsq(X, y)[0], data=(X, y), lr=lr and 1e-3, epochs=5, rng=rng)
    assert res.success, res.message


@RATES
def test_a_start_at_the_minimum_succeeds_after_a_few_evaluations(lr):
    for fun, x0 in ((bowl, TARGET), (VALLEY, [1, 1]), (lambda x: (x @ x, 2 * x), [0, 0])):
        res = descend(fun, x0, lr=lr)
        assert res.success
        assert res.nfev <= 30
        assert_allclose(res.x, x0, atol=1e-12)


@RATES
@pytest.mark.parametrize("x0", [1, 5, -3])
def test_a_minimum_on_a_bound_is_a_success(x0, lr):
    res = descend(lambda x: ((x + 1) ** 2, 2 * (x + 1)), x0, bounds=[(0, 2)], lr=lr)
    assert (res.success, res.x, res.fun) == (True, [0], 1)


@RATES
@KINDS
def test_the_history_has_each_step_with_its_rate(run, fun, lr):
    history = run(lr=lr, maxiter=10, schedule="linear").history
    assert_array_equal(history["step"], np.arange(1, 11))
    assert history["fun"].shape == history["lr"].shape == (10,)
    assert (history["lr"] > 0).all()
    if lr:
        assert_allclose(history["lr"], lr * np.linspace(1, 0.1, 10))


@pytest.mark.parametrize("options", [{}, {"batches": [()]}], ids=["exact", "stochastic"])
def test_the_history_of_a_long_run_is_bounded_and_spans_it(options):
    history = descend(slope, [0], method="sgd", lr=1, maxiter=30_001, tol=0, **options).history
    assert 100 < len(history.step) <= 10_000
    assert history.step[-1] == 30_001
    gaps = np.diff(history.step, prepend=0)
    assert 0 < gaps.min() <= gaps.max() < 300
    assert_allclose(history.fun, -history.step, atol=gaps.max())
