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


@pytest.mark.parametrize("begin", ["fit", "partial_fit"])
def test_streamed_least_squares_ends_where_a_fit_does(begin):
    X, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    model = getattr(LinearRegressor(), begin)(X[:50], y[:50])
    for rows in np.array_split(np.arange(50, len(y)), 100):
        model = pickle.loads(pickle.dumps(model.partial_fit(X[rows], y[rows])))
    assert_allclose(model.coef_, LinearRegressor().fit(X, y).coef_, rtol=1e-6)


@pytest.mark.parametrize(("width", "size"), [(10, 1), (10, 100), (300, 100)])
@pytest.mark.parametrize("classes", [2, 3])
def test_one_pass_of_a_stream_of_raw_rows_scores_as_a_fit_does(width, size, classes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, width))
    y = (X[:, :6] @ rng.normal(size=(6, classes)) + rng.gumbel(size=(8000, classes))).argmax(1)
    X, rows = X * np.geomspace(1, 100, width) + 2000, 600 if size == 1 else 4000
    model, whole = LinearClassifier(), LinearClassifier().fit(X[:rows], y[:rows])
    for k in range(0, rows, size):
        model.partial_fit(X[k : k + size], y[k : k + size], classes=range(classes))
    assert model.score(X[4000:], y[4000:]) > whole.score(X[4000:], y[4000:]) - 0.03


def test_a_stream_refuses_a_new_label_and_loses_nothing():
    model = LinearClassifier().partial_fit([[0], [1]], ["a", "b"], classes=["a", "b"])
    before = model.coef_.copy()
    with pytest.raises(ValueError, match="y holds c"):
        model.partial_fit([[2]], ["c"])
    assert_array_equal(model.coef_, before)


@pytest.mark.parametrize("loss", ["huber", "poisson"])
def test_a_stream_of_targets_far_from_zero(loss):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 5))
    y, model = rng.poisson(np.exp(9 + 0.02 * X.sum(1))), LinearRegressor(loss)
    for rows in np.array_split(np.arange(len(y)), 3):
        model.partial_fit(X[rows], y[rows])
    assert model.score(X, y) > LinearRegressor(loss).fit(X, y).score(X, y) - 0.01


def test_a_failed_fit_leaves_the_last_one():
    X, y = datasets.load_iris(return_X_y=True)
    model = LinearClassifier().fit(X, y)
    with pytest.raises(ValueError, match="two classes"):
        model.fit(X[:, :2], 0 * y)
    assert model.score(X, y) > 0.9
