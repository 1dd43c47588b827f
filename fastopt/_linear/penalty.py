"""What a linear model's loss is minimised with: a ridge, l1 and bounds."""

from typing import NamedTuple

import numpy as np

from fastopt._input.box import Box
from fastopt._linear.broadcast import add_product
from fastopt._linear.face import Face
from fastopt._linear.model import Model
from fastopt._linear.system import inner
from fastopt._types import Array


def by_feature(model: Model, weight: float) -> Array:
    """A penalty's weight as a column, which spares any intercept."""
    return np.vstack(
        [np.full((model.X.shape[1], 1), weight), np.zeros((int(model.spec.intercept), 1))]
    )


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
        return self.bend(x) / 2 + lasso

    def bend(self, move: Array) -> float:
        """The ridge's curvature along a move."""
        return inner(self.ridge, np.einsum("ij,ij->i", move, move))

    def slope(self, x: Array, g: Array) -> tuple[Array, Face | None]:
        """That of the penalised objective; and unless it is smooth, the room to move.

        As in OWL-QN, a step stays in one orthant, and may leave 0 on the side that falls.
        """
        slope = add_product(g.copy(), self.ridge, x)
        if self.is_smooth:
            return slope, None
        positive = (x > 0) | ((x == 0) & (slope < -self.l1))
        negative = (x < 0) | ((x == 0) & (slope > self.l1))
        slope += self.l1 * np.subtract(positive, negative, dtype=np.int8)
        lower, upper = self.box or (-np.inf, np.inf)
        lower = np.where(negative | (self.l1 == 0), lower, np.maximum(lower, 0))
        upper = np.where(positive | (self.l1 == 0), upper, np.minimum(upper, 0))
        held = (lower == upper) | ((x <= lower) & (slope >= 0)) | ((x >= upper) & (slope <= 0))
        return slope, Face(lower, upper, ~held)
