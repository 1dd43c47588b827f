"""A compiled objective's steps leave the GIL alone: taking it stalls behind any busy thread."""

import sys
import threading
import time
from unittest import mock

import numpy as np
import pytest

import fastopt
from fastopt._loop import loop
from fastopt._stochastic.estimates import Recent
from fastopt.objectives import Linear

WHOLE = {"batch_size": 400}


def descent_of(dtype, options):
    """That of an ill-conditioned regression, before its first step."""
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(400, 30)) * np.geomspace(1, 100, 30)).astype(dtype)
    runs = []

    def stop(run):
        runs.append(run)
        raise KeyboardInterrupt

    with mock.patch.object(loop.Run, "go", stop), pytest.raises(KeyboardInterrupt):
        fastopt.minimize(Linear("squared"), np.zeros(30, dtype), data=(X, X.sum(1)), **options)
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
