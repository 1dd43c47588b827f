"""Centres and scales a linear model's raw columns, without touching them."""

from typing import Any

import numpy as np

from fastopt._linear.model import Model
from fastopt._linear.passes import Passes
from fastopt._run.problem import Problem
from fastopt._stochastic.preconditioner import UNEVEN
from fastopt._stochastic.scaling import Standardising
from fastopt._types import Array

FREQUENT = 0.5  # the share of the rows in which a column is not 0
CONSTANT = 1e-14  # a variance that is only the rounding of the mean square
FAR = 1e3  # times its range from 0, a column is all but the intercept's
SAMPLE = 16  # rows show that


def _has_free_intercept(model: Model, problem: Problem) -> bool:
    last = problem.leaves[-1].place
    bounded = problem.box and any(np.isfinite(side[last]).any() for side in problem.box)
    return model.spec.intercept and not bounded


def origin(model: Model, problem: Problem) -> Array | None:
    """A row to subtract from X, for Newton's steps; None unless some column is far from 0.

    It holds one of each such column's own entries, so that a constant one becomes exactly 0.
    """
    is_free = _has_free_intercept(model, problem) and not problem.leaves[-1].weight_decay
    if not is_free or problem.layout.dtype != float:  # float32 must round the user's intercept
        return None
    X, ranks = model.X, problem.ranks
    mine = far_entries(X) if X.shape[0] else np.zeros(X.shape[1])
    first, vetoes = ranks.add_up(np.array([mine * (ranks.rank == 0), (mine == 0) * X.shape[0]]))
    shift = np.where(vetoes, 0, first)
    return shift if shift.any() else None


def far_entries(X: Any) -> Array:
    """The first row, with 0 in each column that is not far from 0."""
    (count, width), shift = X.shape, np.zeros(X.shape[1])
    if isinstance(X, np.ndarray):
        columns, rows = np.arange(width), X[:: count // SAMPLE + 1].astype(float)
    else:  # only a column that every row stores can be shifted, and stay sparse
        columns = np.flatnonzero(np.bincount(X.indices[: X.indptr[-1]], minlength=width) == count)
        if not (columns.size and X.has_canonical_format):
            return shift
        rows = X[:: count // SAMPLE + 1][:, columns].toarray().astype(float)
    shift[columns] = np.where(FAR * np.ptp(rows, axis=0) < abs(rows[0]), rows[0], 0)
    return shift


def standardising(model: Model, problem: Problem) -> Standardising | None:
    """None if the columns are alike enough as they are.

    A rare feature is sized by its non-zero entries, since the methods make up for its rarity.
    """
    passes, spec = Passes(model, problem.options.get("threads")), model.spec
    weights, classes = passes.weights(1), passes.shape[1]
    total = problem.ranks.add_up(np.array([weights.sum()]))
    present, means, squares = problem.ranks.add_up(passes.moments(weights)) / total
    variances = squares - means**2
    varies = variances > CONSTANT * squares
    if not varies.any():
        return None
    sizes = np.sqrt(np.where(varies, variances, squares) / np.where(present, present, 1))
    typical, frequent = np.median(sizes[varies]), present > FREQUENT
    features = slice(len(means) - spec.intercept)
    most = max(np.sqrt(squares[features].max()), np.linalg.norm(means[features]))
    most = max(most, spec.intercept * np.sqrt(np.median(present[varies])))
    if most <= UNEVEN * sizes[frequent].min(initial=typical):
        return None
    if _has_free_intercept(model, problem):
        means[-1] = 0
    else:
        means[:], sizes = 0, np.sqrt(squares / np.where(present, present, 1))
    sizes = np.where(sizes > 0, sizes, sizes.max())
    sizes[features] = np.hypot(sizes[features], np.sqrt(spec.l2 + problem.leaves[0].weight_decay))
    return Standardising(means, np.repeat(sizes.min() / sizes, classes))
