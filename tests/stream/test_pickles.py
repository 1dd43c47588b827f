"""Pickled estimators: today's, and those that 0.2.0 wrote."""

import pickle

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from tests.data.released import SAME_LIBM
from tests.data.released_estimators import CASES, PATH, ROWS, SEEN, linear_run, table

KEYS = (
    "basis bias classes covariance coverage curvature diagonal directions fitted head information "
    "intercept intercept is_sized l1 l2 loss model moments places prior renewed residuals ridge "
    "scale shift sketch squares subgradient targets unit version w weight width"
)
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@pytest.fixture(scope="module")
def released():
    return pickle.loads(PATH.read_bytes())


@pytest.mark.parametrize("name", CASES)
def test_a_released_estimator_predicts_and_streams_on(name, released):
    (model, predictions), (X, y) = released[name], table(name)
    assert_allclose(model.predict(X[-20:]), predictions, rtol=1e-10)
    before = model.score(X[ROWS:], y[ROWS:])
    model = pickle.loads(pickle.dumps(model)).partial_fit(X[[SEEN]], y[[SEEN]])
    assert model.score(X[ROWS:], y[ROWS:]) == pytest.approx(before, abs=0.005)
    for rows in np.array_split(np.arange(SEEN + 1, ROWS), 10):
        model.partial_fit(X[rows], y[rows])
    whole = clone(model).fit(X[:ROWS], y[:ROWS])
    assert model.score(X[ROWS:], y[ROWS:]) > whole.score(X[ROWS:], y[ROWS:]) - 0.02
    if model.loss == "squared" and name != "wide":
        assert_allclose(model.coef_, whole.coef_, rtol=1e-5)


@SAME_LIBM  # the rows are drawn again, and must be those that the state saw
@pytest.mark.parametrize("name", ["finished", "stopped"])
def test_a_released_linear_result_resumes(name, released):
    res = linear_run(state=released[name].state)
    assert res.success
    assert_allclose(res.x, released["finished"].x, rtol=1e-6)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("rows", [10, 300])
def test_a_pickle_holds_plain_arrays_and_streams_to_the_same_bits(name, rows, tmp_path):
    X, y = table(name)
    model = clone(CASES[name][0]).fit(X[:rows], y[:rows]).partial_fit(X[[-1]], y[[-1]])
    assert b"fastopt._" not in pickle.dumps(model)
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    for each in model, loaded:
        each.partial_fit(X[[-2]], y[[-2]]).partial_fit(X[-300:], y[-300:])
    assert_array_equal(loaded.coef_, model.coef_)


def test_other_keys_in_a_pickle_need_a_new_version():
    stream = clone(CASES["squared"][0]).fit(*table("squared")).__getstate__()["_stream"]
    keys = " ".join(sorted([*stream, *stream["model"], *stream["basis"]]))
    assert (stream["version"], keys) == (1, KEYS)
