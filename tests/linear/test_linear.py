"""`objectives.Linear`: its values against NumPy, and its compiled runs against the Python path."""

import itertools
import pickle
import signal
import sys
import threading

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.linear_model import Lasso, LogisticRegression

from fastopt import minimize, schedules
from fastopt.objectives import Linear
from tests.problems import NAMES, RATES, assert_same_run, peak_memory, stop_at

LOSSES = ["squared", "huber", "logistic", "softmax", "poisson", "squared_hinge"]
EACH_LOSS = pytest.mark.parametrize("loss", LOSSES)


def csr(X, index=np.int32):
    X = sparse.csr_array(X)
    X.indices, X.indptr = X.indices.astype(index), X.indptr.astype(index)
    return X


STORAGES = {"dense": np.asarray, "csr32": csr, "csr64": lambda X: csr(X, np.int64)}
EACH_STORAGE = pytest.mark.parametrize("store", STORAGES.values(), ids=STORAGES)
BOTH = pytest.mark.parametrize("store", [np.asarray, csr], ids=["dense", "csr"])


def row_losses(model, z, y):
    """Each row's loss, and its slope in the margin."""
    if model.loss == "softmax":
        chosen = np.eye(z.shape[1])[y.astype(int)]
        return -(special.log_softmax(z, 1) * chosen).sum(1), special.softmax(z, 1) - chosen
    r, side = z - y, np.where(y > 0, 1, -1)
    short = np.maximum(1 - side * z, 0)
    return {
        "squared": lambda: (r**2 / 2, r),
        "huber": lambda: (special.huber(model.delta, r), r.clip(-model.delta, model.delta)),
        "logistic": lambda: (-special.log_expit(side * z), -side * special.expit(-side * z)),
        "poisson": lambda: (np.exp(z) - y * z, np.exp(z) - y),
        "squared_hinge": lambda: (short**2, -2 * side * short),
    }[model.loss]()


def reference(model, mean_weight=None):
    """The same objective in plain NumPy."""

    def fun(w, X, y, weights=1.0):
        X = X.toarray() if sparse.issparse(X) else X
        weights = weights / (mean_weight or np.mean(weights))
        w, penalised = w.astype(float), w.astype(float)
        if model.intercept:
            X, penalised[-1] = np.column_stack([X, np.ones(len(X))]), 0
        losses, slopes = row_losses(model, X @ w, y.astype(float))
        f = np.mean(weights * losses) + model.l2 / 2 * np.sum(penalised**2)
        return f, X.T * weights @ slopes / len(X) + model.l2 * penalised

    return fun


def problem(model, rows=45, features=7, classes=3):
    """A point, the features (with an empty row), the labels and the weights."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, features)) * (rng.random((rows, features)) < 0.5) / features**0.5
    X[rows // 2] = 0
    z = X @ rng.normal(size=features) + rng.normal(size=rows) / 2
    labels = {"squared": 2 * z, "huber": 2 * z, "poisson": rng.poisson(np.exp(z))}
    labels["softmax"] = np.digitize(z, np.linspace(-0.4, 0.4, classes - 1))
    shape = (features + model.intercept, *[classes] * (model.loss == "softmax"))
    return rng.normal(size=shape) / 2, X, labels.get(model.loss, z > 0), rng.uniform(0, 2, rows)


def assert_matches(actual, expected, tolerance=1e-12):
    assert actual[0] == pytest.approx(expected[0], rel=tolerance)
    assert actual[1].shape == expected[1].shape
    assert_allclose(actual[1], expected[1], atol=tolerance * abs(expected[1]).max(), rtol=0)


@EACH_STORAGE
@EACH_LOSS
def test_values_and_gradients_match_numpy(loss, store):
    both = (False, True)
    for w_type, x_type, weighted, intercept in itertools.product("df", "df", both, both):
        model = Linear(loss, 0.1, intercept, delta=0.7)
        w, X, y, weights = problem(model)
        args = (w.astype(w_type), store(X.astype(x_type)), y, *[weights] * weighted)
        f, g = model(*args)
        assert g.dtype == w_type
        assert_matches((f, g), reference(model)(*args), 1e-12 if w_type == "d" else 1e-5)


@BOTH
@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_every_size_matches_numpy(loss, store):
    model = Linear(loss, 0.1, intercept=True)
    for sizes in itertools.product((1, 3, 257, 1100), (1, 8, 37), (2, 10, 33)):
        w, X, y, weights = problem(model, *sizes)
        assert_matches(model(w, store(X), y, weights), reference(model)(w, X, y, weights))


def test_any_memory_layout_gives_the_same(laid_out):
    for model in (Linear("huber"), Linear("softmax")):
        args = problem(model)
        assert_matches(model(*map(laid_out, args)), reference(model)(*args))


def scrambled(X):
    """CSR whose entries are each split in two, and out of order."""
    X = csr(X[:, ::-1])
    parts = np.repeat(X.data / 2, 2), np.repeat(X.shape[1] - 1 - X.indices, 2), 2 * X.indptr
    return sparse.csr_array(parts, X.shape)


@pytest.mark.parametrize(
    "store",
    [
        *(sparse.csr_matrix, sparse.csc_array, sparse.coo_array, sparse.lil_array, scrambled),
        *(np.ndarray.tolist, pd.DataFrame, lambda X: csr(X.astype(bool))),
        *(lambda X, kind=kind: X.astype(kind) for kind in ("?", "u1", "i4", "i8", "f2")),
    ],
)
def test_any_container_or_type_gives_the_same(store):
    model = Linear("logistic", 0.1)
    w, X, y, _ = problem(model)
    X = (X > 0).astype(float)
    assert_matches(model(w, store(X), y), reference(model)(w, X, y))
    for size in (1, 8):
        options = {"method": "sgd", "lr": 0.1, "batch_size": size, "epochs": 2, "rng": 0}
        res, expected = (minimize(model, w, data=(A, y), **options) for A in (store(X), X))
        assert_allclose(res.x, expected.x, rtol=1e-10)


@BOTH
@EACH_LOSS
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_margins_of_ten_thousand_stay_finite(dtype, loss, store):
    model = Linear(loss)
    X, y = np.array([[1e4], [1e4], [-1e4], [-1e4]], dtype), np.array([0, 1, 0, 1])
    w = np.array([[0, 1]] if loss == "softmax" else [1], dtype)
    f, g = model(w, store(X), y)
    assert np.isfinite(f + g).all()
    if loss == "poisson":  # exp overflows, but the slope must still lead back
        assert f > 1e15 and g[0] > 1e15
    else:
        assert_matches((f, g), reference(model)(w, X, y), 1e-6)


@pytest.mark.parametrize("loss", ["logistic", "squared_hinge"])
def test_two_classes_may_be_written_in_three_ways(loss):
    model = Linear(loss)
    w, X, y, _ = problem(model)
    for labels in (1 * y, 2.0 * y - 1, np.int8(2 * y - 1), y.tolist(), pd.Series(y), y[:, None]):
        assert_matches(model(w, X, labels), reference(model)(w, X, y))


def assert_refused(model, w, data, words):
    with pytest.raises((TypeError, ValueError), match=words):
        model(w, *data)
    for size in (1, 8):
        with pytest.raises((TypeError, ValueError), match=words):
            minimize(model, w, method="sgd", data=data, batch_size=size)


def with_last(array, value):
    array = array.astype(float)
    array.flat[-1] = value
    return array


@pytest.mark.parametrize(
    ("loss", "name", "change", "words"),
    [
        ("logistic", "y", lambda y: y + 1, "labels.*2"),
        ("logistic", "y", lambda y: with_last(y, -1), "labels"),
        ("logistic", "y", lambda y: with_last(y, 0.5), "labels.*0.5"),
        ("logistic", "y", lambda y: np.where(y, "cat", "dog"), "labels"),
        ("squared_hinge", "y", lambda y: 2 * y, "labels.*2"),
        ("softmax", "y", lambda y: y + 1, "labels 0 to 2.*3"),
        ("softmax", "y", lambda y: y - 1, "labels.*-1"),
        ("softmax", "y", lambda y: with_last(y, 1.5), "labels.*1.5"),
        ("softmax", "y", lambda y: np.eye(3)[y], r"labels.*\(45, 3\)"),
        ("poisson", "y", lambda y: with_last(y, -1), "counts.*-1"),
        ("squared", "y", lambda y: with_last(y, np.nan), "y.*NaN"),
        ("squared", "y", lambda y: y[1:], "45.*44"),
        ("squared", "X", lambda X: with_last(X, np.nan), "X.*NaN"),
        ("squared", "X", lambda X: csr(with_last(X, np.nan)), "X.*NaN"),
        ("squared", "X", lambda X: with_last(X, -np.inf), "X.*infinity"),
        ("squared", "X", lambda X: X[:, 0], r"X.*\(45,\)"),
        ("squared", "X", lambda X: X * 1j, "X.*complex"),
        ("squared", "weights", lambda v: with_last(v, -1), "weights.*negative"),
        ("squared", "weights", lambda v: with_last(v, np.nan), "weights.*NaN"),
        ("squared", "w", lambda w: w[1:], r"\(6,\).*\(7,\)"),
        ("squared", "w", lambda w: np.r_[w, 0], r"\(8,\).*\(7,\)"),
        ("squared", "w", lambda w: {"w": w}, "w must be one real array"),
        ("softmax", "w", lambda w: w.T, r"\(3, 7\).*\(7, classes\)"),
        ("softmax", "w", lambda w: w[:, 0], r"\(7,\).*\(7, classes\)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(loss, name, change, words):
    given = dict(zip(("w", "X", "y", "weights"), problem(Linear(loss)), strict=True))
    given[name] = change(given[name])
    assert_refused(Linear(loss), given.pop("w"), tuple(given.values()), words)


@pytest.mark.parametrize("store", [csr, STORAGES["csr64"], sparse.csc_array])
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("indices", lambda a: np.r_[a[:-1], 45]),
        ("indices", lambda a: np.r_[-1, a[1:]]),
        ("indices", lambda a: a[:-1]),
        ("data", lambda a: a[:-1]),
        ("indptr", lambda a: a[:-1]),
        ("indptr", lambda a: np.r_[a[:-1], a[-1] + 1]),
        ("indptr", lambda a: np.r_[0, a[-1], a[2:]]),
        ("indptr", lambda a: np.r_[-1, a[1:]]),
    ],
)
def test_a_corrupt_sparse_matrix_is_named(name, change, store):
    model = Linear("squared")
    w, X, y, _ = problem(model)
    X = store(X)
    setattr(X, name, change(getattr(X, name)).astype(getattr(X, name).dtype))
    assert_refused(model, w, (X, y), "corrupt.*(indices|indptr)")


def test_the_model_checks_its_options_and_pickles():
    with pytest.raises(ValueError, match=r"logisitc.*'logistic'"):
        Linear("logisitc")
    with pytest.raises(ValueError, match="l2"):
        Linear("squared", l2=-1)
    with pytest.raises(ValueError, match=r"data=\(X, y\)"):
        minimize(Linear("squared"), [0], data=np.ones((5, 1)))
    assert pickle.loads(pickle.dumps(Linear("huber", 0.1, True))) == Linear("huber", 0.1, True)


def both_paths(model, store, weighted=False, **options):
    """Compiled and Python runs, once they are known to agree."""
    w, X, y, weights = problem(model)
    data = (store(X), y, *[weights] * weighted)
    options = {"data": data, "batch_size": 8, "epochs": 5, "rng": 0, **options}
    fun = reference(model, weights.mean() if weighted else None)
    res, python = minimize(model, w, **options), minimize(fun, w, jac=True, **options)
    assert (res.nit, res.status) == (python.nit, python.status)
    for name in ("x", "fun", "jac"):
        assert_allclose(res[name], python[name], rtol=1e-8, atol=1e-8, err_msg=name)
    assert_allclose(res.history.fun, python.history.fun, rtol=1e-8, atol=1e-8)
    return res, python


@RATES
@BOTH
@pytest.mark.parametrize("method", NAMES)
def test_every_method_matches_the_python_path(method, store, lr):
    both_paths(Linear("logistic", 0.01, intercept=True), store, method=method, lr=lr)


@RATES
@EACH_STORAGE
@EACH_LOSS
@pytest.mark.parametrize(("method", "size"), [("adam", 8), ("sgd", 1), ("adam", 45)])
def test_every_loss_matches_the_python_path(method, size, loss, store, lr):
    model = Linear(loss, 0.1, intercept=True)
    both_paths(model, store, True, method=method, batch_size=size, lr=lr, epochs=3, polish=False)


@pytest.mark.parametrize(("method", "size"), [("adam", 8), ("sgd", 1)])
@pytest.mark.parametrize(
    "options",
    [
        {"schedule": schedules.cosine(warmup=3)},
        {"schedule": lambda step: 1 / (1 + step)},
        {"schedule": schedules.plateau(patience=1), "validation": np.sum, "patience": 3},
        {"bounds": [(-0.2, 0.3)] * 7},
        {"l1": 0.05},
        {"weight_decay": 0.1},
        {"clip_norm": 0.1},
        {"sampling": "random"},
        {"sampling": "sequential"},
        {"maxfev": 17},
        {"gtol": 0.1},
        {"callback": stop_at(11)},
    ],
    ids=lambda options: "-".join(options),
)
def test_every_option_matches_the_python_path(options, method, size):
    both_paths(Linear("squared", 0.1), csr, method=method, batch_size=size, lr=0.05, **options)


@pytest.mark.parametrize("l2", [0, 1, 9.99, 10, 15])
def test_single_rows_survive_any_shrinking_of_the_weights(l2):
    both_paths(Linear("logistic", l2, True), csr, method="sgd", batch_size=1, lr=0.1, epochs=8)


PATHS = pytest.mark.parametrize(
    "options",
    [{"batch_size": 8}, {"method": "sgd", "batch_size": 1}, {"method": "gd", "polish": False}],
    ids=["minibatch", "lazy", "exact"],
)


def train(loss="logistic", dtype=float, rows=45, **options):
    model = Linear(loss, 0.5, intercept=True)
    w, X, y, _ = problem(model, rows)
    return minimize(model, w.astype(dtype), data=(csr(X), y), rng=0, **{"maxiter": 100, **options})


@RATES
@PATHS
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_callbacks_and_resuming_change_no_bit(dtype, options, lr, tmp_path):
    options, points = {"lr": lr, "dtype": dtype, **options}, []
    whole = train(**options)
    assert whole.x.dtype == dtype
    assert_same_run(train(callback=points.append, **options), whole)
    assert len(points) == whole.nit
    part = train(callback=stop_at(17), checkpoint=tmp_path / "run.npz", **options)
    assert_array_equal(part.x, points[16])
    for how in ({"state": part.state}, {"checkpoint": tmp_path / "run.npz", "resume": True}):
        assert_same_run(train(**options, **how), whole)


@PATHS
def test_divergence_leaves_a_finite_point(options):
    res = train("squared", **{"method": "sgd", **options}, lr=1e3, maxiter=5000)
    assert res.status == 3
    assert np.isfinite(res.x).all()


@pytest.mark.parametrize(("rows", "size"), [(10_000, 8), (10_000, 1), (45, 45)])
def test_python_is_not_called_between_steps(rows, size):
    events = []
    sys.setprofile(lambda *event: events.append(1))
    try:
        res = train(rows=rows, batch_size=size, method="sgd", lr=0.01, tol=0, maxiter=50_000)
    finally:
        sys.setprofile(None)
    assert len(events) < res.nit / 4


@PATHS
def test_ctrl_c_stops_a_compiled_run_that_then_resumes(options):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.1, signal.raise_signal, [signal.SIGINT])
    options = {"lr": 0.01, "tol": 0, **options}
    train(**options)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            timer.start()
            train(maxiter=np.inf, maxtime=60, **options)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, handler)
    part = caught.value.result
    assert part.state.parts["budget"]["elapsed"] < 60
    options["maxiter"] = part.nit + 50
    assert_same_run(train(state=part.state, **options), train(**options), counts=False)


@pytest.mark.parametrize("kind", ["C", "Fortran", "float32", "uint8", "memmap", "csr32", "csr64"])
@pytest.mark.parametrize(("method", "size"), [("adam", 128), ("sgd", 1), ("gd", None)])
def test_usable_features_are_not_copied(method, size, kind, tmp_path):
    X = np.ones((4000, 250), kind if kind in ("float32", "uint8") else float)
    if kind == "memmap":
        np.save(tmp_path / "X.npy", X)
        X = np.load(tmp_path / "X.npy", mmap_mode="r")
    X = {**STORAGES, "Fortran": np.asfortranarray}.get(kind, np.asanyarray)(X)
    data = X, np.ones(4000)
    options = {"method": method, "data": data, "batch_size": size, "epochs": 2}
    train(method="lbfgs")  # the first looks for the BLAS libraries
    assert peak_memory(minimize, Linear("logistic"), np.zeros(250), **options) < 4000 * 250 / 2


@BOTH
def test_memory_grows_only_by_the_shuffled_indices(store):
    def peak(rows):
        data = store(np.ones((rows, 2))), np.ones(rows), np.ones(rows)
        return peak_memory(minimize, Linear("logistic"), np.zeros(2), data=data, epochs=2, lr=0.1)

    assert peak(500_000) - peak(50_000) < 1.1 * 8 * 450_000


@pytest.mark.parametrize("way", ["gd", "args", "batches"])
def test_logistic_regression_matches_scikit_learn(way):
    model = Linear("logistic", 0.01, intercept=True)
    w, X, y, weights = problem(model)
    peer = LogisticRegression(C=1 / (weights.sum() * 0.01), tol=1e-12).fit(X, y, weights)
    data = X, y, weights
    options = {
        "gd": {"data": data, "method": "gd"},
        "args": {"args": data},
        "batches": {"batches": [data], "epochs": 500},
    }
    res = minimize(model, 0 * w, **options[way])
    assert res.reason == ("budget" if way == "batches" else "converged")
    assert_allclose(res.x, [*peer.coef_[0], *peer.intercept_], atol=1e-3)


@pytest.mark.parametrize("way", ["data", "args"])
def test_l1_spares_the_intercept_as_lasso_does(way):
    model = Linear("squared", intercept=True)
    w, X, y, _ = problem(model)
    peer = Lasso(0.05, tol=1e-12).fit(X, y + 5)
    res = minimize(model, w, l1=0.05, **{way: (X, y + 5)})
    assert_allclose(res.x, [*peer.coef_, peer.intercept_], atol=1e-3)
    assert_array_equal(res.x[:-1] == 0, peer.coef_ == 0)
