"""Writes the format-1 checkpoints that the tests keep: ``python -m tests.data.make_format1``.

They stand for files that users hold, so a change of format adds new files and leaves these.
The problems use neither random numbers nor BLAS, so they are the same on every machine.
"""

from pathlib import Path

import numpy as np
from scipy import sparse

import fastopt
from tests.problems import bowl, stop_at

STOP = 37
X = (np.arange(120).reshape(40, 3) ** 2 % 7 - 2) / 4
Y = (X * [1, -2, 3]).sum(axis=1) + np.arange(40) % 3 / 8
ROWS = {"sampling": "sequential", "epochs": 20, "rng": 0}


def squares(w, X, y):
    r = (X * w).sum(axis=1) - y
    return np.mean(r * r) / 2, (X * r[:, None]).mean(axis=0)


RUNS = {
    "exact": {"fun": bowl},
    "stochastic": {"fun": squares, "data": (X, Y), "batch_size": 6, **ROWS},
    "lazy": {
        "fun": fastopt.objectives.Linear("squared", l2=0.01),
        "data": (sparse.csr_array(X), Y),
        "method": "sgd",
        "lr": 0.05,
        "batch_size": 1,
        **ROWS,
    },
}


def run(name, **options):
    return fastopt.minimize(x0=np.zeros(3), jac=True, **RUNS[name], **options)


if __name__ == "__main__":
    for name in RUNS:
        path = Path(__file__).with_name(f"format1-{name}.npz")
        path.unlink(missing_ok=True)
        run(name, checkpoint=path, callback=stop_at(STOP))
