"""The default call on rows: the method's first steps, and then the finish to within the noise."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from sklearn.linear_model import Lasso

from fastopt.objectives import Linear
from tests.problems import (
    NAMES,
    Spy,
    assert_same_run,
    descend,
    low_level,
    peak_memory,
    row_squares,
    squares,
    stop_at,
    value_of,
)
from tests.rows.fits import collinear, linear_rows, logistic, network, standard_errors, train

X, Y = linear_rows()
WAYS = pytest.mark.parametrize("way", [{}, {"method": "lbfgs"}], ids=["default", "lbfgs"])
PIECES = [(X[k::40], Y[k::40]) for k in range(40)]


def assert_converged(res, X=X, y=Y):
    assert res.reason == "converged", res.message
    assert standard_errors(res.x, X, y) < min(1, 0.1 * np.sqrt(res.x.size))


@pytest.mark.parametrize("method", [name for name in NAMES if name != "gd"])
def test_each_method_hands_over_after_its_first_steps(method):
    res = train(X, Y, method=method)
    assert_converged(res)
    assert res.nit - res.npolish == 200
    assert res.distance == pytest.approx(standard_errors(res.x, X, Y), rel=0.7)
    assert f"{res.distance:.2g} standard errors" in res.message


VARIATIONS = {
    "float32": {"x0": np.zeros(5, np.float32)},
    "differences": {"fun": value_of(squares), "jac": None},
    "sparse": {"data": (sparse.csr_array(X), Y)},
    "sorted": {"data": (X[np.argsort(Y)], np.sort(Y)), "sampling": "sequential"},
    "list": {"data": None, "batches": PIECES},
    "linear": {"fun": Linear("squared")},
    "compiled": {"fun": low_level(row_squares), "data": np.c_[X, Y], "jac": None},
    "small batches": {"batch_size": 4},
    "refit": {"x0": np.linalg.lstsq(X[:400], Y[:400])[0]},
    "maxfev": {"maxfev": 1000},
    "offset": {"fun": lambda *args: (squares(*args)[0] + 1e3, squares(*args)[1])},
}


@pytest.mark.parametrize("name", VARIATIONS)
def test_it_converges_on_any_kind_of_rows_and_fun(name):
    res = train(X, Y, **VARIATIONS[name])
    assert_converged(res)
    assert res.npolish


@pytest.mark.parametrize(
    "options",
    [{"epochs": 9}, {"maxiter": 250}, {"lr": 0.1}, {"schedule": "linear"}, {"polish": False}],
    ids=str,
)
def test_a_budget_or_a_rate_leaves_every_step_to_the_method(options):
    assert train(X, Y, **options).npolish == 0


def test_bounds_l1_and_frozen_arrays_hold():
    fun = Spy(squares)
    res = train(X, Y, fun, bounds=(0.5, 3))
    assert res.success
    assert 0.5 <= fun.points.min() <= fun.points.max() <= 3
    assert_allclose(res.x, optimize.lsq_linear(X, Y, (0.5, 3)).x, atol=3e-3)
    res, expected = train(X, Y, l1=1.5), Lasso(1.5, fit_intercept=False, tol=1e-12).fit(X, Y).coef_
    assert res.success
    assert_allclose(res.x, expected, atol=4e-3)
    assert_array_equal(res.x == 0, expected == 0)

    def nested(p, *batch):
        f, g = squares(np.r_[p["held"], p["free"]], *batch)
        return f, {"held": g[:2], "free": g[2:]}

    x0, lr = {"held": np.zeros(2), "free": np.zeros(3)}, {"held": 0, "free": None}
    res = train(X, Y, nested, x0=x0, lr=lr)
    assert (res.reason, res.npolish > 0, res.x["held"].any()) == ("converged", True, False)
    assert standard_errors(res.x["free"], X[:, 2:], Y) < 0.2


@WAYS
@pytest.mark.parametrize(("size", "apart"), [(10, 1e-3), (10, 1e-6), (100, 1e-4), (520, 1e-3)])
def test_two_columns_that_nearly_agree_are_told_apart(size, apart, way):
    data = collinear(size, apart)
    assert_converged(train(*data, **way), *data)


@pytest.mark.parametrize(
    ("parts", "apart", "way"), [(3, 1e-4, {}), (30, 1e-3, {}), (30, 1e-6, {"method": "lbfgs"})]
)
def test_so_is_a_column_that_is_nearly_the_sum_of_others(parts, apart, way):
    rng = np.random.default_rng(0)
    X, hidden = rng.normal(size=(3000, 520)), rng.normal(size=3000)
    X[:, 0] = X[:, 1 : parts + 1].sum(axis=1) + apart * hidden
    y = X @ rng.normal(size=520) + hidden + rng.normal(size=3000)
    res = train(X, y, **way)
    assert res.fun == pytest.approx(squares(np.linalg.lstsq(X, y)[0], X, y)[0], rel=1e-3)


@WAYS
def test_a_curve_in_natural_units(way):
    def curve(p, dose, y):
        share = 1 / (1 + np.exp(p[3] * (p[2] - dose)))
        r, bend = p[0] + (p[1] - p[0]) * share - y, (p[1] - p[0]) * share * (1 - share)
        slopes = np.array([1 - share, share, -p[3] * bend, (dose - p[2]) * bend])
        return np.mean(r**2), 2 * slopes @ r / len(y)

    def model(dose, low, high, middle, slope):
        return low + (high - low) / (1 + np.exp(slope * (middle - dose)))

    rng = np.random.default_rng(0)
    dose, truth = rng.uniform(-10, -4, 20_000), [2000, 52_000, -6.4, 2.7]
    y = model(dose, *truth) + rng.normal(0, 1500, dose.size)
    best, covariance = optimize.curve_fit(model, dose, y, truth)
    res = descend(curve, [0, 40_000, -7, 2], data=(dose, y), rng=0, **way)
    assert res.success
    assert (abs(res.x - best) < 0.2 * np.sqrt(covariance.diagonal())).all()


@WAYS
def test_a_rare_feature_costs_alike_on_every_seed(way):
    rng = np.random.default_rng(0)
    A = np.c_[rng.normal(size=(30_000, 3)), np.arange(30_000) % 5000 == 7]
    labels = np.sign(A[:, 0] + rng.logistic(size=30_000))
    labels[7::5000] = 1, 1, -1, 1, -1, 1
    best = optimize.minimize(logistic, np.zeros(4), (A, labels), jac=True, tol=1e-12).x
    runs = [train(A, labels, logistic, rng=seed, **way) for seed in range(4)]
    assert all(res.success and abs(res.x[3] - best[3]) < 0.2 for res in runs)
    assert max(res.nfev for res in runs) < 1.5 * min(res.nfev for res in runs)


@pytest.mark.parametrize("dtype", [np.float32, float])
def test_rows_that_fit_exactly_get_the_exact_criterion(dtype):
    A = X.astype(dtype)
    res = train(A, A @ np.arange(5, dtype=dtype))
    assert res.reason == "converged"
    assert_allclose(res.x, np.arange(5), atol=1e-4)


@WAYS
def test_units_that_start_alike_do_not_stay_on_their_saddle(way):
    y = np.tanh(2 * X[:, 0]) - np.tanh(2 * X[:, 1]) + 0.1 * (Y - X @ np.arange(5))
    x0 = {"in": np.full((5, 2), 0.1), "out": np.full(2, 0.1), "bias": 0.0}
    res = train(X, y, network, x0=x0, **way)
    assert res.success
    assert res.fun < 0.006


@WAYS
@pytest.mark.parametrize("batch_size", [None, 100])
def test_a_loss_that_depends_on_the_grouping_is_not_verified(batch_size, way):
    def cox(b, x, time):
        x = x[np.argsort(-time)]
        risk = np.exp(x @ b)
        means = (risk[:, None] * x).cumsum(axis=0) / risk.cumsum()[:, None]
        return np.mean(np.log(risk.cumsum()) - x @ b), (means - x).mean(axis=0)

    time = np.random.default_rng(0).exponential(size=4000) / np.exp(X[:, 0])
    res = train(X[np.argsort(time), :1], np.sort(time), cox, batch_size=batch_size, **way)
    assert res.reason == "unverified"
    assert "grouped" in res.message
    assert res.x == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("way", [{}, {"epochs": 30}], ids=str)
@pytest.mark.parametrize("stray", [0.1, -0.01])
def test_a_stray_term_in_jac_is_named(stray, way):
    res = train(
        X, Y, lambda w, *rows: (squares(w, *rows)[0], squares(w, *rows)[1] + stray * w), **way
    )
    assert res.reason == "wrong_jac"


@pytest.mark.parametrize("source", [{"data": Y + 9}, {"batches": lambda rng: rng.random(8)}])
def test_a_loss_with_no_minimum_runs_away(source):
    res = descend(lambda w, a: (a.mean() * w[0], a.mean() + 0 * w), [0.0], rng=0, **source)
    assert res.reason == "runaway"


def test_pieces_grow_only_if_no_batch_size_is_given_and_never_to_all_the_rows():
    for batch_size, largest in (None, 2000), (128, 128):
        fun = Spy(squares)
        res = train(X, Y, fun, batch_size=batch_size)
        assert max(len(call[2]) for call in fun.calls) == largest
        assert res.nfev == len(fun.calls)
        assert_array_equal(fun.points[-1], res.x)


@WAYS
@pytest.mark.parametrize("fails", [lambda rows: rows > 500, lambda rows: rows != 128])
def test_a_fun_that_fails_on_other_sizes_gets_the_usual_one(fails, way):
    def fussy(w, X, y):
        if fails(len(y)):
            raise MemoryError
        return squares(w, X, y)

    assert_converged(train(X[:3840], Y[:3840], fussy, **way), X[:3840], Y[:3840])


def test_fun_may_overwrite_its_rows():
    def careless(w, X, y):
        y -= X @ w
        return y @ y / (2 * len(y)), -X.T @ y / len(y)

    y = Y.copy()
    assert_converged(train(X, y, careless))
    assert_array_equal(y, Y)


RNG = np.random.default_rng(2)
DEEP = {
    "fun": network,
    "x0": {"in": RNG.normal(size=(5, 120)), "out": RNG.normal(size=120) / 30, "bias": 0.0},
    "batch_size": 8,
}
WAVES = X[:800], np.sin(3 * X[:800, 0] * X[:800, 1])


def test_where_it_does_not_pay_the_method_takes_its_usual_budget():
    res, alone = train(*WAVES, **DEEP), train(*WAVES, polish=False, **DEEP)
    assert (res.reason, res.nit - res.npolish) == ("budget", 200 + alone.nit)
    assert res.npolish
    assert res.nfev < 2 * alone.nfev
    assert res.fun < 1.2 * alone.fun


def test_with_dropout_it_is_never_tried():
    rng = np.random.default_rng(0)
    res = train(X, Y, lambda w, X, y: squares(w, X * (rng.random(X.shape) < 0.9), y))
    assert (res.nit, res.npolish) == (200 + 2016, 0)


def test_a_network_on_raw_columns_is_told_of_their_scaling():
    raw = train(WAVES[0] * [1, 1, 1, 1, 1e3], WAVES[1], epochs=2, **DEEP)
    assert (raw.reason, "scaling" in raw.message) == ("budget", True)
    assert "scaling" not in train(*WAVES, epochs=2, **DEEP).message


@pytest.mark.parametrize("name", ["float32", "differences", "list", "linear"])
def test_it_resumes_from_any_step(name):
    whole, res = train(X, Y, **VARIATIONS[name]), None
    for step in range(198, whole.nit + 1):
        res = train(X, Y, state=res and res.state, callback=stop_at(step), **VARIATIONS[name])
    res = train(X, Y, state=res.state, **VARIATIONS[name])
    assert_same_run(res, whole)
    assert_same_run(train(X, Y, state=res.state, **VARIATIONS[name]), whole)


def test_and_from_any_call_of_the_finish():
    whole = train(X, Y)
    for call in range(215, whole.nfev, 4):
        with pytest.raises(KeyboardInterrupt) as caught:
            train(X, Y, Spy(squares, call))
        assert_same_run(train(X, Y, state=caught.value.result.state), whole, counts=False)


def test_and_on_either_side_of_giving_up(tmp_path):
    whole, saved = train(*WAVES, **DEEP), {"checkpoint": tmp_path / "run.npz", "resume": True}
    for step in 202, 200 + whole.npolish, 201 + whole.npolish, 900:
        train(*WAVES, callback=stop_at(step), **DEEP, **saved)
    assert_same_run(train(*WAVES, **DEEP, **saved), whole)


def test_its_memory_is_as_documented():
    def fun(x, rows):
        g = (x - rows.mean()) * scales
        return g @ (g / scales) / 2 + (rows.var() * scales).sum() / 2, g

    x0, scales = np.zeros(100_000), np.linspace(1, 2, 100_000)  # so that fixed costs are small
    assert peak_memory(descend, fun, x0, data=Y, rng=0) < 85 * x0.nbytes


def test_a_wide_fit_to_raw_years_is_no_false_success():
    rng = np.random.default_rng(0)
    year, group = rng.uniform(1990, 2020, 6000), rng.integers(520, size=6000)
    levels = sparse.csr_array((np.ones(6000), (np.arange(6000), group)))[:, 1:]
    A = sparse.hstack([np.vander(year, 3), levels], "csr")
    res = descend(squares, np.zeros(522), data=(A, (year - 2005) ** 2 / 40 + rng.normal(size=6000)))
    assert res.reason == ("converged" if res.fun < 0.5 else "budget")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("degree", [3, 4, 6])
def test_raw_powers_of_years_are_fitted_or_not_verified(degree, seed):
    rng = np.random.default_rng(seed)
    year = rng.integers(1990, 2021, 4000).astype(float)
    centred = np.vander((year - 2005) / 9, degree + 1)
    y = centred[:, 0] + rng.normal(size=4000)
    least = squares(np.linalg.lstsq(centred, y)[0], centred, y)[0]
    res = train(np.vander(year, degree + 1), y, rng=seed)
    assert res.fun < least * (1 + 0.25 / 4000) or not (res.success or degree == 3)


@pytest.mark.parametrize("seed", range(6))
def test_a_mixture_leaves_the_saddle_of_equal_means(seed):
    def mixture(means, y):
        densities = np.exp(-((y[:, None] - means) ** 2) / 2)
        shares = densities / densities.sum(axis=1, keepdims=True)
        return -np.log(densities.sum(axis=1)).mean(), (shares * (means - y[:, None])).mean(axis=0)

    rng = np.random.default_rng(seed)
    y = np.r_[rng.normal(-2, 1, 3000), rng.normal(2, 1, 3000)]
    res = descend(mixture, [1.0, 1.0], data=y, rng=seed)
    assert res.success
    assert_allclose(np.sort(res.x), [-2, 2], atol=0.1)


def test_weights_may_be_divided_by_their_sum_in_each_call():
    def weighted(w, X, y, weights):
        r = X @ w - y
        return np.average(r**2, weights=weights) / 2, X.T @ (weights * r) / weights.sum()

    weights = np.sort(np.random.default_rng(0).lognormal(size=4000))
    res, root = train(X, Y, weighted, data=(X, Y, weights)), np.sqrt(weights)
    assert_converged(res, X * root[:, None], Y * root)


@pytest.mark.parametrize("count", [1, 4, 50])
def test_a_list_of_batches_that_are_unlike_each_other(count):
    y = Y + np.repeat(np.random.default_rng(0).normal(0, 10, 50), 80)
    A = np.c_[X, 1 + 0 * Y]
    batches = list(zip(np.split(A, count), np.split(y, count), strict=True))
    assert_converged(train(A, y, data=None, batches=batches), A, y)


def test_few_rows_do_not_use_up_the_trial():
    data = linear_rows(1000, 201)
    assert_converged(train(*data), *data)


@pytest.mark.parametrize("more", [{"epochs": 30}, {"polish": True}, {"lr": 1e-4}], ids=str)
def test_a_finished_run_goes_on_under_other_options(more):
    res = train(X, Y, state=train(X, Y).state, **more)
    assert res.success
    assert standard_errors(res.x, X, Y) < 1
