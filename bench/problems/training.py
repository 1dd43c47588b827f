"""Stochastic problems: ``fun(w, *batch)`` returns the batch's mean loss and its gradient."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit, log_softmax

from . import datasets
from .datasets import Array

# Minima of the logistic problems, by Newton's method.
LOGISTIC_MINIMA = {
    "a9a": 0.323379582464847,
    "w8a": 0.126180686510513,
    "mushrooms": 0.014485866128334,
}


@dataclass(frozen=True)
class Training:
    """A mean loss over the rows of `data`, whose infimum is `fmin`."""

    fun: Callable[..., tuple[float, Array]]
    x0: Array
    data: tuple[Any, ...]
    fmin: float

    def gap(self, w: Array) -> float:
        """Return the loss over all the rows, less `fmin`."""
        return self.fun(w, *self.data)[0] - self.fmin


@dataclass(frozen=True)
class MonteCarlo:
    """An expectation over the batches that `draw` makes; `gap` is its exact excess."""

    fun: Callable[[Array, Array], tuple[float, Array]]
    x0: Array
    draw: Callable[[np.random.Generator], Array]
    gap: Callable[[Array], float]


def logistic(folder: Path, name: str) -> Training:
    """Logistic regression on a sparse set, with no intercept and a penalty of |w|²/(2·rows)."""
    X, y = datasets.libsvm(folder, name)
    l2 = 1 / len(y)

    def fun(w: Array, Xb: Any, yb: Array) -> tuple[float, Array]:
        margin = yb * (Xb @ w)
        loss = np.logaddexp(0, -margin).mean() + l2 / 2 * (w @ w)
        return float(loss), Xb.T @ (-yb * expit(-margin) / len(yb)) + l2 * w

    return Training(fun, np.zeros(X.shape[1]), (X, y), LOGISTIC_MINIMA[name])


def california(folder: Path) -> Training:
    """Least squares on standardised features; the target is in dollars, so w is about 1e5."""
    X, y = datasets.california(folder)
    X = np.column_stack([(X - X.mean(axis=0)) / X.std(axis=0), np.ones(len(y))])

    def fun(w: Array, Xb: Array, yb: Array) -> tuple[float, Array]:
        residual = Xb @ w - yb
        return float(residual @ residual / len(yb)), Xb.T @ residual * (2 / len(yb))

    return Training(fun, np.zeros(X.shape[1]), (X, y), fun(np.linalg.lstsq(X, y)[0], X, y)[0])


def poisson(rows: int = 20_000, features: int = 30, seed: int = 0) -> Training:
    """Poisson regression on simulated, correlated features. A long step overflows ``exp``."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, features)) + 0.7 * rng.standard_normal((rows, 1))
    X[:, -1] = 1
    truth = np.append(rng.normal(0, 0.7 / np.sqrt(features), features - 1), 1.0)
    y = rng.poisson(np.exp(X @ truth)).astype(float)

    def fun(w: Array, Xb: Array, yb: Array) -> tuple[float, Array]:
        with np.errstate(over="ignore", invalid="ignore"):
            z = Xb @ w
            mean = np.exp(z)
            return float(np.mean(mean - yb * z)), Xb.T @ (mean - yb) / len(yb)

    best = truth
    for _ in range(10):  # Newton's method
        hessian = (X.T * np.exp(X @ best)) @ X / rows
        best = best - np.linalg.solve(hessian, fun(best, X, y)[1])
    return Training(fun, np.zeros(features), (X, y), fun(best, X, y)[0])


def mlp(X: Array, y: Array, hidden: int = 64, seed: int = 0) -> Training:
    """Cross-entropy of a ReLU net with one hidden layer, taken to be able to fit every row."""
    inputs, classes = X.shape[1], int(y.max()) + 1
    ends = np.cumsum([inputs * hidden, hidden, hidden * classes, classes])

    def layers(w: Array) -> tuple[Array, Array, Array, Array]:
        W1, b1, W2, b2 = np.split(w, ends[:-1])
        return W1.reshape(inputs, hidden), b1, W2.reshape(hidden, classes), b2

    def fun(w: Array, Xb: Array, yb: Array) -> tuple[float, Array]:
        W1, b1, W2, b2 = layers(w)
        h = np.maximum(Xb @ W1 + b1, 0)
        logp = log_softmax(h @ W2 + b2, axis=1)
        labelled = np.arange(len(yb)), yb
        d2 = np.exp(logp) / len(yb)
        d2[labelled] -= 1 / len(yb)
        d1 = (d2 @ W2.T) * (h > 0)
        grads = Xb.T @ d1, d1.sum(axis=0), h.T @ d2, d2.sum(axis=0)
        return float(-logp[labelled].mean()), np.concatenate(grads, axis=None)

    rng = np.random.default_rng(seed)
    x0 = np.zeros(ends[-1], X.dtype)
    for W in layers(x0)[::2]:
        W[:] = rng.normal(0, np.sqrt(2 / len(W)), W.shape)
    return Training(fun, x0, (X, y), 0.0)


def variational(size: int = 10, samples: int = 8, seed: int = 0) -> MonteCarlo:
    """Fit a diagonal Gaussian, w = (means, log deviations), to a correlated one.

    The loss is the negative evidence bound. Its minimum has the target's means, and variances
    that are the reciprocals of the diagonal of the target's precision.
    """
    rng = np.random.default_rng(seed)
    centre = rng.normal(0, 3, size)
    rotation = np.linalg.qr(rng.standard_normal((size, size)))[0]
    precision = (rotation * np.geomspace(0.3, 30, size)) @ rotation.T

    def fun(w: Array, noise: Array) -> tuple[float, Array]:
        with np.errstate(over="ignore", invalid="ignore"):
            spread = np.exp(w[size:]) * noise
            offset = w[:size] + spread - centre
            pull = offset @ precision / len(noise)
            grads = pull.sum(axis=0), (pull * spread).sum(axis=0) - 1
            return float(np.vdot(pull, offset) / 2 - w[size:].sum()), np.concatenate(grads)

    def gap(w: Array) -> float:
        offset, log_ratio = w[:size] - centre, 2 * w[size:] + np.log(np.diag(precision))
        return float(offset @ precision @ offset + np.sum(np.expm1(log_ratio) - log_ratio)) / 2

    return MonteCarlo(fun, np.zeros(2 * size), lambda r: r.standard_normal((samples, size)), gap)
