"""Exact runs that 0.2.0 stopped inside its finish.

This module wrote ``format2-exact.pickle`` and ``format2-bfgs.npz`` under that version.
"""

import pickle
from pathlib import Path

import numpy as np
from scipy.optimize import rosen, rosen_der

import fastopt

FOLDER = Path(__file__).parent
STOP = 20
RUNS = {
    "default": {},
    "BFGS": {"method": "BFGS"},
    "BFGS, with memory": {"method": "bfgs", "memory": 3, "x0": np.full(201, 1.3)},
    "lbfgs, with bounds": {"method": "lbfgs", "bounds": (-2, 2)},
    "differences": {"jac": None},
    "given steps": {"method": "lbfgs", "jac": None, "finite_diff_rel_step": 1e-7},
    "tol": {"tol": 1e-8},
    "the method alone": {"polish": False},
}


def run(name, **options):
    return fastopt.minimize(
        **{"fun": rosen, "x0": [-1.2, 1], "jac": rosen_der} | RUNS[name] | options
    )


if __name__ == "__main__":
    with (FOLDER / "format2-exact.pickle").open("xb") as file:
        pickle.dump({name: run(name, maxiter=STOP) for name in RUNS}, file)
    run("BFGS", maxiter=STOP, checkpoint=FOLDER / "format2-bfgs.npz")
