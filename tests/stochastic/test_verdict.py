"""The verdict on a stochastic run: its tests alone, and then the runs that they must get right."""

import math
import pickle
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastopt import _vectors
from fastopt._input.layout import Box
from fastopt._stochastic.gradient_check import GradientCheck, is_positive
from fastopt.objectives import Linear
from tests.data import released
from tests.problems import (
    RATES,
    TARGET,
    Spy,
    descend,
    peak_memory,
    regression,
    squares,
    value_of,
)


@pytest.mark.parametrize("count", [2, 8, 100])
def test_chance_seldom_passes_for_a_positive_mean(count):
    samples = np.random.default_rng(0).normal(size=(2000, count))
    assert 0.01 < np.mean([is_positive(row) for row in samples]) < 0.04


@pytest.mark.parametrize(
    ("gains", "wrong"),
    [
        (1, False),
        (100, False),
        ([1, 5, 0, 1], False),
        (-1, True),
        ([1, 1, -1, 1], True),
        ([9, -9, 9, 9], True),
    ],
)
@pytest.mark.parametrize("box", [None, Box(np.zeros(4), np.ones(4))])
def test_the_gradient_check_wants_a_move_that_contradicts_jac(gains, wrong, box):
    spy = Spy(lambda x, centre: (np.sum((x - centre) ** 2), 2 * (x - centre) * gains))
    batches = np.random.default_rng(0).normal(0, 0.1, (8, 4)) + np.array([3, 0.1, 0, -1])
    check = GradientCheck(spy, batches, np.ones(4) - [0.5, 0, 0, 0.5], box)
    assert check.finds_fault(travel=1, change=10, affordable=40) == wrong
    assert len(spy.calls) <= (9 if gains == 1 else 44)
    assert box is None or 0 <= spy.points.min() <= spy.points.max() <= 1


@pytest.mark.parametrize("shape", [(8193, 2), (16385, 3), (4100, 4), (1000, 64), (50, 1000)])
def test_the_watched_entries_cover_every_row_and_column(shape):
    x = np.arange(math.prod(shape))
    rows, columns = np.unravel_index(_vectors.watched(x).astype(int), shape)
    assert np.bincount(columns, minlength=shape[1]).min() > 0.2 * len(rows) / shape[1]
    assert np.diff(rows, prepend=0, append=shape[0]).max() <= 3
    for place in (0, 1, x.size - 1):
        assert place in _vectors.largest(-1.0 * (x == place))


X, Y = regression(5000)
LEAST = squares(np.linalg.lstsq(X, Y)[0], X, Y)[0]
PIECES = [(X[k : k + 160], Y[k : k + 160]) for k in range(0, 5000, 160)]


class Loader:
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __iter__(self):
        return ((X[rows], Y[rows]) for rows in np.array_split(self.rng.permutation(5000), 32))


def draw(rng):
    rows = rng.integers(5000, size=128)
    return X[rows], Y[rows]


SOURCES = {
    "data": lambda: {"data": (X, Y)},
    "small batches": lambda: {"data": (X, Y), "batch_size": 2},
    "list": lambda: {"batches": PIECES},
    "loader": lambda: {"batches": Loader()},
    "function": lambda: {"batches": draw},
    "iterator": lambda: {"batches": iter(PIECES * 40)},
}
EACH_SOURCE = pytest.mark.parametrize("source", SOURCES)


def train(fun=squares, source="data", **options):
    return descend(fun, **{"maxiter": 600, "rng": 0, **SOURCES[source](), **options})


def altered(change=lambda g: g, offset=0.0):
    def fun(*args):
        f, g = squares(*args)
        return f + offset, change(g)

    return fun


@EACH_SOURCE
@pytest.mark.parametrize("lr", [None, 0.003, 0.05])
@pytest.mark.parametrize("signs", 1 - 2 * np.eye(3), ids="012")
def test_a_flipped_sign_is_named(signs, lr, source):
    res = train(altered(signs.__mul__), source, lr=lr)
    assert res.status == 2
    assert "jac" in res.message


@pytest.mark.parametrize(
    "options",
    [
        {"bounds": (-0.5, 4)},
        {"maxiter": None, "maxfev": 150},
        {"method": "sgd"},
        {"x0": np.zeros(3, "f")},
        {"validation": lambda w: squares(w, X, Y)[0], "patience": 3},
    ],
    ids=lambda options: "-".join(options),
)
def test_so_it_is_in_any_kind_of_run(options):
    res = train(altered(np.array([-1, 1, 1]).__mul__), **options)
    assert res.status == 2
    assert "jac" in res.message


@pytest.mark.parametrize("size", [50, 20_000])
def test_so_is_one_among_many(size):
    signs = np.where(np.arange(size) == 7, -1, 1)

    def fun(x, noise):
        return np.sum((x - 1 - noise.mean()) ** 2), 2 * signs * (x - 1 - noise.mean())

    res = train(fun, x0=np.zeros(size), data=Y / 100, lr=0.01, maxiter=400)
    assert "jac is not" in res.message


@pytest.mark.parametrize("signs", [*(1 - 2 * np.eye(3)), np.ones(3)], ids=str)
def test_one_in_a_fun_that_draws_its_own_batches_is_no_success(signs):
    rng, fun = np.random.default_rng(0), altered(signs.__mul__)
    res = descend(lambda w: fun(w, *draw(rng)), maxiter=500)
    assert res.reason in (("wrong_jac", "budget") if signs.min() < 0 else ("converged",))


@RATES
@pytest.mark.parametrize("source", ["data", "list", "function", "iterator"])
def test_an_entry_that_is_always_zero_is_named(source, lr):
    res = train(altered(np.array([1, 0, 1]).__mul__), source, lr=lr)
    assert res.status == 2
    assert "jac" in res.message


def test_unless_its_bounds_hold_it_or_fun_ignores_it():
    bounds = [(None, None), (0, 0), (None, None)]
    assert train(altered(np.array([1, 0, 1]).__mul__), "data", bounds=bounds).success
    assert descend(squares, np.zeros(4), data=(np.c_[X, 0 * Y], Y), rng=0).success


def test_a_resumed_iterator_does_not_clear_it():
    fun = altered(np.array([-1, 1, 1]).__mul__)
    assert not train(fun, "iterator", state=train(fun, "iterator").state).success


@RATES
@pytest.mark.parametrize("source", ["data", "list", "function"])
@pytest.mark.parametrize("kind", ["noisy", "scaled", "sign", "clipped", "mixed"])
def test_a_surrogate_that_reaches_the_minimum_is_not_blamed(kind, source, lr):
    rng = np.random.default_rng(0)
    change = {
        "noisy": lambda g: g + rng.normal(size=3),
        "scaled": lambda g: 128 * g,
        "sign": np.sign,
        "clipped": lambda g: g.clip(-0.1, 0.1),
        "mixed": lambda g: g + 0.5 * np.roll(g, 1),
    }[kind]
    res = train(altered(change), source, lr=lr, schedule="linear")
    assert res.reason in ("converged", "budget")
    assert res.success or kind != "scaled" or source == "function"
    assert_allclose(res.x, TARGET, atol=0.2)


@RATES
@EACH_SOURCE
@pytest.mark.parametrize(
    "more",
    [{}, {"l1": 1.5}, {"validation": lambda w: abs(w[2] - 2.5)}, {"maxfev": 200}],
    ids=lambda more: "-".join(more),
)
def test_x0_is_evaluated_only_before_training_and_the_answer_last(more, source, lr):
    fun, starts = Spy(squares), []
    more = {"x0": np.full(3, 1e-3), **more}  # l1 has its own reason to try 0
    res = train(fun, source, lr=lr, callback=lambda x: starts.append(len(fun.calls)), **more)
    assert (fun.points[starts[19] :] != 1e-3).any(axis=1).all()
    assert_array_equal(fun.points[-1], res.x)


@RATES
@EACH_SOURCE
def test_the_verdict_costs_a_pass_or_a_tenth_of_a_streams_steps(source, lr):
    res = train(source=source, lr=lr, maxiter=1200, schedule="linear", rng=1)
    assert res.reason == ("budget" if source == "small batches" else "converged")
    allowed = {"small batches": 2500 + 350, "data": 40 + 10, "list": 32 + 10}.get(source, 120 + 6)
    assert res.nfev - res.nit <= allowed + 40 * (lr is None)


@pytest.mark.parametrize("lr", [0.2, None])
@pytest.mark.parametrize("source", ["list", "loader"])
def test_a_few_passes_over_batches_end_with_the_loss_over_one(source, lr):
    res = train(source=source, lr=lr, maxiter=None, epochs=3)
    assert (res.reason, res.nit) == ("budget", 96)
    f, g = squares(res.x, X, Y)
    assert_allclose([res.fun, *res.jac], [f, *g], rtol=1e-9)
    assert LEAST <= res.fun < 1.5 * LEAST


@EACH_SOURCE
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"lr": 1e-7},
        {"lr": 1e-4},
        {"lr": 0.01},
        {"lr": 2.02, "method": "sgd", "maxiter": 30},
        {"x0": TARGET, "lr": 1e-4},
        {"x0": TARGET, "lr": 0.3},
    ],
    ids=str,
)
def test_an_offset_changes_no_status(options, source):
    statuses = {train(altered(offset=c), source, **options).status for c in (0, 1000, -1000, -7)}
    assert len(statuses) == 1


@pytest.mark.parametrize("offset", [0, 1000])
def test_a_perfect_fit_is_a_minimum_and_a_saddle_is_not(offset):
    def product(w, rows):
        return offset + 1 + w[0] * w[1], w[::-1]

    def bowl(w, rows):
        return offset + rows.mean() * w @ w, 2 * rows.mean() * w

    assert train(bowl, x0=[0, 0], data=abs(Y), maxiter=None).reason == "converged"
    assert train(product, x0=[0, 0], data=Y, maxiter=20).reason == "budget"


@pytest.mark.parametrize("source", ["data", "batches"])
@pytest.mark.parametrize("moving", [(slice(None), 0), (slice(None), 1), (4000, 1)], ids=str)
def test_a_start_is_no_minimum_if_any_part_of_x_is_off(moving, source):
    target, rng = np.zeros((8193, 2)), np.random.default_rng(0)
    target[moving] = 1
    noise = rng.normal(0, 0.01, (20, 8193, 2))
    noise -= noise.mean(axis=0)

    def fun(x, k):
        r = x - target - noise[k[0]]
        return np.sum(r**2), 2 * r

    feed = {"data": np.arange(20), "batch_size": 1}
    feed = feed if source == "data" else {"batches": lambda rng: rng.integers(20, size=1)}
    assert descend(fun, 0 * target, lr=1e-12, maxiter=120, rng=0, **feed).reason == "budget"


MANY = regression(200_000)


@RATES
@pytest.mark.parametrize("fun", [squares, Linear("squared")], ids=["python", "compiled"])
@pytest.mark.parametrize("order", [slice(None), np.argsort(MANY[1])], ids=["", "sorted"])
def test_maxfev_closes_on_a_sample_and_says_so(order, fun, lr):
    data = MANY[0][order], MANY[1][order]
    res = train(fun, data=data, lr=lr and 0.2, maxiter=None, maxfev=100)
    assert res.nfev <= 100 <= 2.5 * res.nit
    assert res.reason == "budget"
    assert "sample" in res.message
    assert res.fun == pytest.approx(squares(res.x, *data)[0], rel=0.3)


@RATES
@pytest.mark.parametrize("source", ["data", "small batches", "list", "function"])
def test_so_does_maxtime(source, lr, monkeypatch):
    spy = Spy(squares)
    monkeypatch.setattr(time, "perf_counter", lambda: len(spy.calls) / 1000)
    res = train(spy, source, lr=lr, maxiter=None, maxtime=0.2)
    assert 150 <= len(spy.calls) <= 202
    assert ("sample" in res.message) == (source != "function")


def test_a_sample_does_not_make_a_finished_run_look_changed():
    state = train(data=MANY, lr=0.05, maxfev=1000).state
    res = train(data=MANY, lr=0.05, state=state)
    assert res.reason == "budget"
    assert train(data=MANY, lr=0.05, maxfev=1000, state=res.state).reason == "budget"


@pytest.mark.parametrize("source", ["data", "list", "loader", "function"])
@pytest.mark.parametrize("jac", [True, None])
def test_maxfev_alone_is_like_the_matching_maxiter(source, jac):
    fun = squares if jac else value_of(squares)
    res = train(fun, source, jac=jac, maxiter=None, maxfev=2000, polish=False)
    twin = train(fun, source, jac=jac, maxiter=res.nit)
    assert res.nfev <= 2000
    assert max(res.status, twin.status) <= 1
    assert res.history.lr[-1] < 0.01 * res.history.lr.max()
    assert_allclose(res.x, twin.x, atol=0.01)
    assert "maxfev" in train(fun, source, jac=jac, lr=1e-3, maxiter=10**6, maxfev=2000).message


@pytest.mark.parametrize("name", ["rows", "list", "function"])
def test_a_state_with_no_opening_estimate_gets_the_same_verdict(name):
    state = pickle.loads((released.FOLDER / "format1.pickle").read_bytes())[name].state
    assert released.run(name, state=state).message == released.run(name).message


@pytest.mark.parametrize(
    ("feed", "lr", "arrays"),
    [("data", 1e-3, 6), ("data", None, 9), ("batches", 1e-3, 8), ("batches", None, 11)],
)
def test_the_peak_memory_is_as_documented(feed, lr, arrays):
    def fun(x, rows):
        g = x - rows.mean()
        return g @ g / 2, g

    x0, rows = np.zeros(1_000_000), 1 + np.arange(384) / 384
    source = {feed: rows if feed == "data" else np.split(rows, 3)}
    assert (
        peak_memory(descend, fun, x0, lr=lr, maxiter=20, **source) < (2 + arrays + 0.3) * x0.nbytes
    )
