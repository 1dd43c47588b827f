"""The estimators, beside scikit-learn's fastest solver that reaches the same objective."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import special
from threadpoolctl import ThreadpoolController

from ..problems.problem import Array
from .contest import GAP, Contest, loosest

SHAPES = (300, 12), (20_000, 100), (200, 2_000)
L2, L1 = 1e-3, 1e-2


def _data(rows: int, columns: int) -> tuple[Array, Array, Array]:
    """Correlated columns, a response and a class."""
    rng = np.random.default_rng(columns)
    X = rng.normal(size=(rows, columns)) + 0.5 * rng.normal(size=(rows, 1))
    y = X[:, :10] @ rng.normal(size=10) + rng.normal(size=rows)
    return X, y, rng.binomial(1, special.expit(y))


def _objective(model: Any, X: Array, y: Array, l2: float, l1: float) -> float:
    w = np.ravel(model.coef_)
    z = X @ w + model.intercept_
    losses = np.logaddexp(0, z) - y * z if hasattr(model, "classes_") else (z - y) ** 2 / 2
    return float(losses.mean() + l2 * w @ w / 2 + l1 * abs(w).sum())


def _fitting(
    call: str, ours: Any, makers: dict[str, Callable[..., Any]], X: Array, y: Array
) -> Contest:
    objective = partial(_objective, X=X, y=y, l2=ours.l2, l1=ours.l1)
    lowest = objective(ours.fit(X, y))
    peers = {name: lambda tol, make=make: make(tol=tol).fit(X, y) for name, make in makers.items()}
    accurate = loosest(peers, lambda model: objective(model) - lowest <= GAP * (y.var() / 2))
    serially = ThreadpoolController().wrap(limits=1)  # which is often the faster
    accurate |= {f"{name}, on one thread": serially(peer) for name, peer in accurate.items()}
    return Contest(call, "{:,} × {:,}".format(*X.shape), partial(ours.fit, X, y), accurate)


def _stream(make: Callable[[], Any], X: Array, y: Array) -> Array:
    model = make()
    for first in range(0, len(y), 100):
        model.partial_fit(X[first : first + 100], y[first : first + 100])
    return np.asarray(model.coef_)


def fits() -> Iterator[Contest]:
    from sklearn.linear_model import Lasso, LogisticRegression, Ridge, SGDRegressor

    from fastopt.sklearn import LinearClassifier, LinearRegressor

    for rows, columns in SHAPES:
        X, y, labels = _data(rows, columns)
        ridge = {"`Ridge`": partial(Ridge, L2 * rows)}
        yield (first := _fitting("`LinearRegressor`", LinearRegressor(l2=L2), ridge, X, y))
        lasso = {"`Lasso`": partial(Lasso, L1, precompute=rows > columns, max_iter=100_000)}
        yield _fitting("`LinearRegressor`, `l1`", LinearRegressor(l2=0, l1=L1), lasso, X, y)
        logistic = {
            f"`LogisticRegression`, {solver}": partial(
                LogisticRegression, C=1 / (L2 * rows), solver=solver, max_iter=10_000
            )
            for solver in ["lbfgs", "newton-cg", *["newton-cholesky"] * (rows > columns)]
        }
        yield _fitting("`LinearClassifier`", LinearClassifier(l2=L2), logistic, X, labels)
        if rows > columns:
            theirs = {"`Ridge`": partial(first.peers["`Ridge`"]().predict, X)}
            yield Contest("`predict`", first.size, partial(first.ours().predict, X), theirs)
            theirs = {
                "`SGDRegressor`, which is less accurate": partial(_stream, SGDRegressor, X, y)
            }
            yield Contest(
                "`partial_fit`", first.size, partial(_stream, LinearRegressor, X, y), theirs
            )
