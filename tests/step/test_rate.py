"""The automatic rate's parts alone, and `Optimizer(lr="auto")`, which is little more."""

import copy
import dataclasses
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from fastopt import Optimizer, Rows
from fastopt._step.rate import GROWTH, SHORTEST, WINDOWS, rate_factor, window_end
from fastopt._stochastic.probes import first_length, search
from fastopt._stochastic.rate import RISE, Losses, rise_in_errors
from tests.problems import NAMES, TARGET, bowl, regression, squares

X, Y = regression(2000, noise=1)
BEST = np.linalg.lstsq(X, Y)[0]


@pytest.mark.parametrize("length", [5, 100, 3001, 10**6])
@pytest.mark.parametrize("epoch", [0, 7])
def test_windows_lengthen_and_the_last_ends_with_the_run(length, epoch):
    ends = [0]
    while ends[-1] < length:
        ends.append(window_end(ends[-1], length, epoch))
    assert ends[-1] == length
    assert ends[1] <= 2 * SHORTEST
    assert len(ends) < 3 * WINDOWS
    assert length < 1000 or all(end % (epoch or 1) == 0 for end in ends[-9:-1])


@pytest.mark.parametrize("unit", [1e-200, 1, 1e200])
def test_moves_that_line_up_raise_the_rate_and_those_that_undo_each_other_lower_it(unit):
    move = unit * np.array([1.0, 2.0])
    assert rate_factor(move, 3 * move, 1000, 0.9) == GROWTH
    assert rate_factor(move, -move, 1000, 0.9) < 0.5
    assert rate_factor(move, 0 * move, 1000, 0.9) == 1


@pytest.mark.parametrize("momentum", [0, 0.5, 0.9])
def test_momentum_alone_is_not_taken_for_travel(momentum):
    rng, m, moves = np.random.default_rng(0), 0, np.zeros((20, 5000))
    for t in range(20 * 12):
        m = momentum * m + rng.normal(size=5000)
        moves[t // 12] += m
    assert rate_factor(moves[-1], moves[-2], 12, momentum) == pytest.approx(1.28, abs=0.06)


@pytest.mark.parametrize("guess", [1e-12, 0.3, 1e12])
def test_the_line_search_finds_its_length_from_afar(guess):
    assert search(lambda length: length / 5, guess) == pytest.approx(5, rel=0.75)
    assert 0.2 < search(lambda length: 0 if length < 1 else math.nan, guess) < 1
    assert search(lambda length: 0, guess) == guess


def test_the_first_step_halves_the_gradient():
    length = first_length(lambda step: bowl(step)[1], bowl(np.zeros(3))[1], 0, 1e6)
    assert length == pytest.approx(37 / 2 / 14, rel=0.75)


def test_a_rise_is_broad_or_lasting_and_not_one_outlier():
    def rise(losses):
        after = Losses(losses.mean(), losses.std(ddof=1), len(losses))
        return rise_in_errors(Losses(0, 1, 50), after, losses[-1], 1e-16)

    noise = np.random.default_rng(0).normal(size=50)
    assert rise(noise) < RISE < rise(noise + 1)
    assert rise(np.r_[1e6, noise[2:], 0]) < RISE < rise(noise + 2.0 ** np.arange(-30, 20))


def train(opt, steps, first=0, unit=1.0):
    for t in range(first, first + steps):
        rows = np.random.default_rng(t).integers(len(Y), size=32)
        opt.step(unit * squares(opt.params, X[rows], Y[rows])[1])
    return opt.params


def automatic(w=None, method="adam", **options):
    w = np.zeros(3) if w is None else w
    return Optimizer(w, method, **{"lr": "auto", "schedule": "linear", "maxiter": 1500, **options})


def test_the_estimate_is_prodigys_and_stays_below_the_distance():
    x0 = np.array([0.5, 1.0, -1.0])
    opt = Optimizer(x0.copy(), lr="auto")
    gain, total, best = 0.0, 0.0, 0.01
    for t in range(60):
        x, g, weight = opt.params.copy(), bowl(opt.params)[1], opt.lr**2
        opt.step(g)
        if t:
            gain, total = gain + weight * g @ (x0 - x), total + weight * g
            best = max(best, gain / abs(total).sum())
        assert opt.state.parts["distance"]["sums"][0] == pytest.approx(best)
    assert 0.1 < best / abs(TARGET - x0).max() <= 1


@pytest.mark.parametrize("unit", [1e-12, 1e6])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("method", NAMES)
def test_every_method_fits_a_regression(method, dtype, unit):
    w = train(automatic(np.zeros(3, dtype), method), 1500, unit=unit)
    assert_allclose(w, BEST, atol=0.06)


def test_bounds_and_penalties_hold():
    w = train(automatic(bounds=(-1.5, 9), l1=1.2), 1500)
    assert_allclose(w, [0, -0.8, 1.8], atol=0.15)
    assert_allclose(train(automatic(bounds=(-1.5, 9)), 1500), [1, -1.5, 3], atol=0.1)


def test_lr_shows_the_rate_and_a_number_ends_the_search():
    opt = automatic(method="sgd", schedule=None)
    opt.step(np.zeros(3))
    assert opt.lr == 0
    before, rate = train(opt, 20).copy(), opt.lr
    opt.step(np.ones(3))
    assert_allclose(before - opt.params, rate)
    opt.lr = 0.25
    train(opt, 20)
    assert opt.lr == pickle.loads(pickle.dumps(opt)).lr == 0.25
    opt.lr = "auto"
    train(opt, 20)
    assert 0 < opt.lr == pickle.loads(pickle.dumps(opt)).lr != 0.25
    assert Optimizer(np.zeros(3)).lr == 1e-3


@pytest.mark.parametrize("method", ["adam", "sgd"])
@pytest.mark.parametrize("stop", [0, 1, 4, 8, 9, 137])
def test_it_resumes_bit_for_bit(stop, method):
    opt = automatic(method=method)
    train(opt, stop)
    twins = [
        pickle.loads(pickle.dumps(opt)),
        copy.deepcopy(opt),
        automatic(opt.params.copy(), method, state=opt.state),
        automatic(opt.params.copy(), method, state=opt.state, lr=None),
    ]
    train(opt, 200, stop)
    for twin in twins:
        assert_array_equal(train(twin, 200, stop), opt.params)
        assert twin.lr == opt.lr


def test_a_controller_of_another_version_restarts():
    opt = automatic()
    train(opt, 30)
    again = automatic(opt.params, state=dataclasses.replace(opt.state, versions={}))
    assert again.lr == 0
    assert_allclose(train(again, 1470, 30), BEST, atol=0.06)


@pytest.mark.parametrize("steps", [0, 7, 8])
def test_a_refused_step_changes_nothing(steps):
    opt = automatic()
    w, before = train(opt, steps).copy(), opt.state
    with pytest.raises(FloatingPointError):
        opt.step([1, np.nan, 1])
    assert_equal((opt.params, opt.state.parts), (w, before.parts))


LAYOUTS = {
    "C": lambda table: table,
    "F": np.asfortranarray,
    "strided": lambda table: np.repeat(table, 2, axis=0)[::2],
    "swapped": lambda table: table.astype(table.dtype.newbyteorder()),
}


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_rows_give_the_rate_that_a_dense_gradient_does(layout, dtype):
    rng = np.random.default_rng(0)
    target = rng.normal(size=(100, 4, 3)).astype(dtype)
    dense, mixed = (automatic(layout(np.zeros_like(target))) for _ in range(2))
    for t in range(40):
        dense.step(dense.params - target)
        rows = rng.permutation(100)
        mixed.step(Rows(rows, (mixed.params - target)[rows]) if t % 3 else mixed.params - target)
    assert mixed.lr == pytest.approx(dense.lr, rel=1e-4)
    assert dense.lr > 0.02


def test_a_table_is_learnt_from_a_few_rows_at_a_time():
    rng = np.random.default_rng(0)
    target = rng.normal(size=(2000, 16))
    opt = automatic({"table": np.zeros_like(target), "none": np.zeros((0, 2))})
    for _ in range(1500):
        rows, table = rng.integers(2000, size=200), opt.params["table"]
        opt.step({"table": Rows(rows, table[rows] - target[rows]), "none": Rows([], [])})
    assert np.mean((table - target) ** 2) < 0.01


@pytest.mark.parametrize("size", [0, 1, 100])
@pytest.mark.parametrize("method", ["sgd", "momentum", "nesterov", "radam"])
def test_a_start_that_is_very_near_the_answer_is_improved(method, size):
    rng = np.random.default_rng(0)
    w, curvatures = size * rng.normal(size=20), np.geomspace(0.1, 1, 20)
    answer, losses = w + 1e-5 * rng.normal(size=20), []
    opt = automatic(w, method, maxiter=500)
    for _ in range(500):
        losses.append(curvatures @ (w - answer) ** 2)
        opt.step(curvatures * (w - answer + 3e-6 * rng.normal(size=20)))
    assert max(losses) < 1e5 * losses[0]
    assert losses[-1] < 0.02 * losses[0]
