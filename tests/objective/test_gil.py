"""A compiled objective's steps leave the GIL alone: taking it stalls behind any busy thread."""

import math
import sys
import threading
import time
from unittest import mock

import numpy as np
import pytest
from scipy import LowLevelCallable

import fastopt
from fastopt._exact.finish import Polished
from fastopt._loop import loop
from fastopt._stochastic.estimates import Recent
from fastopt.objectives import Linear
from tests.problems import NAMES

pytestmark = pytest.mark.skipif(
    not getattr(sys, "_is_gil_enabled", lambda: True)(), reason="there is no GIL to hold"
)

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


def steps_while_the_gil_is_held(descent, steps):
    """This thread gets the GIL when the stretch releases it, and never offers it back."""
    first, interval = descent.nit, sys.getswitchinterval()
    worker = threading.Thread(target=descent.advance, args=(first + steps, None))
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


def test_a_noisy_run_keeps_its_sums_without_the_gil():
    descent = descent_of("float64", {"lr": 1e-3, "batch_size": 4, "rng": 0})
    recent = Recent(descent)
    descent.advance(1, None)
    assert steps_while_the_gil_is_held(descent, 3) == 3
    assert sum(recent.counts) == 4


def ripples(n, x, grad, row, user_data):
    """Slow enough that another thread wakes up within a few calls."""
    f = 0.0
    for j in range(n):
        f += (j + 1) * (x[j] ** 2 - math.cos(x[j]))
        grad[j] = (j + 1) * (2 * x[j] + math.sin(x[j]))
    return f


@pytest.fixture(scope="module")
def low_level_ripples():
    numba = pytest.importorskip("numba")
    doubles = numba.types.CPointer(numba.float64)
    signature = numba.float64(numba.intp, doubles, doubles, doubles, numba.types.voidptr)
    return LowLevelCallable(numba.cfunc(signature)(ripples).ctypes)


def steps_after_the_gil_is_taken(descent):
    """Only those count that come once this thread has it. A look for Ctrl-C may cut them short."""
    descent.advance(1, None)
    while isinstance(descent, Polished) and not descent.polishing:  # the handover takes the GIL
        descent.advance(descent.nit + 1, None)
    interval = sys.getswitchinterval()
    worker = threading.Thread(target=descent.advance, args=(50, None))
    sys.setswitchinterval(1e3)
    try:
        worker.start()
        first, give_up = descent.nit, time.monotonic() + 0.05
        while descent.nit < first + 5 and time.monotonic() < give_up:
            pass
        return descent.nit - first
    finally:
        sys.setswitchinterval(interval)
        worker.join()


@pytest.mark.parametrize(
    "method, options",
    [
        (method, options)
        for method in sorted(set(NAMES) - {"muon"})  # Muon calls NumPy's BLAS
        for options in [
            {},
            {"weight_decay": 0.1} if "bfgs" in method else {"lr": 1e-6},
            {"lr": 1e-6, "data": np.zeros(500), "batch_size": 1, "rng": 0},
            {"polish": False},
        ][: 2 if "bfgs" in method else 4]
    ],
)
def test_every_method_steps_a_low_level_callable_without_the_gil(
    method, options, low_level_ripples
):
    # On a slow machine, only the smaller problem takes five steps between two looks for Ctrl-C.
    starts = [np.linspace(1, 2, size) for size in (10_000, 500)] * 10
    tries = (unstarted(low_level_ripples, x0, method=method, **options) for x0 in starts)
    assert any(steps_after_the_gil_is_taken(descent) >= 5 for descent in tries)
