"""The quasi-Newton finish through `minimize`: its options, its counts and `hess_inv`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special

import fastopt
from bench.problems import mgh
from fastopt._loop import finishing
from tests.problems import (
    NAMES,
    TARGET,
    Spy,
    assert_same_run,
    bowl,
    descend,
    peak_memory,
    refused,
    stop_at,
    value_of,
)

VALLEY = {"fun": mgh.rosenbrock().value_and_grad, "x0": [-1.2, 1]}
WAYS = pytest.mark.parametrize(
    "way", [{}, {"method": "lbfgs"}, {"polish": False}, {"lr": 0.1}, {"tol": 1e-7}], ids=str
)


def long_valley(x):
    return optimize.rosen(x), optimize.rosen_der(x)


@pytest.mark.parametrize("method", NAMES)
def test_the_method_takes_the_first_steps_and_the_finish_the_rest(method):
    res = descend(method=method, **VALLEY)
    assert res.success
    assert 0 < res.npolish < res.nit
    assert res.nfev < 150
    assert_allclose(res.x, 1, atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"polish": False},
        {"lr": 0.1},
        {"schedule": "constant"},
        {"validation": value_of(bowl)},
        {"method": "adamw", "weight_decay": 0.1},
        {"batches": [()]},
    ],
    ids=lambda options: "-".join(options),
)
def test_these_runs_have_no_finish(options):
    assert descend(maxiter=100, **options).npolish == 0


@pytest.mark.parametrize("options", [{"schedule": "constant"}, {"validation": value_of(bowl)}])
def test_but_some_may_ask_for_one(options):
    res = descend(polish=True, **options)
    assert res.success and res.npolish
    assert_allclose(res.x, TARGET)


@pytest.mark.parametrize("method", NAMES)
def test_every_method_alone_solves_a_quadratic(method):
    problem = mgh.quadratic(50, 100)
    res = descend(problem.value_and_grad, problem.x0, method=method, polish=False)
    assert res.success, res.message
    assert res.fun - problem.minimum < 1e-8 * problem.value_and_grad(problem.x0)[0]


@pytest.mark.parametrize("jac", [optimize.rosen_der, None])
def test_and_adam_alone_rosenbrock(jac):
    res = fastopt.minimize(optimize.rosen, [-1.2, 1], jac=jac, polish=False)
    assert res.success, res.message
    assert_allclose(res.x, 1, atol=1e-3)


@pytest.mark.parametrize("name", ["BFGS", "L-BFGS-B", fastopt.LBFGS(memory=10)])
def test_lbfgs_is_the_finish_alone_under_any_of_its_names(name):
    res = descend(method=name, **VALLEY)
    assert res.npolish == res.nit
    assert_same_run(res, descend(method="lbfgs", **VALLEY))
    assert_same_run(res, optimize.minimize(**VALLEY, jac=True, method=fastopt.LBFGS()))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"method": "lbfgs", "lr": 0.1}, "lbfgs takes no lr"),
        ({"method": "lbfgs", "schedule": "linear"}, "lbfgs takes no schedule"),
        ({"method": "lbfgs", "polish": False}, "polish=False"),
        ({"method": "lbfgs", "batches": iter([()])}, "not batches"),
        ({"method": "lbfgs", "memory": 0}, "memory"),
        ({"method": "lbfgs", "maxcor": 5}, "'memory'"),
        ({"polish": True, "lr": 0.1}, "cannot have an lr"),
        ({"polish": True, "method": "lion", "weight_decay": 0.1}, "decoupled"),
        ({"hess_inv": True, "batches": [()]}, "hess_inv needs an exact run"),
        ({"hess_inv": True, "x0": np.zeros(10_001)}, "up to 10,000"),
    ],
)
def test_what_cannot_go_with_it_is_refused(options, words):
    with refused(words) as fun:
        descend(fun, **options)


def test_an_optimizer_cannot_be_lbfgs():
    with pytest.raises(ValueError, match="use minimize"):
        fastopt.Optimizer(np.zeros(2), "lbfgs")


@pytest.mark.parametrize(("vectors", "pairs"), [(100, 10), (10, 3), (5, 0)])
def test_as_a_default_it_keeps_within_its_memory(vectors, pairs, monkeypatch):
    def size(**options):
        res = descend(long_valley, np.zeros(4000), maxiter=40, **options)
        return sum(part.size for part in res.state.parts.get("solver", {}).values()) // 4000

    monkeypatch.setattr(finishing, "HISTORY_BYTES", vectors * 8 * 4000)
    assert size() == (pairs and size(method="lbfgs", memory=pairs))
    assert size(polish=True) == size(method="lbfgs")


@pytest.mark.parametrize("method", ["adam", "lbfgs"])
@pytest.mark.parametrize("n", [4, 300])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
def test_bounds_penalties_and_any_parameters(method, n, dtype):
    target = np.linspace(-2, 2, n).astype(dtype) * (1 + (1j if dtype is np.complex128 else 0))

    def fun(p):
        assert p["w"].dtype == dtype and p["w"].real.max() <= 0.75
        return np.sum(abs(p["w"] - target) ** 2) / 2, {"w": p["w"] - target}

    options = {"l1": 0.7, "weight_decay": 0.25, "bounds": (None, 0.75), "method": method}
    res = descend(fun, {"w": np.zeros(n, dtype)}, **options)
    expected = np.minimum(np.sign(target.real) * (abs(target.real) - 0.7).clip(0) / 1.25, 0.75)
    assert res.success, res.message
    assert_allclose(res.x["w"].real, expected, atol=1e-4)
    assert_array_equal(res.x["w"] == 0, expected == 0)
    assert res.fun == fun(res.x)[0]


@pytest.mark.parametrize("method", ["adam", "lbfgs"])
def test_a_callback_sees_each_step_of_the_finish(method):
    seen = []
    res = descend(method=method, callback=lambda x: seen.append(x), **VALLEY)
    assert_same_run(res, descend(method=method, **VALLEY))
    assert_array_equal([VALLEY["fun"](x)[0] for x in seen], res.history.fun)


@pytest.mark.parametrize("method", ["adam", "lbfgs"])
def test_limited_memory_resumes_from_a_file(method, tmp_path):
    options = {"fun": long_valley, "x0": np.full(250, 1.2), "method": method, "bounds": (0, 2)}
    for step in (3, 20, None):
        res = descend(checkpoint=tmp_path / "run", resume=True, callback=stop_at(step), **options)
    assert res.success
    assert_same_run(res, descend(**options))


@pytest.mark.parametrize("options", [{}, {"l1": 0.1, "weight_decay": 0.1, "bounds": (0, 0.5)}])
def test_a_large_run_with_an_lr_pays_for_the_criterion_only_near_the_minimum(options):
    def run(**more):
        return descend(fun, x0, method="sgd", lr=0.5, **options, **more)

    def fun(x):
        g = x - target
        return np.einsum("i,i", g, g) / 2, g

    x0, target = np.zeros(100_000), np.linspace(0, 1, 100_000)
    assert peak_memory(run, maxiter=5) < peak_memory(run, maxiter=5, tol=0) + 1.1 * x0.nbytes
    assert run().success


def test_maxtime_holds_inside_a_test_of_convergence(monkeypatch):
    fun = Spy(lambda x: (x @ x, 2 * x))
    monkeypatch.setattr("time.perf_counter", lambda: len(fun.calls))
    res = descend(fun, np.zeros(150), method="lbfgs", maxtime=20)
    assert res.status == 1
    assert len(fun.calls) < 25


@pytest.mark.parametrize("options", [{"x0": np.ones(40)}, {"data": np.zeros(40), "batch_size": 1}])
def test_and_inside_an_evaluation_of_many_calls(options, monkeypatch):
    fun = Spy(lambda x, *batch: x @ x)
    monkeypatch.setattr("time.perf_counter", lambda: len(fun.calls))
    assert descend(fun, jac=None, method="lbfgs", maxtime=250, **options).status == 1
    assert len(fun.calls) <= 251


def test_a_budget_that_leaves_no_room_for_hess_inv_says_so():
    res = descend(gtol=1e-3, maxfev=descend(gtol=1e-3, hess_inv=False).nfev)
    assert res.success
    assert "no room to measure hess_inv" in res.message


def test_the_method_takes_over_if_the_finish_fails():
    def rough(x):
        return bowl(x)[0] + 0.5 * np.sin(1e9 * x).sum(), bowl(x)[1]

    res = descend(rough, [30, 30, 30])
    assert res.nit - res.npolish > 25
    assert bowl(res.x)[0] < 3


@WAYS
@pytest.mark.parametrize("jac", [True, None])
def test_hess_inv_of_a_small_run(jac, way):
    res = descend(bowl if jac else value_of(bowl), jac=jac, **way)
    assert_allclose(res.hess_inv, np.diag([1, 1 / 3, 1 / 10]), atol=1e-4)


@WAYS
def test_held_variables_get_zeros(way):
    res = descend(bounds=[(None, None), (-1, 0), (None, None)], l1=2, **way)
    assert_allclose(res.hess_inv, np.diag([0, 0, 1 / 10]), atol=1e-6)


@pytest.mark.parametrize("n", [21, 250])
def test_a_larger_run_has_it_on_request(n):
    A = np.eye(n) + np.diag(np.full(n - 1, 0.3), 1) + np.diag(np.full(n - 1, 0.3), -1)
    problem = lambda x: (x @ A @ x / 2 - x.sum(), A @ x - 1), np.zeros(n)
    assert "hess_inv" not in descend(*problem)
    assert_allclose(descend(*problem, hess_inv=True).hess_inv, np.linalg.inv(A), atol=1e-5)


def test_a_singular_hessian_gives_none_and_says_so():
    res = descend(lambda x: ((x.sum() - 1) ** 2, np.full(2, 2 * (x.sum() - 1))), [0, 0])
    assert res.success
    assert "hess_inv" not in res
    assert "singular" in res.message


def test_nor_has_a_run_that_did_not_converge_or_declined():
    assert "hess_inv" not in descend(maxiter=2, hess_inv=True)
    assert "hess_inv" not in descend(hess_inv=False)


@pytest.mark.parametrize("method", ["adam", "lbfgs"])
@pytest.mark.parametrize("jac", [True, None])
@pytest.mark.parametrize("kind", ["Logit", "NegativeBinomial"])
def test_standard_errors_are_those_of_statsmodels(kind, jac, method):
    models = pytest.importorskip("statsmodels.discrete.discrete_model")
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(800), rng.normal([40, 0, 0], [10, 1e-2, 300], (800, 3))]
    z = X @ [-1, 0.03, 40, 1e-3]
    y = rng.random(800) < special.expit(z)
    if kind != "Logit":
        y = rng.negative_binomial(2, 2 / (2 + np.exp(z)))
    model = getattr(models, kind)(y.astype(int), X)
    theirs = model.fit(method="newton", disp=0)
    fun = lambda p: (-model.loglike(p), -model.score(p))[slice(2) if jac else 0]  # noqa: E731
    x0 = np.r_[np.zeros(4), [1.0] * (kind != "Logit")]
    res = descend(fun, x0, jac=jac, method=method)
    assert res.success, res.message
    assert_allclose(np.sqrt(res.hess_inv.diagonal()), theirs.bse, rtol=1e-3)
