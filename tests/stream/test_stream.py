"""`partial_fit`, against `fit` and scikit-learn's SGD."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, sparse
from sklearn import datasets, linear_model
from sklearn.base import clone, is_classifier
from sklearn.preprocessing import scale

from fastopt.sklearn import LinearClassifier, LinearRegressor

HELD_OUT = 2000
ESTIMATORS = {
    "squared": LinearRegressor(),
    "huber": LinearRegressor("huber"),
    "poisson": LinearRegressor("poisson"),
    "logistic": LinearClassifier(),
    "softmax": LinearClassifier(),
    "squared_hinge": LinearClassifier("squared_hinge"),
}


def table(loss, rows, width, kind="normal"):
    """Standard columns and their targets, with `HELD_OUT` more rows."""
    rng, count = np.random.default_rng(width), rows + HELD_OUT
    if kind == "words":
        shares = 1 / np.arange(10, width + 10)
        places = rng.choice(width, 20 * count, p=shares / shares.sum()).astype(np.int32)
        starts = np.arange(0, len(places) + 1, 20, dtype=np.int32)
        X = sparse.csr_array((np.ones(len(places)), places, starts), (count, width))
    else:
        X = rng.normal(size=(count, width))
        X = signal.lfilter([0.19**0.5], [1, -0.9], X) if kind == "correlated" else X
    z = scale(X @ rng.normal(size=(width, 3)))
    if loss == "poisson":
        return X, rng.poisson(np.exp(0.5 + 0.7 * z[:, 0]))
    if loss in ("squared", "huber"):
        return X, 5 * z[:, 0] + rng.normal(size=count)
    return X, (3 * z + rng.gumbel(size=z.shape))[:, : 2 + (loss == "softmax")].argmax(axis=1)


def streamed(model, X, y, size, **options):
    options |= {"classes": np.unique(y)} if is_classifier(model) and len(y) > 9 else {}
    for k in range(0, len(y), size):
        model.partial_fit(X[k : k + size], y[k : k + size], **options)
    return model


@pytest.mark.parametrize("loss", ESTIMATORS)
@pytest.mark.parametrize(
    ("rows", "width", "kind", "size"),
    [(400, 10, "normal", 1), (4000, 300, "normal", 250), (3000, 400, "correlated", 20),
     (10_000, 100_000, "words", 1000)],
)  # fmt: skip
def test_a_stream_scores_near_a_fit_and_no_lower_than_sgd(loss, rows, width, kind, size):
    standard, y = table(loss, rows, width, kind)
    X = standard if kind == "words" else (standard + 50) * np.geomspace(0.1, 1e3, width)
    whole = clone(ESTIMATORS[loss]).fit(X[:rows], y[:rows])
    score = streamed(clone(whole), X[:rows], y[:rows], size).score(X[rows:], y[rows:])
    sgd = linear_model.SGDClassifier if is_classifier(whole) else linear_model.SGDRegressor
    peer = streamed(sgd(random_state=0), standard[:rows], y[:rows], rows)
    # One pass loses most where a column is seen once or twice.
    assert score > whole.score(X[rows:], y[rows:]) - (0.07 if kind == "words" else 0.04)
    assert score > peer.score(standard[rows:], y[rows:]) - 0.005


@pytest.mark.parametrize("width", [255, 257, 1000])
def test_correlated_columns_have_no_cliff_at_a_width(width):
    X, y = table("squared", 5 * width, width, "correlated")
    model = streamed(LinearRegressor(), X[:-HELD_OUT], y[:-HELD_OUT], 250)
    assert model.score(X[-HELD_OUT:], y[-HELD_OUT:]) > 0.94  # the truth's is 25/26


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


@pytest.mark.parametrize("begin", ["fit", "partial_fit"])
@pytest.mark.parametrize("options", [{"l2": 3}, {"l1": 5}, {"fit_intercept": False}, {"l2": 0}])
def test_least_squares_is_exact_under_any_penalty_and_weights(begin, options):
    X, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    weights = np.random.default_rng(0).integers(4, size=len(y)) * np.linspace(1, 50, len(y))
    model = getattr(LinearRegressor(**options), begin)(X[:80], y[:80], weights[:80])
    for rows in np.array_split(np.arange(80, len(y)), 40):
        model.partial_fit(X[rows], y[rows], weights[rows])
    whole = LinearRegressor(**options).fit(X, y, weights)
    assert_allclose(model.coef_, whole.coef_, rtol=1e-5)
    assert model.intercept_ == pytest.approx(whole.intercept_, rel=1e-5)


@pytest.mark.parametrize("loss", ["squared", "huber", "logistic"])
@pytest.mark.parametrize(("kind", "width"), [("normal", 300), ("words", 2000)])
@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_a_wide_stream_follows_the_penalties(loss, kind, width, penalty):
    X, y = table(loss, 4000, width, kind)
    strength = {"l2": 0.3, "l1": 0.02}[penalty] / (10 if kind == "words" else 1)
    whole = clone(ESTIMATORS[loss]).set_params(**{penalty: strength}).fit(X, y)
    model = streamed(clone(whole), X, y, 500)
    assert np.linalg.norm(model.coef_ - whole.coef_) < 0.3 * np.linalg.norm(whole.coef_)
    assert np.mean(model.coef_ == 0) == pytest.approx(np.mean(whole.coef_ == 0), abs=0.1)


@pytest.mark.parametrize("loss", ["logistic", "squared_hinge"])
def test_no_row_wrecks_a_fitted_model(loss):
    X, y = datasets.load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    X, y = X[order], y[order]
    fitted = LinearClassifier(loss).fit(X[:1200], y[:1200])
    calls = [(X[1200:1500], y[1200:1500]), (X[1200:1201] + 1e6, y[1200:1201])]
    calls += [(X[[k]], (y[[k]] + wrong) % 10) for k in range(1200, 1205) for wrong in (0, 1)]
    scores = [copy.deepcopy(fitted).partial_fit(*c).score(X[1500:], y[1500:]) for c in calls]
    assert min(scores) > fitted.score(X[1500:], y[1500:]) - 0.02


@pytest.mark.parametrize("loss", ESTIMATORS)
@pytest.mark.parametrize("first", [10, 60])
def test_a_stream_outgrows_a_fit_to_a_few_rows(loss, first):
    X, y = table(loss, 3000, 50)
    model, whole = (clone(ESTIMATORS[loss]).fit(X[:n], y[:n]) for n in (first, 3000))
    streamed(model, X[first:3000], y[first:3000], 100)
    assert model.score(X[3000:], y[3000:]) > whole.score(X[3000:], y[3000:]) - 0.03


def test_a_column_may_begin_long_after_the_others():
    X, y = table("squared", 0, 5)
    X[:1500, 0], X[1500:, 0] = 0, 1.7e9 + 1e7 * X[1500:, 0]
    model = streamed(LinearRegressor(), X, y, 10)
    assert_allclose(model.predict(X), LinearRegressor().fit(X, y).predict(X), atol=1e-5)


@pytest.mark.parametrize("width", [20, 600])
def test_the_form_of_the_rows_changes_nothing(width):
    X, y = table("softmax", 0, width, "words")  # it has duplicates, in no order
    forms = X, X.toarray(), X.toarray().astype(np.uint8, order="F"), X.tocoo().tocsr()
    first, *others = (streamed(LinearClassifier(), form, y, 25).coef_ for form in forms)
    for coef in others:
        assert_array_equal(coef, first)
    assert not X.has_canonical_format


def test_looking_at_the_weights_changes_no_later_one():
    X, y = table("logistic", 0, 300)
    watched, X, y = LinearClassifier(l1=1e-3), X[:200], y[:200]
    for k in range(0, 200, 20):
        watched.partial_fit(X[k : k + 20], y[k : k + 20], classes=[0, 1]).predict(X)
    assert_array_equal(watched.coef_, streamed(clone(watched), X, y, 20).coef_)


def test_a_call_needs_memory_for_its_rows_and_the_model_keeps_none_of_them():
    X, y = table("softmax", 2000, 100_000, "words")
    model = streamed(LinearClassifier(), X[:1000], y[:1000], 1000)
    size = len(pickle.dumps(model))
    tracemalloc.start()
    model.partial_fit(X[1000:1001], y[1000:1001])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 100_000 / 4
    assert len(pickle.dumps(streamed(model, X, y, 1000))) < 1.01 * size < 8 * 100_000 * (8 + 3 * 3)


@pytest.mark.parametrize(
    ("X", "y", "cause"),
    [([[np.nan]], [1], "NaN"), ([[1e200]], [1], "X has an entry beyond"), ([[1]], [-1], "counts")],
)
def test_bad_rows_are_refused_and_lose_nothing(X, y, cause):
    model = LinearRegressor("poisson").partial_fit(np.arange(50.0)[:, None], np.arange(50))
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=cause):
        model.partial_fit(X, y)
    assert pickle.dumps(model) == before


def test_continuous_labels_are_refused():
    with pytest.raises(ValueError, match="Unknown label type"):
        LinearClassifier().partial_fit([[0], [1]], [0.5, 1.5], classes=[0.5, 1.5])


def assert_streams_near_a_fit(model, X, y):
    rows, score = slice(-HELD_OUT), lambda model: model.score(X[-HELD_OUT:], y[-HELD_OUT:])
    whole = clone(model).fit(X[rows], y[rows])
    assert score(streamed(model, X[rows], y[rows], 100)) > score(whole) - 0.04


@pytest.mark.parametrize("unit", [1e-4, 1e4])
@pytest.mark.parametrize("width", [10, 300])
def test_poisson_targets_need_not_be_counts(unit, width):
    X, y = table("poisson", 4000, width)
    assert_streams_near_a_fit(LinearRegressor("poisson", l2=0), X, unit * y)


@pytest.mark.parametrize(
    ("loss", "columns"), [("squared", "constant"), ("huber", "constant"), ("squared", "indicators")]
)
def test_columns_may_stand_in_for_the_intercept(loss, columns):
    X, y = table(loss, 5000, 300)
    X = np.c_[X, np.ones(len(X))]
    if columns == "indicators":
        levels = np.random.default_rng(0).integers(300, size=len(y))
        X, y = sparse.eye_array(300, format="csr")[levels], y[levels] + X[:, 0]
    assert_streams_near_a_fit(LinearRegressor(loss, l2=0, fit_intercept=False), X, y + 100)


def test_the_lasso_is_exact_with_fewer_rows_than_columns():
    X, y = (array[:100] for array in table("squared", 0, 200))
    model = LinearRegressor(l2=0, l1=0.3)
    assert_allclose(streamed(clone(model), X, y, 20).coef_, model.fit(X, y).coef_, atol=1e-6)


def test_training_a_shallow_copy_leaves_the_original():
    X, y = table("squared", 0, 5000, "words")
    model = LinearRegressor().partial_fit(X[:1000], y[:1000]).partial_fit(X[[0]], y[:1])
    before = pickle.dumps(model)
    streamed(copy.copy(model), X[1000:1050], y[1000:1050], 1)
    assert pickle.dumps(model) == before


def test_weights_may_begin_at_0_and_leap():
    X, y = table("logistic", 0, 20)
    model = LinearClassifier().partial_fit(X[:5], y[:5], [0, 1], np.zeros(5))
    assert not model.coef_.any()
    for k in range(0, 1000, 10):
        model.partial_fit(X[k : k + 10], y[k : k + 10], sample_weight=1e8 if k >= 500 else 1)
    whole = LinearClassifier().fit(X[500:1000], y[500:1000])
    assert model.score(X[1000:], y[1000:]) > whole.score(X[1000:], y[1000:]) - 0.02
