"""A step makes the copies that guard a run from `fun`, and reads a gradient where `fun` left it."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastopt
from tests.kernels.test_machine_code import eager_threads

STEPS = 5
BATCHES = {"data": np.arange(2), "batch_size": 1, "rng": 0}
# Within one block; shared among threads; and so long that the copies go past the cache.
SHAPES = pytest.mark.parametrize(
    "size, dtype", [(7, "f8"), (70_001, "f4"), (800_003, "f8"), (1_600_001, "f4")]
)


def start(size, dtype):
    return np.random.default_rng(0).standard_normal(size, np.dtype(dtype))


def slope(x):
    return x * x * x - 1


class Careless:
    """Spoils its x, and its last gradient if that is `reused`. It `fails` at one point."""

    def __init__(self, x0, habit="reused", fails=None, error=None):
        self.buffer, self.habit, self.fails, self.error = np.empty_like(x0), habit, fails, error
        self.seen, self.kept = [], []

    def __call__(self, x, *batch):
        self.seen.append(x.copy())
        g = slope(x)
        self.buffer[:] = np.nan
        if self.habit == "keeps":
            self.kept += [x, g]
            return 1.0, g
        x[:] = np.nan
        if np.array_equal(self.seen[-1], self.fails):
            if self.error:
                raise self.error
            g[-1] = np.inf
        out = {"reused": self.buffer, "x": x, "new": g}[self.habit]
        out[:] = g
        return 1.0, out


def by_hand(x0, steps, method="adam", **options):
    """The iterates of `Optimizer`, which steps in place and copies nothing."""
    x = x0.copy()
    optimizer, points = fastopt.Optimizer(x, method, lr=0.01, **options), [x0]
    for _ in range(steps):
        optimizer.step(slope(x))
        points.append(x.copy())
    return points


def run(fun, x0, method="adam", **options):
    with eager_threads():
        return fastopt.minimize(fun, x0, (), method, True, lr=0.01, maxiter=STEPS, **options)


@SHAPES
@pytest.mark.parametrize("habit", ["new", "reused", "x", "keeps"])
@pytest.mark.parametrize("kind", [{}, BATCHES], ids=["exact", "stochastic"])
def test_no_habit_of_fun_changes_an_iterate(size, dtype, habit, kind):
    x0 = start(size, dtype)
    fun, points = Careless(x0, habit), by_hand(x0, STEPS)
    assert_array_equal(run(fun, x0, **kind).x, points[-1])
    for point in points[:-1]:
        assert any(np.array_equal(point, seen) for seen in fun.seen)
    for seen, x, g in zip(fun.seen, fun.kept[::2], fun.kept[1::2], strict=False):
        assert np.array_equal(x, seen)
        assert np.array_equal(g, slope(seen))


@SHAPES
@pytest.mark.parametrize("options", [{"bounds": (-0.5, 0.5)}, {"l1": 0.1}, {"weight_decay": 0.1}])
def test_the_copy_has_every_term_of_the_step(size, dtype, options):
    x0 = start(size, dtype).clip(-0.5, 0.5)
    fun, last = Careless(x0), by_hand(x0, STEPS, **options)[-1]
    assert_array_equal(run(fun, x0, **options).x, last)
    assert any(np.array_equal(last, seen) for seen in fun.seen)


@pytest.mark.parametrize("shape", [(5, 3), (40_001, 20)])
def test_muon_makes_the_copies_too(shape):
    x0 = start(shape, "f8")
    res, last = run(Careless(x0), x0, "muon"), by_hand(x0, STEPS, "muon")[-1]
    assert_array_equal(res.x, last)
    assert_array_equal(res.jac, slope(last))


@SHAPES
@pytest.mark.parametrize("habit", ["new", "reused", "x"])
@pytest.mark.parametrize("error", [None, KeyError])
def test_a_failed_evaluation_leaves_the_last_point_and_its_gradient(size, dtype, habit, error):
    x0 = start(size, dtype)
    *_, last, bad = by_hand(x0, STEPS)
    fun = Careless(x0, habit, fails=bad, error=error)
    try:
        res = run(fun, x0)
    except KeyError as raised:
        res = raised.result
    fun.buffer[:] = np.nan
    assert not res.success
    assert res.nit == STEPS - 1
    assert_array_equal(res.x, last)
    assert_array_equal(res.jac, slope(last))


def test_a_schedule_may_overwrite_the_gradient_buffer():
    x0 = start(7, "f8")
    fun = Careless(x0)

    def schedule(step):
        fun.buffer[:] = np.nan
        return 1.0

    assert_array_equal(run(fun, x0, schedule=schedule).x, by_hand(x0, STEPS)[-1])
