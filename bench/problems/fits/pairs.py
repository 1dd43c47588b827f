"""Fits of thousands of variables, where a row names two entities and depends on theirs alone."""

import numpy as np
from scipy.special import expit

from ..datasets import Array
from .fit import Fit, LargeFit


def _draw(rng: np.random.Generator, entities: int, spread: float, shape: tuple[int, ...]) -> Array:
    """Indices of entities, whose frequencies are log-normal with this `spread`."""
    activity = rng.lognormal(0, spread, entities)
    return rng.choice(entities, shape, p=activity / activity.sum())


def _frequency(first: Array, second: Array, entities: int) -> Array:
    """The share of the rows that name each entity."""
    return np.bincount(np.append(first, second), minlength=entities) / len(first)


def _sum_by(index: Array, values: Array, entities: int) -> Array:
    """Add up the columns of `values` that have the same index."""
    return np.array([np.bincount(index, row, entities) for row in values])


def _comparisons(first: Array, second: Array, won: Array, truth: Array, l2: float) -> Fit:
    """The first beats the second with log odds of the difference between their ratings."""

    def fun(w: Array, i: Array, j: Array, y: Array) -> tuple[float, Array]:
        z = w[i] - w[j]
        excess = (expit(z) - y) / len(y)
        loss = np.mean(np.logaddexp(0, z) - y * z) + l2 / 2 * (w @ w)
        return float(loss), np.bincount(i, excess, w.size) - np.bincount(j, excess, w.size) + l2 * w

    curvature = 0.2 * _frequency(first, second, truth.size) + l2
    data = first, second, won.astype(float)
    return LargeFit(fun, np.zeros(truth.size), data, truth, convex=True, curvature=curvature)


def bradley_terry(rows: int = 100_000, players: int = 2000) -> Fit:
    """Ratings of players who have from no games to thousands, with a slight ridge."""
    rng = np.random.default_rng(10)
    truth = rng.standard_normal(players)
    first, second = _draw(rng, players, 1.5, (2, rows))
    second = np.where(first == second, (second + 1) % players, second)
    won = rng.random(rows) < expit(truth[first] - truth[second])
    return _comparisons(first, second, won, truth, l2=0.1 / rows)


def item_response(rows: int = 80_000, students: int = 1200, questions: int = 400) -> Fit:
    """Rasch's model of right answers: abilities, then difficulties. Sorted by student."""
    rng = np.random.default_rng(11)
    truth = np.append(rng.normal(0.7, 1, students), rng.normal(0, 1.3, questions))
    student = np.sort(_draw(rng, students, 1.2, (rows,)))
    question = students + _draw(rng, questions, 1.2, (rows,))
    right = rng.random(rows) < expit(truth[student] - truth[question])
    return _comparisons(student, question, right, truth, l2=0.25 / rows)


def factorisation(rows: int = 60_000, users: int = 500, items: int = 250, rank: int = 4) -> Fit:
    """Centred ratings as products of users' and items' factors, with a ridge. Sorted by user."""
    rng = np.random.default_rng(12)
    entities, l2 = users + items, 1 / rows
    truth = rng.standard_normal((rank, entities)) * np.geomspace(0.9, 0.5, rank)[:, None]
    user, item = np.sort(_draw(rng, users, 0.7, (rows,))), users + _draw(rng, items, 0.9, (rows,))
    rating = rng.normal((truth[:, user] * truth[:, item]).sum(axis=0), 0.5)

    def fun(w: Array, i: Array, j: Array, y: Array) -> tuple[float, Array]:
        factors = w.reshape(rank, entities)
        u, v = factors.take(i, axis=1), factors.take(j, axis=1)
        residual = np.einsum("kr,kr->r", u, v) - y
        sums = _sum_by(i, residual * v, entities) + _sum_by(j, residual * u, entities)
        loss = (residual @ residual / len(y) + l2 * (w @ w)) / 2
        return float(loss), sums.ravel() / len(y) + l2 * w

    x0 = rng.normal(0, 0.1, truth.size)
    curvature = np.outer(truth.var(axis=1), _frequency(user, item, entities)).ravel() + l2
    return LargeFit(fun, x0, (user, item, rating), truth.ravel(), convex=False, curvature=curvature)


def embedding(rows: int = 80_000, nodes: int = 600, dimensions: int = 3) -> Fit:
    """Points whose pairs are linked with log odds of 2 less their squared distance; a ridge."""
    rng = np.random.default_rng(13)
    truth, l2 = rng.normal(0, 0.8, (dimensions, nodes)), 1 / rows
    first, second = _draw(rng, nodes, 0.7, (2, rows))
    second = np.where(first == second, (second + 1) % nodes, second)
    linked = rng.random(rows) < expit(2 - ((truth[:, first] - truth[:, second]) ** 2).sum(axis=0))

    def fun(w: Array, i: Array, j: Array, y: Array) -> tuple[float, Array]:
        points = w.reshape(dimensions, nodes)
        offset = points.take(i, axis=1) - points.take(j, axis=1)
        z = 2 - np.einsum("kr,kr->r", offset, offset)
        slope = offset * (2 * (y - expit(z)) / len(y))
        loss = np.mean(np.logaddexp(0, z) - y * z) + l2 / 2 * (w @ w)
        return float(loss), (_sum_by(i, slope, nodes) - _sum_by(j, slope, nodes)).ravel() + l2 * w

    x0, data = rng.normal(0, 0.1, truth.size), (first, second, linked.astype(float))
    curvature = np.tile(0.4 * _frequency(first, second, nodes), dimensions) + l2
    return LargeFit(fun, x0, data, truth.ravel(), convex=False, curvature=curvature)
