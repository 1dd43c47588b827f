"""`workers` takes the calls of finite differences, and changes no bit."""

import multiprocessing

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, rosen

from fastopt import minimize

X0 = np.linspace(-1, 0.5, 6)
CASES = {
    "lbfgs": {"method": "L-BFGS-B"},
    "default": {},
    "central": {"jac": "3-point", "bounds": (-1, 0.8)},
    "complex step": {"jac": "cs"},
    "rate": {"lr": 0.01, "maxiter": 20},
    "budget": {"maxfev": 50},
    "constrained": {"constraints": LinearConstraint(np.ones(6), 1, 2)},
}


@pytest.mark.parametrize("case", CASES)
def test_a_map_takes_most_of_the_calls(case):
    calls, mapped = [], []

    def fun(x):
        calls.append(x)
        return rosen(x)

    def mapper(function, points):
        mapped.extend(points)
        return map(function, points)

    res, alone = (
        minimize(fun, X0, workers=mapper, **CASES[case]),
        minimize(rosen, X0, **CASES[case]),
    )
    assert np.array_equal(res.x, alone.x) and res.nfev == alone.nfev
    assert res.nfev == len(calls) and len(mapped) > 0.6 * len(calls)


def failing(x):
    if x[0] > -0.5:
        raise KeyError("the user's")
    return rosen(x)


def test_processes_give_the_same_bits_and_do_not_outlive_the_call():
    before = set(multiprocessing.active_children())
    assert np.array_equal(minimize(rosen, X0, workers=2).x, minimize(rosen, X0).x)
    with pytest.raises(KeyError, match="the user's"):
        minimize(failing, X0, workers=2)
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.parametrize("workers", [0, -2, 1.5, "two"])
def test_a_bad_count_is_named(workers):
    with pytest.raises((TypeError, ValueError), match="workers"):
        minimize(rosen, X0, workers=workers)
