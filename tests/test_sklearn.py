"""The estimators, against scikit-learn's checks and its own solvers."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import datasets, linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastopt
from fastopt.sklearn import LinearClassifier, LinearRegressor

EXACT = {"solver": "newton-cholesky", "tol": 1e-12}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([LinearClassifier(), LinearRegressor()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_importing_fastopt_does_not_import_scikit_learn(fresh_python):
    assert fresh_python("import sys, fastopt; print('sklearn' in sys.modules)").strip() == "False"


@pytest.mark.parametrize("load", [datasets.load_breast_cancer, datasets.load_wine])
def test_raw_frames_with_string_labels_and_balanced_classes(load):
    X, y = load(return_X_y=True, as_frame=True)
    y = y.map(dict(enumerate(["zeta", "eta", "theta"])))
    ours = LinearClassifier(class_weight="balanced").fit(X, y)
    peer = linear_model.LogisticRegression(C=1e4 / len(y), class_weight="balanced", **EXACT)
    assert_allclose(ours.predict_proba(X), peer.fit(X, y).predict_proba(X), atol=1e-7)
    assert_array_equal(ours.predict(X), peer.predict(X))
    assert (ours.coef_.shape, ours.intercept_.shape) == (peer.coef_.shape, peer.intercept_.shape)


@pytest.mark.parametrize(
    ("ours", "peer"),
    [
        (LinearRegressor(l2=0, l1=5), linear_model.Lasso(5, tol=1e-14, max_iter=10**6)),
        (LinearRegressor(l2=1, l1=1), linear_model.ElasticNet(2, tol=1e-14, max_iter=10**6)),
        (LinearRegressor("poisson"), linear_model.PoissonRegressor(alpha=1e-4, **EXACT)),
    ],
)
def test_weighted_regression(ours, peer):
    X, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    weights = np.random.default_rng(0).integers(4, size=len(y))
    assert_allclose(ours.fit(X, y, weights).predict(X), peer.fit(X, y, weights).predict(X), 1e-7)
    assert_array_equal(ours.coef_ == 0, peer.coef_ == 0)


def test_the_hinge_takes_each_class_against_the_rest():
    X, y = datasets.load_iris(return_X_y=True)
    ours = LinearClassifier("squared_hinge", l2=1 / len(y), fit_intercept=False).fit(X, y)
    assert_allclose(
        ours.coef_, LinearSVC(fit_intercept=False, tol=1e-12).fit(X, y).coef_, atol=1e-5
    )
    assert not hasattr(ours, "predict_proba")


def test_in_a_pipeline_and_a_search_on_sparse_rows():
    X, y = datasets.load_digits(return_X_y=True)
    pipeline = make_pipeline(MaxAbsScaler(), LinearClassifier())
    search = GridSearchCV(pipeline, {"linearclassifier__l2": [1e-3, 1e3]}, cv=2)
    assert search.fit(sparse.csc_array(X), y).best_params_ == {"linearclassifier__l2": 1e-3}
    assert search.best_score_ > 0.9


@pytest.mark.parametrize(
    "options", [{"max_iter": 1}, {"l2": 0}, {"method": "adam", "max_iter": 1, "random_state": 0}]
)
def test_a_fit_that_did_not_converge_warns(options):
    with pytest.warns(ConvergenceWarning):
        LinearClassifier(**options).fit(*datasets.load_wine(return_X_y=True))


def test_a_failed_fit_leaves_the_last_one():
    X, y = datasets.load_iris(return_X_y=True)
    model = LinearClassifier().fit(X, y)
    with pytest.raises(ValueError, match="two classes"):
        model.fit(X[:, :2], 0 * y)
    assert model.score(X, y) > 0.9


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("options", [{}, {"l2": 0}, {"l1": 1e-3}, {"loss": "huber"}])
def test_a_constant_column_takes_no_share_of_the_intercept(form, options):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 2))
    y = X @ [1, 2] + 50 + rng.normal(size=500)
    model = LinearRegressor(**options).fit(form(np.c_[X, np.full(500, 1e6)]), y)
    assert model.coef_[-1] == 0
    assert model.intercept_ == pytest.approx(LinearRegressor(**options).fit(X, y).intercept_)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("loss", ["squared", "huber", "poisson"])
@pytest.mark.parametrize("span", [1e3, 3.6e6, 3e10])
def test_millisecond_time_stamps_fit_as_if_they_began_at_0(loss, span):
    rng = np.random.default_rng(0)
    t = rng.uniform(0, span, (1000, 1)).round()
    y = 20 + 10 * t[:, 0] / span + rng.normal(size=1000) + 100 * (rng.random(1000) < 0.05)
    raw, shifted = (LinearRegressor(loss).fit(X, y).predict(X) for X in (t + 1.7e12, t))
    assert_allclose(raw, shifted, rtol=1e-6)


def test_the_warning_names_what_ended_the_fit():
    X, y = datasets.load_wine(return_X_y=True)
    with pytest.warns(
        ConvergenceWarning, match=r"default budget ran out, after \d+ epochs"
    ) as seen:
        LinearClassifier(method=fastopt.Adam(lr=1e-5), random_state=0).fit(X, y)
    assert seen[0].filename == __file__
    with pytest.warns(ConvergenceWarning, match="It reached max_iter"):
        LinearClassifier(max_iter=1).fit(X, y)


def test_a_new_loss_changes_no_prediction_until_the_next_fit():
    X, y = datasets.load_iris(return_X_y=True)
    regressor, classifier = LinearRegressor("poisson").fit(X, y), LinearClassifier().fit(X, y)
    counts, shares = regressor.predict(X), classifier.predict_proba(X)
    assert_array_equal(regressor.set_params(loss="squared").predict(X), counts)
    assert_array_equal(classifier.set_params(loss="squared_hinge").predict_proba(X), shares)
    with pytest.raises(ValueError, match="loss or fit_intercept has changed"):
        regressor.partial_fit(X, y)
    assert not hasattr(classifier.fit(X, y), "predict_proba")


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_float32_comes_out_where_it_went_in(form):
    X, y = datasets.load_iris(return_X_y=True)
    single = form(X.astype(np.float32))
    for model in LinearRegressor().fit(single, y), LinearRegressor().partial_fit(single, y):
        assert model.coef_.dtype == model.intercept_.dtype == model.predict(single).dtype == "f4"
        assert model.predict(X).dtype == "f8"
    assert LinearClassifier().fit(single, y).predict_proba(single).dtype == "f4"
    far = LinearRegressor().fit(single, y + 1e9).predict(single)  # float32 would lose these
    assert_allclose(far - 1e9, model.predict(X), atol=1e-3)
    assert LinearRegressor().fit(form(X.astype("f4") + 1e6), y).coef_.dtype == "f8"


def test_c_is_one_over_l2_times_the_sum_of_the_weights():
    X, y = datasets.load_iris(return_X_y=True)
    weights = np.random.default_rng(0).uniform(1, 9, len(y))
    peer = linear_model.LogisticRegression(C=1 / (0.01 * weights.sum()), **EXACT)
    assert_allclose(
        LinearClassifier(l2=0.01).fit(X, y, weights).coef_, peer.fit(X, y, weights).coef_, atol=1e-6
    )


@pytest.mark.parametrize("rows", [200, 9000])
def test_a_stream_after_a_fit_owes_nothing_to_the_arrays_of_that_fit(rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows + 50, 10))
    y = X @ rng.normal(size=10) + rng.normal(size=rows + 50)
    first = X[:rows].copy(), y[:rows].copy()
    model = LinearRegressor().fit(*first)
    for array in first:
        array[:] = np.nan
    for resumed in pickle.loads(pickle.dumps(model)), model:
        resumed.partial_fit(X[rows:], y[rows:])
        assert_allclose(resumed.coef_, LinearRegressor().fit(X, y).coef_, rtol=1e-9)


@pytest.mark.parametrize("l1", [0, 10])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("call", ["fit", "partial_fit", "predict"])
def test_a_plain_array_that_is_not_finite_is_refused(call, bad, l1):
    X = np.random.default_rng(0).normal(size=(50, 3))
    model, y = LinearRegressor(l1=l1).fit(X, X[:, 0]), X[:, 0].copy()
    X[7, 1] = bad
    with pytest.raises(ValueError, match=r"X (holds|contains) (NaN|infinity)"):
        getattr(model, call)(*[X, y][: 1 + (call != "predict")])


def test_far_rows_of_no_weight_do_not_spoil_a_later_stream():
    rng, weights = np.random.default_rng(0), 1.0 * (np.arange(2000) % 3 > 0)
    X = rng.normal(size=(2000, 4))
    y = X @ [1, 2, 3, 4] + X[:, 0] * (np.arange(2000) >= 1000)
    whole = LinearRegressor().fit(X, y, weights)
    X[weights == 0, 0] = 1e8
    model = LinearRegressor().fit(X[:1000], y[:1000], weights[:1000])
    model.partial_fit(X[1000:], y[1000:], weights[1000:])
    assert_allclose(model.coef_, whole.coef_, rtol=1e-5)
    X[0, 0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit(X, y, weights)


def test_weights_that_the_user_assigns_predict():
    model = LinearRegressor()
    model.coef_, model.intercept_ = np.ones(3), 1.0
    assert_array_equal(model.predict(np.eye(3)), 2)
    model = LinearClassifier().fit(np.eye(2), [0, 1])
    model.coef_ = sparse.csr_matrix(model.coef_)
    assert_array_equal(model.predict(np.eye(2)), [0, 1])
