"""Softmax regression on Fashion-MNIST in float32, until the test accuracy is 0.84."""

import multiprocessing
import time
import warnings
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import fastopt
from fastopt.objectives import Linear

from ..problems import datasets
from ..report import Report
from ..settings import Settings
from ..timing import interleave
from .logistic import BUDGETS

GOAL = 0.84
SOLVERS = "lbfgs", "newton-cg", "newton-cholesky", "sag", "saga"  # liblinear has no softmax
PATIENCE = 4  # a solver's fit may take this many times as long as fastopt's, and at least 3 s

_load = cache(datasets.fashion_mnist)


def _fit(folder: Path, solver: str, budget: int) -> Any:
    """Weights with the intercept as their last row. Both sides minimise the same function."""
    X, y = _load(folder)
    if solver == "fastopt":
        model, w0 = Linear("softmax", 1 / len(y), True), np.zeros((X.shape[1] + 1, 10), X.dtype)
        return fastopt.minimize(model, w0, data=(X, y), epochs=budget, rng=0).x
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings(action="ignore"):  # that max_iter was reached
        peer = LogisticRegression(solver=solver, max_iter=budget, random_state=0).fit(X, y)
    return np.vstack([peer.coef_.T, peer.intercept_])


def _accuracy(folder: Path, w: Any) -> float:
    X, y = _load(folder, test=True)
    return float(np.mean((X @ w[:-1] + w[-1]).argmax(axis=1) == y))


def _prepare(folder: Path) -> None:
    import sklearn.linear_model  # noqa: F401

    _load(folder)


def _search(folder: Path, solver: str, seconds: float) -> tuple[int, float]:
    """The least budget that reaches the goal, or the last that finished in time; its accuracy."""
    done = 0, 0.0
    with multiprocessing.get_context("spawn").Pool(1) as pool:  # a process can be cut short
        pool.apply(_prepare, (folder,))
        for budget in BUDGETS:
            try:
                w = pool.apply_async(_fit, (folder, solver, budget)).get(seconds)
            except multiprocessing.TimeoutError:
                break
            done = budget, _accuracy(folder, w)
            if done[1] >= GOAL:
                break
    return done


def softmax(settings: Settings, report: Report) -> None:
    """Each side gets the least budget that reaches the goal; fastopt has no lr."""
    folder = datasets.fashion_folder(settings.data)
    _prepare(folder)
    for epochs in BUDGETS[:10]:
        began = time.perf_counter()
        w = _fit(folder, "fastopt", epochs)
        allowed = max(PATIENCE * (time.perf_counter() - began), 3)
        if _accuracy(folder, w) >= GOAL:
            break
    found = {"fastopt": (epochs, _accuracy(folder, w))}
    found |= {s: _search(folder, s, allowed) for s in SOLVERS[: 1 if settings.quick else None]}
    calls = {
        s: partial(_fit, folder, s, n) for s, (n, accuracy) in found.items() if accuracy >= GOAL
    }
    times = interleave(calls, settings.repeats(3), warm=False)
    rows = [
        {"solver": solver, "time to 0.84": times.get(solver, f"cut off at {allowed:.1f} s")}
        | ({"epochs or iterations": budget, "test accuracy": f"{accuracy:.4f}"} if budget else {})
        for solver, (budget, accuracy) in found.items()
    ]
    report.table("Softmax regression on Fashion-MNIST", rows)
    peers = [timing.median for solver, timing in times.items() if solver != "fastopt"]
    # A fit that was cut off had at most twice the budget of one that fell short.
    ratio = min([allowed / 2, *peers]) / times["fastopt"].median if "fastopt" in times else 0.0
    report.target("softmax to 0.84: speed over LogisticRegression's best, at least", ratio, ">", 1)
