"""A compiled objective's steps leave the GIL alone: taking it stalls behind any busy thread."""

import sys
import threading
import time
from unittest import mock

import numpy as np
import pytest
from scipy import LowLevelCallable

import fastopt
from fastopt._loop import loop
from fastopt._stochastic.estimates import Recent
from fastopt.objectives import Linear
from tests.problems import NAMES, row_squares

WHOLE = {"batch_size": 400}


def descent_of(dtype, options):
    """That of an ill-conditioned regression, before its first step."""
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(400, 30)) * np.geomspace(1, 100, 30)).astype(dtype)
    return unstarted(Linear("squared"), np.zeros(30, dtype), data=(X, X.sum(1)), **options)


def unstarted(fun, x0, **options):
    runs = []

    def stop(run):
        runs.append(run)
        raise KeyboardInterrupt

    with mock.patch.object(loop.Run, "go", stop), pytest.raises(KeyboardInterrupt):
        fastopt.minimize(fun, x0, **options)
    runs[0]._review()
    return runs[0].descent


def steps_while_the_gil_is_held(descent, steps, spare=0):
    """This thread gets the GIL when the stretch releases it, and never offers it back.

    The stretch has `spare` more turns, for evaluations that are no steps.
    """
    first, interval = descent.nit, sys.getswitchinterval()
    worker = threading.Thread(target=descent.advance, args=(first + steps + spare, None))
    sys.setswitchinterval(1e3)
    try:
        worker.start()
        give_up = time.monotonic() + 10
        while descent.nit < first + steps and time.monotonic() < give_up:
            pass
        return descent.nit - first
    finally:
        sys.setswitchinterval(interval)
        worker.join()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "options",
    [{"lr": 1e-3, **WHOLE}, {"polish": False, **WHOLE}, {"lr": 1e-3, "batch_size": 4, "rng": 0}],
    ids=["given rate", "backtracking", "minibatches"],
)
def test_a_method_steps_without_the_gil(dtype, options):
    descent = descent_of(dtype, options)
    descent.advance(1, None)
    assert steps_while_the_gil_is_held(descent, 20) == 20


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("decay", [0, 0.1])
def test_the_finish_steps_without_the_gil(dtype, decay):
    descent = descent_of(dtype, {"method": "lbfgs", "weight_decay": decay, **WHOLE})
    descent.advance(1, None)
    assert descent.polishing
    assert steps_while_the_gil_is_held(descent, 10, spare=20) >= 10


def test_a_noisy_run_keeps_its_sums_without_the_gil():
    descent = descent_of("float64", {"lr": 1e-3, "batch_size": 4, "rng": 0})
    recent = Recent(descent)
    descent.advance(1, None)
    assert steps_while_the_gil_is_held(descent, 3) == 3
    assert sum(recent.counts) == 4


@pytest.fixture(scope="module")
def callable_squares():
    numba = pytest.importorskip("numba")
    doubles = numba.types.CPointer(numba.float64)
    signature = numba.float64(numba.intp, doubles, doubles, doubles, numba.types.voidptr)
    return LowLevelCallable(numba.cfunc(signature)(row_squares).ctypes)


@pytest.mark.parametrize("method", sorted(set(NAMES) - {"muon"}))  # Muon calls NumPy's BLAS
@pytest.mark.parametrize("batch_size", [4, 400])
def test_every_method_steps_a_low_level_callable_without_the_gil(
    method, batch_size, callable_squares
):
    X = np.random.default_rng(0).normal(size=(400, 30)) * np.geomspace(1, 100, 30)
    options = {} if "bfgs" in method else {"lr": 1e-6, "batch_size": batch_size, "rng": 0}
    rows = np.c_[X, X.sum(1)]
    descent = unstarted(callable_squares, np.zeros(30), method=method, data=rows, **WHOLE | options)
    descent.advance(1, None)
    assert steps_while_the_gil_is_held(descent, 10, spare=20) >= 10
