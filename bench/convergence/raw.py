"""Features as they come: what the preconditioner leaves of the loss, with the method alone."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import optimize

import fastopt
from fastopt.objectives import Linear

from ..problems import datasets
from ..problems.datasets import Array
from ..report import Report
from ..settings import Settings

Raw = tuple[Linear, Array, Array]
SQUARED = Linear("squared")


def _years(folder: Path) -> Raw:
    rng = np.random.default_rng(0)
    year = rng.integers(1990, 2021, (5000, 1)).astype(float)
    return SQUARED, year, 3 * year[:, 0] + rng.normal(0, 0.1, 5000)


def _stamps(folder: Path) -> Raw:
    rng = np.random.default_rng(0)
    seconds, others = rng.uniform(0, 3e7, 5000), rng.normal(size=(5000, 3))
    y = seconds / 1e7 + others @ [1, 2, 3] + rng.normal(0, 0.1, 5000)
    return SQUARED, np.column_stack([1.7e9 + seconds, others]), y


def _cancer(folder: Path) -> Raw:
    from sklearn.datasets import load_breast_cancer

    X, y = load_breast_cancer(return_X_y=True)
    return Linear("logistic", l2=1 / len(y)), X, y


def _wide(folder: Path) -> Raw:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, 300))
    y = X @ rng.normal(size=300) + rng.normal(size=8000)
    return SQUARED, (X + rng.normal(0, 10, 300)) * 10 ** rng.uniform(-3, 3, 300), y


PROBLEMS: dict[str, Callable[[Path], Raw]] = {
    "years": _years,
    "time stamps": _stamps,
    "california": lambda folder: (SQUARED, *datasets.california(folder)),
    "breast cancer": _cancer,
    "300 columns, 1e-3 to 1e3": _wide,
}


def _least(model: Linear, X: Array, y: Array) -> float:
    """By BFGS, in variables that QR has whitened."""
    basis = np.linalg.inv(np.linalg.qr(X, "r")) * np.sqrt(len(y))

    def fun(z: Array) -> tuple[float, Array]:
        f, g = model(basis @ z, X, y)
        return f, basis.T @ g

    start = np.linalg.lstsq(X @ basis, y)[0] * (model is SQUARED)
    return float(optimize.minimize(fun, start, jac=True, method="BFGS", tol=1e-9).fun)


def raw(settings: Settings, report: Report) -> None:
    """Linear models on unscaled columns and a column of ones."""
    rows = []
    for name, make in PROBLEMS.items():
        with report.skipping(name):
            model, X, y = make(settings.data)
            X = np.column_stack([np.ones(len(y)), X])
            w, seeds, least = np.zeros(X.shape[1]), range(settings.repeats(3)), _least(model, X, y)
            runs = [
                fastopt.minimize(model, w, data=(X, y), polish=False, rng=seed) for seed in seeds
            ]
            excess = float(np.median([run.fun for run in runs])) / least - 1
            counts = {"steps": runs[0].nit, "evaluations": runs[0].nfev}
            rows.append({"problem": name, "variables": w.size, "excess loss": excess, **counts})
            report.target(f"raw {name}: loss above the least, %", 100 * excess, "≤", 2)
    report.table("Raw features, with no lr and the default budget", rows)
