"""What a linear model's loss is minimised with: a ridge, l1 and bounds."""

from typing import NamedTuple

import numpy as np

from fastopt._input.layout import Box
from fastopt._linear.model import Model
from fastopt._linear.system import inner
from fastopt._types import Array


def by_feature(model: Model, weight: float) -> Array:
    """A penalty's weight as a column, which spares any intercept."""
    return np.r_[np.full(model.X.shape[1], weight), [0.0] * model.spec.intercept][:, None]


class Orthant(NamedTuple):
    """The box around x in which the penalty is smooth, as in OWL-QN; and l1's slope there."""

    lower: Array
    upper: Array
    tilt: Array


class Penalty(NamedTuple):
    """`ridge` and `l1` are columns, with an entry for each feature and any intercept."""

    ridge: Array
    l1: Array
    box: Box | None

    @property
    def is_smooth(self) -> bool:
        return self.box is None and not self.l1.any()

    @property
    def confined(self) -> Array:
        """The variables that cannot run away."""
        bounded = np.isfinite(self.box).all(axis=0) if self.box else False
        confined: Array = (self.ridge > 0) | (self.l1 > 0) | bounded
        return confined

    def value(self, x: Array) -> float:
        lasso = inner(self.l1, abs(x).sum(axis=1)) if self.l1.any() else 0
        return inner(self.ridge, np.einsum("ij,ij->i", x, x)) / 2 + lasso

    def orthant(self, x: Array, g: Array) -> Orthant:
        """A variable at 0 may enter the side on which the objective falls. `g` has the ridge's."""
        positive = (x > 0) | ((x == 0) & (g < -self.l1))
        negative = (x < 0) | ((x == 0) & (g > self.l1))
        lower, upper = self.box or (-np.inf, np.inf)
        return Orthant(
            np.where(negative | (self.l1 == 0), lower, np.maximum(lower, 0)),
            np.where(positive | (self.l1 == 0), upper, np.minimum(upper, 0)),
            self.l1 * positive - self.l1 * negative,
        )
