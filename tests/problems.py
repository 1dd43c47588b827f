"""Small objectives with known answers, and ways to watch and compare runs."""

import ctypes
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal
from scipy import LowLevelCallable

import fastopt
from fastopt._methods import METHODS

NAMES = list(METHODS)
TARGET = np.array([1.0, -2.0, 3.0])
PROTOTYPE = ctypes.CFUNCTYPE(
    ctypes.c_double, ctypes.c_ssize_t, *[ctypes.POINTER(ctypes.c_double)] * 3, ctypes.c_void_p
)


def bowl(x):
    """A quadratic whose minimum, of 0, is at `TARGET`."""
    slope = np.array([1.0, 3.0, 10.0]) * (x - TARGET)
    return np.sum(slope * (x - TARGET)) / 2, slope


def squares(w, X, y):
    """Half the mean squared residual."""
    r = X @ w - y
    return r @ r / (2 * len(y)), X.T @ r / len(y)


def row_squares(n, x, grad, row, user_data):
    """`squares` on one row, whose last entry is y, with the arguments of a compiled fun."""
    r = -row[n]
    for j in range(n):
        r += x[j] * row[j]
    for j in range(n):
        grad[j] = r * row[j]
    return r * r / 2


def low_level(fun):
    """A Python function behind a C pointer."""
    return LowLevelCallable(PROTOTYPE(fun))


def regression(rows=50, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 3))
    return X, X @ TARGET + noise * rng.normal(size=rows)


def descend(fun=bowl, x0=(0.0, 0.0, 0.0), **options):
    """`minimize` on a function that returns its own gradient."""
    return fastopt.minimize(fun, x0, **{"jac": True, **options})


def fit(fun=squares, **options):
    """A seeded minibatch regression, with seven steps an epoch."""
    return descend(fun, **{"data": regression(), "batch_size": 8, "rng": 0, **options})


RATES = pytest.mark.parametrize("lr", [0.05, None])
KINDS = pytest.mark.parametrize(("run", "fun"), [(descend, bowl), (fit, squares)])


def value_of(fun):
    return lambda *args: fun(*args)[0]


def gradient_of(fun):
    return lambda *args: fun(*args)[1]


def stop_at(step):
    def callback(intermediate_result):
        if intermediate_result.nit == step:
            raise StopIteration

    return callback


class Spy:
    """Keeps the arguments of each call of `fun`, and raises `error` in call number `fail_at`."""

    def __init__(self, fun, fail_at=None, error=KeyboardInterrupt):
        self.fun, self.fail_at, self.error, self.calls = fun, fail_at, error, []

    def __call__(self, *args):
        self.calls.append(args)
        if len(self.calls) == self.fail_at:
            raise self.error
        return self.fun(*args)

    @property
    def points(self):
        return np.array([call[0] for call in self.calls])


@contextmanager
def refused(words, fun=bowl):
    """Expects an error that matches `words`, before the function that it gives is called."""
    spy = Spy(fun)
    with pytest.raises((TypeError, ValueError), match=words):
        yield spy
    assert not spy.calls


def peak_memory(function, *args, **options):
    """The most bytes that a call holds at once."""
    tracemalloc.start()
    try:
        function(*args, **options)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def assert_same_run(actual, expected, counts=True):
    """The same bits in the answer, the verdict and the whole history."""
    for name in ("nit", "message", "x", "fun", "jac", *("nfev", "njev") * counts):
        assert_equal(actual[name], expected[name], err_msg=name)
    if "validation" in expected and actual.validation.step[:1].tolist() == [0]:  # not format 1
        assert_equal(dict(actual.validation), dict(expected.validation))
    for name, column in expected.history.items():
        assert_array_equal(actual.history[name], column, err_msg=name)
