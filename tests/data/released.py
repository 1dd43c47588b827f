"""The runs behind the kept pickles and checkpoints, which stand for files that users hold.

``python -m tests.data.released NUMBER`` writes those of a new format, and replaces no file.
The format-1 pickles were written by this module under 0.1.0. No problem here uses BLAS.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import fastopt
from fastopt.objectives import Linear
from tests.data.make_format1 import ROWS, STOP, X, Y, squares
from tests.problems import Spy, bowl, stop_at, value_of

FOLDER = Path(__file__).parent
SAME_LIBM = pytest.mark.skipif(sys.platform != "linux", reason="the files hold glibc's last bits")
NESTED = {"w": [np.zeros(2)], 7: np.zeros(1, np.float32)}
PIECES = [(X[k::5], Y[k::5]) for k in range(5)]
SPARSE = {"data": (sparse.csr_array(X), Y + 1), "x0": np.zeros(4), **ROWS}


def nested(p, *batch):
    f, g = squares(np.r_[p["w"][0], p[7]], *batch)
    return f, {"w": [g[:2]], 7: g[2:]}


def draw(rng):
    rows = rng.bit_generator.random_raw(6) % 40
    return X[rows], Y[rows]


RUNS = {
    "exact": {"fun": bowl, "method": "nadam", "lr": 0.05, "maxiter": 90},
    "exact, no lr": {"fun": bowl},
    "differences": {"fun": value_of(bowl), "jac": None, "lr": 0.05, "maxiter": 90},
    "rows": {"fun": squares, "data": (X, Y), "batch_size": 6, "lr": 0.05, **ROWS},
    "rows, no lr": {"fun": squares, "data": (X, Y), "batch_size": 6, **ROWS},
    "by key": {
        "fun": nested,
        "x0": NESTED,
        "data": (X, Y),
        "batch_size": 6,
        "lr": {"w": 0.05, 7: 0.1},
        "l1": {7: 0.01},
        "bounds": {"w": (-1, 0.5)},
        "validation": lambda p: abs(p[7][0] - 1),
        **ROWS,
    },
    "list": {"fun": squares, "batches": PIECES, "lr": 0.05, "epochs": 20},
    "function": {"fun": squares, "batches": draw, "lr": 0.05, "maxiter": 90, "rng": 0},
    "intercept": {
        "fun": Linear("squared", intercept=True),
        "batch_size": 6,
        "lr": 0.05,
        "l1": 0.01,
        "bounds": (-1, 2),
        **SPARSE,
    },
    "lazy": {
        "fun": Linear("squared", l2=0.1, intercept=True),
        "method": "sgd",
        "batch_size": 1,
        "lr": 0.05,
        **SPARSE,
    },
}
RUNS["interrupted"] = RUNS["exact"]


def run(name, **options):
    return fastopt.minimize(**{"x0": np.zeros(3), "jac": True, **RUNS[name], **options})


def stopped(name):
    """The result at step `STOP`, or of an exception inside the evaluation of a step."""
    if name != "interrupted":
        return run(name, callback=stop_at(STOP))
    try:
        return run(name, fun=Spy(bowl, STOP))
    except KeyboardInterrupt as error:
        return error.result


OPTIMIZER = {
    "method": "adamw",
    "lr": {"W": 0.1, "z": 0.2},
    "schedule": fastopt.schedules.linear(warmup=2),
    "maxiter": 20,
    "bounds": {"W": (-0.3, 1)},
}


def optimizer():
    """Parameters and their optimizer, after five steps and a change of rate."""
    params = {"W": np.zeros((2, 3), np.float32, order="F"), "z": np.ones(2, complex)}
    opt = fastopt.Optimizer(params, **OPTIMIZER)
    step(params, opt)
    opt.lr = {"W": 0.05, "z": 0.1}
    return params, opt


def step(params, opt):
    for _ in range(5):
        opt.step({"W": params["W"] + X[:2], "z": params["z"] - 1j})


if __name__ == "__main__":
    params, opt = optimizer()
    kept = {name: stopped(name) for name in RUNS}
    kept |= {"Optimizer": (params, opt), "Optimizer's state": opt.state}
    with (FOLDER / f"format{sys.argv[1]}.pickle").open("xb") as file:
        pickle.dump(kept, file)
    path = FOLDER / f"format{sys.argv[1]}-by-key.npz"
    run("by key", checkpoint=path, callback=stop_at(STOP))
