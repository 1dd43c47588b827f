"""The model that a stream fits, and what is assumed of its weights before any row."""

from typing import NamedTuple

import numpy as np

from fastopt._linear.columns import FREQUENT
from fastopt._stream.basis import Columns, affordable_rank
from fastopt._stream.batch import Batch
from fastopt._types import Array

# The variance of a margin. Where the targets have a scale of their own, it is in units of the
# noise's variance, and the intercept's prior is all but flat.
SPREAD = {"logistic": 9, "softmax": 9, "squared_hinge": 1, "poisson": 2, "squared": 10, "huber": 10}
SCALED, FLAT = ("squared", "huber"), 1e-8


class Regression(NamedTuple):
    """`classes` counts the columns of the weights. The Huber loss has a `delta` of 1."""

    loss: str
    width: int
    classes: int
    intercept: bool
    l2: float
    l1: float

    @property
    def is_exact(self) -> bool:
        """Whether the quadratic is the loss itself."""
        return self.loss == "squared" and affordable_rank(self.width, 1) == self.width


def starting_intercept(model: Regression, first: Batch) -> float:
    if model.intercept and model.loss == "poisson":
        return float(np.log(first.y.mean() or 1 / len(first.y)))
    return float(np.median(first.y)) if model.intercept and model.loss in SCALED else 0.0


def precisions(model: Regression, columns: Columns, y: Columns) -> tuple[Array, float]:
    """Those of each column's weights, which share the margin's variance, and of the intercept."""
    precision, variance = 1 / SPREAD[model.loss], (y.present * y.sizes**2).item() or 1.0
    if model.loss == "poisson" and y.means.item():  # the dispersion: y need not be a count
        precision *= variance / y.means.item()
    of_intercept = FLAT if model.loss in SCALED else precision
    prior = precision * columns.sizes**2 * max(columns.present.sum(), 1)
    if model.intercept:
        return prior, of_intercept
    # A constant column stands in for the intercept. Indicators may do so together. Either
    # must then carry the mean of y too.
    share = variance / (variance + y.means.item() ** 2) if model.loss in SCALED else 1
    if not (columns.present > FREQUENT).any():
        return share * prior, of_intercept
    return np.where(columns.are_constant, share * precision * columns.sizes**2, prior), of_intercept
