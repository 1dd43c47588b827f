"""`lbfgs` and `polish=True` with `data`: convergence on all the rows, a batch at a time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import Lasso, LogisticRegression

from fastopt.objectives import Linear
from tests.problems import Spy, assert_same_run, descend, regression, squares, stop_at, value_of

X, Y = regression(5000, noise=1)
BEST = np.linalg.lstsq(X, Y)[0]
WAYS = pytest.mark.parametrize("way", [{"method": "lbfgs"}, {"polish": True}], ids=str)
FUNS = {
    "jac": {"fun": squares},
    "differences": {"fun": value_of(squares), "jac": None},
    "compiled": {"fun": Linear("squared")},
}


def train(**options):
    return descend(**{"fun": squares, "data": (X, Y), "batch_size": 100, "rng": 0, **options})


@WAYS
@pytest.mark.parametrize("kind", FUNS)
def test_it_converges_on_all_the_rows_and_says_so(kind, way):
    res = train(**FUNS[kind], **way)
    assert "Converged" in res.message
    assert_allclose(res.x, BEST, rtol=1e-6)
    assert res.fun == pytest.approx(squares(res.x, X, Y)[0], rel=1e-12)
    assert_allclose(res.hess_inv, np.linalg.inv(X.T @ X / 5000), atol=1e-3)


@WAYS
def test_fun_sees_a_batch_at_a_time_and_the_counts_are_true(way):
    fun = Spy(squares)
    res = train(fun=fun, batch_size=96, **way)
    assert max(len(call[2]) for call in fun.calls) == 96
    assert res.nfev == res.njev == len(fun.calls)


@WAYS
def test_sorted_rows_in_raw_units(way):
    order, units = np.argsort(Y), np.array([1e-4, 1, 1e5])
    res = train(data=((X * units)[order], Y[order]), sampling="sequential", **way)
    assert res.success
    assert_allclose(res.x * units, BEST, rtol=1e-6)


@WAYS
def test_nearly_separable_rows_with_a_rare_feature(way):
    rng = np.random.default_rng(0)
    A = np.c_[rng.normal(size=(20_000, 2)), np.arange(20_000) % 2000 == 0]
    labels = A[:, 0] + 0.003 * rng.logistic(size=20_000) > 0
    labels[::2000] = np.arange(10) % 2
    A[::2000, 0] = 0
    theirs = LogisticRegression(C=np.inf, fit_intercept=False, solver="newton-cg", tol=1e-12)
    model = Linear("logistic")
    res = train(fun=model, data=(sparse.csr_array(A), labels), **way)
    assert res.success, res.message
    assert res.fun == pytest.approx(model(theirs.fit(A, labels).coef_[0], A, labels)[0], rel=1e-7)


@WAYS
def test_l1_gives_the_zeros_of_lasso(way):
    expected = Lasso(1.2, fit_intercept=False, tol=1e-14).fit(X, Y).coef_
    res = train(l1=1.2, **way)
    assert_allclose(res.x, expected, atol=1e-7)
    assert_array_equal(res.x == 0, [True, False, False])


@WAYS
def test_gtol_is_met_on_all_the_rows(way):
    res = train(gtol=1e-3, **way)
    assert res.success
    assert abs(squares(res.x, X, Y)[1]).max() <= 1e-3


@WAYS
@pytest.mark.parametrize("budget", [{"maxiter": 2}, {"maxfev": 70}, {"epochs": 1}], ids=str)
def test_a_run_cut_short_gives_the_loss_over_all_the_rows(budget, way):
    res = train(**budget, **way)
    assert res.status == 1
    assert res.nfev <= budget.get("maxfev", 50 * budget.get("epochs", 9))
    assert res.fun == pytest.approx(squares(res.x, X, Y)[0], rel=1e-12)
    assert_same_run(train(state=res.state, **way), train(**way), counts=False)


@WAYS
@pytest.mark.parametrize("kind", ["jac", "differences"])
def test_it_resumes_from_any_step_or_call(kind, way):
    options = {**FUNS[kind], "batch_size": 1000, "data": (X[:4500], Y[:4500]), **way}
    whole, res = train(**options), None
    for step in range(1, whole.nit + 1):
        res = train(state=res and res.state, callback=stop_at(step), **options)
    assert_same_run(train(state=res.state, **options), whole)
    for call in range(1, whole.nfev, 3):
        with pytest.raises(KeyboardInterrupt) as caught:
            train(**options | {"fun": Spy(options["fun"], call)})
        assert_same_run(train(state=caught.value.result.state, **options), whole, counts=False)


@WAYS
def test_a_row_of_nan_is_no_success(way):
    assert train(data=(X, np.r_[Y[:-1], np.nan]), **way).status == 3


@WAYS
def test_a_noisy_fun_goes_back_to_its_minibatches(way):
    rng = np.random.default_rng(0)
    res = train(fun=lambda w, X, y: squares(w, X, y + rng.normal(size=len(y))), **way)
    assert res.status <= 1, res.message
    assert "noisy" in res.message
    assert_allclose(res.x, BEST, atol=0.05)
