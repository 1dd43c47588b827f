"""Minibatch fits whose minimum, and whose standard errors, NumPy gives."""

import numpy as np
from scipy.special import expit

from tests.problems import descend, squares


def linear_rows(rows=4000, size=5, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, size))
    return X, X @ np.linspace(0, 4, size) + rng.normal(size=rows)


def standard_errors(w, X, y):
    """From `w` to the least squares fit."""
    X, y = X.astype(float), y.astype(float)
    scaled = X / abs(X).max(axis=0)
    fitted = scaled @ np.linalg.lstsq(scaled, y)[0]
    return np.linalg.norm(X @ w - fitted) / np.std(y - fitted)


def collinear(size, apart, rows=6000):
    """Two columns whose difference predicts y."""
    X, y = linear_rows(rows, size)
    z = np.random.default_rng(1).normal(size=rows)
    X[:, 1] = X[:, 0] + apart * z
    return X, y + 2 * z


def logistic(w, X, y):
    margins = y * (X @ w)
    return np.logaddexp(0, -margins).mean(), X.T @ (-y * expit(-margins)) / len(y)


def network(p, X, y):
    hidden = np.tanh(X @ p["in"])
    r = hidden @ p["out"] + p["bias"] - y
    back = np.outer(r, p["out"]) * (1 - hidden**2) / len(y)
    return np.mean(r**2) / 2, {"in": X.T @ back, "out": r @ hidden / len(y), "bias": r.mean()}


def train(X, y, fun=squares, **options):
    start = np.zeros(X.shape[1], X.dtype)
    return descend(fun, **{"x0": start, "data": (X, y), "rng": 0, **options})
