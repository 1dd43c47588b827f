"""`Linear` under `method="lbfgs"`: against the optimality conditions, and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from sklearn.linear_model import Lasso, Ridge
from threadpoolctl import threadpool_info

from fastopt import minimize
from fastopt._linear import newton, system
from fastopt.objectives import Linear
from tests.linear.test_linear import BOTH, EACH_LOSS, csr, problem, reference
from tests.problems import assert_same_run, stop_at


@pytest.fixture(params=["Cholesky", "conjugate gradients"])
def _either_way(request, monkeypatch):
    monkeypatch.setattr(newton, "CHEAP", np.inf if request.param == "Cholesky" else 0)
    monkeypatch.setattr(system, "LARGEST", 0)


def fit(model, *data, classes=(), dtype=float, **options):
    w0 = np.zeros((data[0].shape[1] + model.intercept, *classes), dtype)
    return minimize(model, w0, data=data, **{"method": "lbfgs", **options})


@EACH_LOSS
@BOTH
@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize(
    "options", [{}, {"l1": 0.01}, {"bounds": (-0.3, 0.2)}, {"weight_decay": 0.1}], ids=str
)
def test_the_answer_is_a_fixed_point_of_the_proximal_gradient(loss, store, options):
    model = Linear(loss, 1e-3, intercept=True)
    w, X, y, weights = problem(model, rows=300, features=40)
    res = minimize(model, w, data=(store(X), y, weights), method="lbfgs", **options)
    assert res.success
    assert res.npolish == res.nit < 20
    f, g = reference(model)(res.x, X, y, weights)
    assert res.fun == pytest.approx(f, rel=1e-12)
    assert_allclose(res.jac, g, atol=1e-12)
    moved = res.x - g - options.get("weight_decay", 0) * res.x
    moved[:-1] -= moved[:-1].clip(-options.get("l1", 0), options.get("l1", 0))
    assert_allclose(moved.clip(*options.get("bounds", (-np.inf, None))), res.x, atol=1e-6)


def raw(width, offset, spread, rows=2000):
    """The last column is like a year or a time stamp. It explains as much as all the others."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, width)) * (rng.random((rows, width)) < 10 / width)
    X[:, -1] = offset + rng.uniform(0, spread, rows)
    w = np.r_[rng.normal(size=width - 1), 10 / spread]
    return X, X @ w - offset * w[-1] + rng.normal(size=rows)


@BOTH
@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize(("offset", "spread"), [(1990, 30), (1.7e9, 3600), (0, 1e-3)])
def test_raw_columns_have_the_coefficients_of_ridge(store, offset, spread):
    X, y = raw(30, offset, spread)
    res, peer = fit(Linear("squared", 1e-6, True), store(X), y), Ridge(1e-6 * len(y), solver="svd")
    assert res.success
    assert_allclose(res.x, [*peer.fit(X, y).coef_, peer.intercept_], rtol=1e-4, atol=1e-5)


@BOTH
@pytest.mark.parametrize("method", ["adam", "sgd", "rmsprop", "gd"])
@pytest.mark.parametrize("l1", [0, 0.01])
def test_a_year_among_many_columns_works_with_any_method(store, method, l1):
    X, y = raw(600, 1990, 30)
    res = fit(Linear("squared", 0.01, True), store(X), y, method=method, l1=l1, rng=0)
    assert res.success
    assert res.x[-2] == pytest.approx(1 / 3, rel=0.05)


def test_a_standardised_run_resumes_to_the_same_bits():
    X, y = raw(600, 1990, 30)
    labels = np.digitize(y, [3, 7])

    def run(**options):
        model = Linear("softmax", 0.01, True)
        return fit(model, csr(X), labels, classes=[3], method="adam", rng=0, epochs=5, **options)

    assert_same_run(run(state=run(callback=stop_at(30)).state), run())


@BOTH
def test_the_zeros_are_those_of_lasso_with_more_columns_than_rows(store):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(60, 4000)) + rng.normal(size=(60, 1))) * rng.uniform(1, 3, 4000)
    y = X[:, :8].sum(1) + rng.normal(size=60)
    res, peer = fit(Linear("squared", 0, True), store(X), y, l1=0.5), Lasso(0.5, tol=1e-12)
    assert res.success
    assert_array_equal(res.x[:-1] == 0, peer.set_params(max_iter=10**5).fit(X, y).coef_ == 0)
    assert_allclose(res.x[:-1], peer.coef_, atol=1e-6)


def test_bounds_at_zero_give_non_negative_least_squares():
    X, y = raw(100, 0, 1)
    assert_allclose(
        fit(Linear("squared"), X, y, bounds=(0, None)).x, optimize.nnls(X, y)[0], 0, 1e-8
    )


def test_unsorted_and_repeated_entries_add_up():
    rng = np.random.default_rng(0)
    X = sparse.csr_array((rng.normal(size=700), rng.integers(5, size=700), 7 * np.arange(101)))
    y, dense = rng.normal(size=100), X.copy().toarray()
    res = fit(Linear("squared"), X, y)
    assert_allclose(res.x, np.linalg.lstsq(dense, y, rcond=None)[0])
    assert_allclose(res.hess_inv, np.linalg.inv(dense.T @ dense / 100))


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize("case", ["separable", "one feature", "one class", "no counts"])
def test_a_loss_with_no_minimum_is_no_success(case):
    rng = np.random.default_rng(0)
    X, noise, rare = rng.normal(size=(200, 3)), rng.random(200) < 0.5, np.arange(200) < 5
    model, X, y = {
        "separable": (Linear("logistic", 0, True), X, X[:, 0] > 0),
        "one feature": (Linear("logistic", 0, True), np.c_[X, ~rare], noise | rare),
        "one class": (Linear("logistic", 0.1, True), X, np.ones(200)),
        "no counts": (Linear("poisson"), np.c_[X, rare], noise & ~rare),
    }[case]
    res = fit(model, X, y)
    assert res.status == 2
    assert "runs away" in res.message
    assert not minimize(model, res.x, data=(X, y), method="lbfgs").success


def test_a_penalty_gives_separable_classes_a_minimum():
    X = np.random.default_rng(0).normal(size=(200, 3)) * 1e4
    assert fit(Linear("logistic", 1e-4, True), X, X[:, 0] > 0).success


def test_float32_succeeds_only_if_it_can_hold_the_answer():
    model = Linear("squared", 0, True)
    res = fit(model, *raw(3, 1990, 30), dtype=np.float32)
    assert res.success
    assert res.x.dtype == np.float32
    assert res.fun == pytest.approx(fit(model, *raw(3, 1990, 30)).fun, rel=1e-5)
    assert "float64" in fit(model, *raw(3, 1.7e9, 100), dtype=np.float32).message


def test_a_start_far_up_an_exponential():
    model = Linear("poisson")
    w, X, y, _ = problem(model)
    res = minimize(model, 1e3 * w, data=(X, y), method="lbfgs")
    assert res.nit < 20
    assert_allclose(res.x, fit(model, X, y).x, atol=1e-8)


@BOTH
@pytest.mark.usefixtures("_either_way")
def test_threads_and_resuming_change_no_bit_with_many_rows(store, tmp_path):
    model = Linear("logistic", 1e-4, True)
    _, X, y, _ = problem(model, rows=40_000, features=12)
    data, before = (store(X), y), threadpool_info()
    whole = fit(model, *data)
    assert abs(whole.jac).max() < 1e-7
    assert_same_run(fit(model, *data, threads=1), whole)
    fit(model, *data, callback=stop_at(2), checkpoint=tmp_path / "run.npz")
    for _ in range(2):
        assert_same_run(fit(model, *data, checkpoint=tmp_path / "run.npz", resume=True), whole)
    assert threadpool_info() == before


def test_budgets_and_tolerances():
    model = Linear("logistic", 1e-4)
    _, X, y, _ = problem(model, rows=1280)
    for budget in {"maxiter": 1}, {"epochs": 4}, {"maxfev": 45}:
        res = fit(model, X, y, **budget)
        assert (res.status, res.nit) == (1, 1)
        assert res.nfev <= 45
    assert 1e-9 < abs(fit(model, X, y, gtol=1e-3).jac).max() <= 1e-3
    assert fit(model, X, y, gtol=0).nit < 30


@pytest.mark.parametrize("way", ["lbfgs", "adam", "float16", "list", "stream"])
def test_scaling_the_weights_changes_nothing(way):
    model = Linear("squared", intercept=True)
    w, X, y, weights = problem(model, rows=400)

    def run(weights):
        pieces = [(X[k::8], y[k::8], weights[k::8]) for k in range(8)]
        options = {
            "lbfgs": {"data": (X, y, weights), "method": "lbfgs"},
            "adam": {"data": (X, y, weights), "lr": 0.01},
            "float16": {"data": (X.astype(np.float16), y, weights), "lr": 0.01},
            "list": {"batches": pieces, "lr": 0.01},
            "stream": {"batches": iter(pieces * 30), "lr": 0.01},
        }
        return minimize(model, w, l1=1e-3, rng=0, maxiter=200, **options[way]).x

    assert run(weights).any()
    assert_allclose(run(weights / weights.sum()), run(weights), atol=1e-9)


def test_a_frame_is_used_where_it_is_numeric_and_otherwise_named():
    frame = pd.DataFrame({"size": pd.Categorical([1, 2, 4, 2]), "new": [True, False, True, True]})
    frame["area"], y = [0.5, 1.5, 2.5, 0.1], np.arange(4.0)
    expected = fit(Linear("squared"), frame.astype(float).to_numpy(), y).x
    assert_array_equal(fit(Linear("squared"), frame, y).x, expected)
    with pytest.raises(TypeError, match="column 'town' holds 'a'"):
        fit(Linear("squared"), frame.assign(town=pd.Categorical(list("abab"))), y)


def test_mistakes_with_weights_are_named():
    X, y = np.ones((4, 1)), np.ones(4)
    with pytest.raises(TypeError, match=r"data=\(X, y, weights\)"):
        fit(Linear("squared"), X, y, sample_weight=y)
    with pytest.raises(ValueError, match="all be zero"):
        fit(Linear("squared"), X, y, 0 * y)
