"""Two-class logistic regression with a penalty of |w|²/(2·rows), and no intercept."""

import warnings
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

import fastopt
from fastopt.objectives import Linear

from ..memory import peak_bytes
from ..problems import datasets
from ..problems.datasets import Array
from ..report import Report, power
from ..settings import Settings
from ..timing import interleave

BUDGETS = 1, 2, 3, 4, 5, 7, 10, 15, 20, 30, 50, 70, 100, 150, 200, 300, 500, 1_000


class Task(NamedTuple):
    """The data, with each solver as a method that maps a budget to the weights."""

    X: Any
    y: Array

    def loss(self, w: Array) -> float:
        return float(np.logaddexp(0, -self.y * (self.X @ w)).mean() + w @ w / (2 * len(self.y)))

    def fastopt(self, epochs: int, seed: int = 0, **options: Any) -> Array:
        model, w0 = Linear("logistic", l2=1 / len(self.y)), np.zeros(self.X.shape[1])
        return fastopt.minimize(model, w0, data=tuple(self), epochs=epochs, rng=seed, **options).x

    def newton(self, steps: int | None = None) -> Array:
        model, w0 = Linear("logistic", l2=1 / len(self.y)), np.zeros(self.X.shape[1])
        return fastopt.minimize(model, w0, method="lbfgs", data=tuple(self), maxiter=steps).x

    def sgd_classifier(self, epochs: int, seed: int = 0, **options: Any) -> Array:
        from sklearn.linear_model import SGDClassifier

        model = SGDClassifier("log_loss", alpha=1 / len(self.y), tol=None, **options)
        return self._fit(model, epochs, seed)

    def solver(self, name: str, iterations: int, **options: Any) -> Array:
        from sklearn.linear_model import LogisticRegression

        return self._fit(LogisticRegression(solver=name, tol=1e-12, **options), iterations, 0)

    def _fit(self, model: Any, budget: int, seed: int) -> Array:
        model.set_params(max_iter=budget, random_state=seed, fit_intercept=False)
        with warnings.catch_warnings(action="ignore"):  # that max_iter was reached
            return model.fit(*self).coef_[0]


@cache
def load(folder: Path, name: str) -> Task:
    X, y = datasets.libsvm(folder, name)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)  # for scikit-learn
    return Task(X, np.where(y == 1, 1.0, -1.0))  # news20: its first class against the rest


def epoch(settings: Settings, report: Report) -> None:
    """Single-sample SGD at one constant rate. Empty columns show what the width costs."""
    rows, epochs, lr = [], 10, 1e-3
    plain = {"method": "sgd", "batch_size": 1, "lr": lr}
    for name, width in ("a9a", None), ("a9a", 123_000), ("news20", None):
        with report.skipping(name):
            X, y = load(settings.data, name)
            X = sparse.csr_matrix((X.data, X.indices, X.indptr), (len(y), width or X.shape[1]))
            task = Task(X, y)
            calls = {
                "fastopt": partial(task.fastopt, epochs, **plain),
                "SGDClassifier": partial(
                    task.sgd_classifier, epochs, learning_rate="constant", eta0=lr
                ),
            }
            longer = {f"{k}+": partial(c.func, 3 * epochs, **c.keywords) for k, c in calls.items()}
            whole = interleave({**calls, **longer}, settings.repeats(9))
            times = {k: whole[k].per(epochs) for k in calls}
            for k in calls:
                times[f"{k}, one more"] = whole[f"{k}+"].per(2 * epochs, less=whole[k].median)
            losses = {f"{k}'s loss": task.loss(call()) for k, call in calls.items()}
            rows.append({"data": name, "width": X.shape[1], "non-zeros": X.nnz, **times, **losses})
            if width:
                ratio = times["fastopt"] / rows[0]["fastopt"]
                report.target("a9a made 1,000 times as wide: time, as a ratio", ratio, "≤", 2)
            else:
                ratio = times["SGDClassifier"] / times["fastopt"]
                report.target(f"{name}: a 10-epoch call's speed over the peer's", ratio, "≥", 1.3)
                ratio = times["SGDClassifier, one more"] / times["fastopt, one more"]
                report.target(f"{name}: one more epoch's speed over the peer's", ratio, "≥", 1.3)
    report.table(
        "An epoch of SGD with batch_size=1: a tenth of a 10-epoch call, and one more", rows
    )


def scaling(settings: Settings, report: Report) -> None:
    """Simulated data of 20 features, or 10 non-zeros in 1,000; five epochs with no lr."""
    rng, rows = np.random.default_rng(0), []
    few = min(settings.sizes or [10_000 if settings.quick else 100_000])
    many = 10 * few
    columns = (rng.integers(100, size=(many, 10)) + 100 * np.arange(10)).ravel()
    wide = sparse.csr_matrix((rng.random(10 * many), columns, 10 * np.arange(many + 1)))
    for form, X in ("dense", rng.standard_normal((many, 20))), ("CSR", wide):
        y = np.sign(X @ rng.standard_normal(X.shape[1]) + rng.logistic(size=many))
        calls = {power(n): partial(Task(X[:n], y[:n]).fastopt, 5) for n in (few, many)}
        times = interleave(calls, settings.repeats(5))
        peaks = {n: peak_bytes(call) for n, call in calls.items()}
        rows += [
            {"X": form, "rows": n, "time": times[n], "peak, MB": peaks[n] / 1e6} for n in calls
        ]
        small, large = calls
        ratio, growth = times[large] / times[small], (peaks[large] - peaks[small]) / (many - few)
        report.target(f"{form}, ten times the rows: time, as a ratio", ratio, "≤", 13)
        report.target(f"{form}: bytes per added row (an index has 8)", round(growth, 1), "≤", 8)
        fits = interleave({power(n): Task(X[:n], y[:n]).newton for n in (few, many)}, 5)
        rows += [{"X": f"{form}, lbfgs", "rows": n, "time": time} for n, time in fits.items()]
        report.target(f"{form}, lbfgs: the same ratio of times", fits[large] / fits[small], "≤", 13)
    report.table("Five epochs, and a converged fit, as the rows grow", rows)
