"""Converging on all the rows of `data`: the passes that it takes, beside L-BFGS-B's."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from scipy import optimize

import fastopt

from ..problems import datasets, training
from ..problems.datasets import Array
from ..report import Report
from ..settings import Settings
from .workers import on_all_cores

GOAL = 1e-8
OURS: dict[str, dict[str, Any]] = {"lbfgs": {"method": "lbfgs"}, "adam, polish": {"polish": True}}
PEER = "L-BFGS-B, tol=0"


def _load(data: Path, name: str) -> training.Training:
    if name in training.LOGISTIC_MINIMA:
        return training.logistic(data, name)
    X, y = datasets.california(data)
    X, fun = np.column_stack([X, np.ones(len(y))]), training.california(data).fun
    return training.Training(fun, np.zeros(9), (X, y), fun(np.linalg.lstsq(X, y)[0], X, y)[0])


def _passes(problem: training.Training, solve: Callable[..., Any]) -> tuple[float, float, bool]:
    """The passes' worth of rows until a step reached the goal; those in all; and the verdict."""
    goal, rows, reached = GOAL * problem.gap(problem.x0), 0, math.inf

    def counted(w: Array, X: Any, y: Array) -> tuple[float, Array]:
        nonlocal rows
        rows += len(y)
        return problem.fun(w, X, y)

    def look(w: Array) -> None:
        nonlocal reached
        if reached == math.inf and problem.gap(w) <= goal:
            reached = rows

    result = solve(counted, problem.x0, jac=True, callback=look)
    total = len(problem.data[1])
    return reached / total, rows / total, bool(result.success)


def _row(data: Path, name: str) -> dict[str, tuple[float, float, bool]]:
    problem = _load(data, name)
    solvers: dict[str, Any] = {
        key: partial(fastopt.minimize, data=problem.data, rng=0, **way) for key, way in OURS.items()
    }
    solvers[PEER] = partial(optimize.minimize, args=problem.data, method="L-BFGS-B", tol=0)
    return {key: _passes(problem, solver) for key, solver in solvers.items()}


def rows(settings: Settings, report: Report) -> None:
    """Three logistic fits, and least squares on California housing as it comes."""
    names = []
    for name in *training.LOGISTIC_MINIMA, "raw california":
        with report.skipping(name):
            _load(settings.data, name)
            names.append(name)
    if not names:
        return
    runs = on_all_cores(_row, [(settings.data, name) for name in names])
    report.table(
        "Passes to a gap of 1e-8 of its start, of those in all",
        [
            {"problem": name, **{key: f"{run[0]:.0f} of {run[1]:.0f}" for key, run in row.items()}}
            for name, row in zip(names, runs, strict=True)
        ],
    )
    for key in OURS:
        ratio = geometric_mean([row[key][0] / min(row[PEER][:2]) for row in runs])
        report.target(f"all the rows, {key}: passes over L-BFGS-B's", ratio, "≤", 0.5)
        said = sum(row[key][2] for row in runs)
        report.target(f"all the rows, {key}: runs that converge and say so", said, "≥", len(runs))
