"""Centres and scales a linear model's raw columns for minibatch steps, without touching them."""

import numpy as np

from fastopt._linear.model import Model
from fastopt._linear.passes import Passes
from fastopt._run.problem import Problem
from fastopt._stochastic.preconditioner import UNEVEN
from fastopt._stochastic.scaling import Standardising

FREQUENT = 0.5  # the share of the rows in which a column is not 0
CONSTANT = 1e-14  # a variance that is only the rounding of the mean square


def standardising(model: Model, problem: Problem) -> Standardising | None:
    """None if the columns are alike enough as they are.

    A rare feature is sized by its non-zero entries, since the methods make up for its rarity.
    """
    passes, spec, box = Passes(model, problem.options.get("threads")), model.spec, problem.box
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
    if spec.intercept and not (box and np.isfinite(np.array(box)[:, -classes:]).any()):
        means[-1] = 0
    else:
        means[:], sizes = 0, np.sqrt(squares / np.where(present, present, 1))
    sizes = np.where(sizes > 0, sizes, sizes.max())
    sizes[features] = np.hypot(sizes[features], np.sqrt(spec.l2 + problem.leaves[0].weight_decay))
    return Standardising(means, np.repeat(sizes.min() / sizes, classes))
