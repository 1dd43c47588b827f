"""What a linear model's loss is minimised with: a ridge, l1 and bounds."""

import numpy as np

from fastopt._input.box import Box
from fastopt._linear.broadcast import add_product, orthant, penalties
from fastopt._linear.face import Face
from fastopt._linear.model import Model
from fastopt._types import Array


def by_feature(model: Model, weight: float) -> Array:
    """A penalty's weight as a column, which spares any intercept."""
    weights = np.zeros((model.X.shape[1] + model.spec.intercept, 1))
    weights[: model.X.shape[1]] = weight
    return weights


class Penalty:
    """`ridge` and `l1` are columns, with an entry for each feature and any intercept."""

    def __init__(self, ridge: Array, l1: Array, box: Box | None) -> None:
        self.ridge, self.l1, self.box = ridge, l1, box
        self.is_smooth = box is None and not l1.any()

    @property
    def confined(self) -> Array:
        """The variables that cannot run away."""
        bounded = np.isfinite(self.box).all(axis=0) if self.box else False
        confined: Array = (self.ridge > 0) | (self.l1 > 0) | bounded
        return confined

    def value(self, x: Array) -> float:
        squares, sizes = penalties(self.ridge, self.l1, x)
        return squares / 2 + sizes

    def bend(self, move: Array) -> float:
        """The ridge's curvature along a move."""
        return penalties(self.ridge, self.l1, move)[0]

    def slope(self, x: Array, g: Array) -> tuple[Array, Face | None]:
        """That of the penalised objective; and unless it is smooth, the room to move.

        As in OWL-QN, a step stays in one orthant, and may leave 0 on the side that falls.
        """
        slope = add_product(g.copy(), self.ridge, x)
        if self.is_smooth:
            return slope, None
        sides = np.empty((2, *x.shape))
        sides[0], sides[1] = self.box or (-np.inf, np.inf)
        free = orthant(x, slope, self.l1, sides)
        return slope, Face(sides[0], sides[1], free)
