"""Options that follow nested parameters, and arrays that are frozen or have no gradient."""

import pickle
from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import Bounds

import fastopt
from tests.problems import stop_at

Layer = namedtuple("Layer", "w b")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 4))
Y = X @ [1, 2, 3, 4] + 5 + 0.1 * RNG.normal(size=600)
FROZEN = {"net": {"first": 0, "last": None}}


def start():
    return {"net": {"first": [np.ones(2)], "last": Layer(np.zeros(2), np.zeros(1))}}


def loss(p, X, y):
    (first,), last = p["net"]["first"], p["net"]["last"]
    r = X[:, :2] @ first + X[:, 2:] @ last.w + last.b - y
    g = X.T @ r / len(y)
    return np.mean(r**2) / 2, {"net": {"first": [g[:2]], "last": Layer(g[2:], r.mean())}}


def flat(p):
    return np.r_[p["net"]["first"][0], *p["net"]["last"]]


def best_with_the_first_frozen():
    rest = np.linalg.lstsq(np.c_[X[:, 2:], np.ones(600)], Y - X[:, :2].sum(1), rcond=None)[0]
    return np.r_[1, 1, rest]


@pytest.mark.parametrize("batch_size", [600, 50])
@pytest.mark.parametrize(
    "options",
    [
        {"lr": FROZEN},
        {"lr": FROZEN, "method": "lbfgs"},
        {"lr": FROZEN, "method": "sgd", "polish": False},
        {"lr": FROZEN, "fun": lambda *args: loss(*args)[0], "jac": None},
        {"lr": {"net": {"first": 0, "last": {"w": 0.1, "b": 0.2}}}, "schedule": "linear"},
    ],
    ids=["adam", "lbfgs", "sgd", "differences", "given"],
)
def test_an_lr_of_zero_freezes_an_array_and_the_rest_converge(batch_size, options):
    options = {"fun": loss, "jac": True, "batch_size": batch_size, **options}
    res = fastopt.minimize(x0=start(), data=(X, Y), rng=0, **options)
    assert res.success, res.message
    assert_array_equal(res.x["net"]["first"], [[1, 1]])
    assert_allclose(flat(res.x), best_with_the_first_frozen(), atol=0.01)


@pytest.mark.parametrize("batch_size", [600, 50])
def test_a_resumed_run_may_thaw_an_array_or_freeze_it_where_it_is(batch_size):
    def run(**options):
        return fastopt.minimize(
            loss, start(), jac=True, data=(X, Y), batch_size=batch_size, **options
        )

    thawed = run(state=run(lr=FROZEN, callback=stop_at(10), rng=0).state)
    assert_allclose(flat(thawed.x), [1, 2, 3, 4, 5], atol=0.02)
    part = run(callback=stop_at(10), rng=0)
    assert_array_equal(flat(run(lr=FROZEN, state=part.state).x)[:2], flat(part.x)[:2])


def test_an_optimizer_finds_a_rate_for_what_is_not_frozen_and_pickles():
    opt = fastopt.Optimizer(start(), lr=FROZEN, schedule="linear", maxiter=600)
    for step in range(600):
        opt = pickle.loads(pickle.dumps(opt)) if step == 100 else opt
        opt.step(loss(opt.params, X, Y)[1])
    assert_allclose(flat(opt.params), best_with_the_first_frozen(), atol=0.01)


def bowl(p):
    return sum(((a - 3) ** 2).sum() / 2 for a in (p["net"]["first"][0], *p["net"]["last"]))


@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_list_of_bounds_goes_by_position_at_any_size(size):
    x0, bounds = {"a": [np.zeros(size), np.zeros(size)]}, {"a": [(0, 0.5), (0, 0.2)]}
    res = fastopt.minimize(lambda p: -np.sum(p["a"]), x0, bounds=bounds)
    assert_allclose(res.x["a"], [[0.5] * size, [0.2] * size])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"weight_decay": {"net": {"last": {"w": 2}}}}, [3, 3, 1, 1, 3]),
        ({"weight_decay": {"net": {"first": [0.5], "last": (None, 2)}}}, [2, 2, 3, 3, 1]),
        ({"l1": {"net": {"last": {1: 4}, "first": 1}}}, [2, 2, 3, 3, 0]),
        ({"bounds": {"net": {"last": (0, 2)}}}, [3, 3, 2, 2, 2]),
        ({"bounds": {"net": {"last": [(0, 1), (0, 2)]}}}, [3, 3, 1, 1, 2]),
        ({"bounds": {"net": {"last": [None, Bounds(4, 5)]}}}, [3, 3, 3, 3, 4]),
        ({"bounds": {"net": {"last": {"w": [(0, 1), (0, 2)]}}}}, [3, 3, 1, 2, 3]),
    ],
    ids=str,
)
def test_penalties_and_bounds_follow_the_nesting(options, expected):
    assert_allclose(flat(fastopt.minimize(bowl, start(), **options).x), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"lr": {"net": {"first": None, "last": 0.1}}}, "None mixes only with 0"),
        ({"lr": {"net": {"first": 0}}}, r"lr\['net'\] lacks the key 'last'"),
        ({"l1": {"net": {"lats": 1}}}, r"l1\['net'\] has the unknown key 'lats'"),
        ({"l1": {"net": {"last": [1, 2, 3]}}}, "list or tuple of 2"),
        ({"l1": {"net": {"last": {"w": {"k": 1}}}}}, "one array"),
        ({"l1": {"net": {"last": [1, -2]}}}, r"l1\['net'\]\['last'\]\[1\] must be"),
    ],
)
def test_a_mistake_is_named_by_its_path(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        fastopt.minimize(bowl, start(), **options)


def test_none_in_the_parameters_or_a_gradient_is_skipped(tmp_path):
    def fun(p):
        assert p["bias"] is None
        return ((p["w"] - 1) ** 2).sum(), {"w": 2 * (p["w"] - 1), "bias": None, "unused": None}

    x0, path = {"w": np.zeros(2), "bias": None, "unused": [np.ones(3)]}, tmp_path / "run.npz"
    res = fastopt.minimize(fun, x0, jac=True, checkpoint=path)
    assert res.success
    for x in res.x, fastopt.load(path).x:
        assert (x["w"], x["bias"], x["unused"][0]) == (pytest.approx(1), None, pytest.approx(1))
    with pytest.raises(TypeError, match="NoneType"):
        fastopt.minimize(lambda p: (1.0, dict.fromkeys(p)), x0, jac=True)


@pytest.mark.parametrize("lr", [0.1, "auto"])
@pytest.mark.parametrize("method", ["adamw", "muon"])
def test_an_optimizer_leaves_an_array_with_no_gradient_as_it_is(method, lr):
    params, alone = [np.ones((2, 2)), np.ones((3, 2))], np.ones((3, 2))
    opt, g = fastopt.Optimizer(params, method, lr=lr), RNG.normal(size=(3, 2))
    opt.step([None, g])
    fastopt.Optimizer(alone, method, lr=lr).step(g)
    assert_allclose(params[1], alone)
    opt.step([g[:2], g])
    before = params[0].copy()
    opt.step([None, g])
    assert_array_equal(params[0], before)
    with pytest.raises(TypeError, match="NoneType"):
        opt.step([None, None])
