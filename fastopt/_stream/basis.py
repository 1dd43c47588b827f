"""The few directions in which a stream keeps a full covariance."""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg

from fastopt._linear.columns import FREQUENT
from fastopt._stream.rows import Rows
from fastopt._types import Array

MOST = 256  # directions for one class; the classes' covariances share that much memory
ROOM = 1 << 18  # numbers for the directions
FEWEST = 16  # directions, whatever they need
ROUNDING = 1e-14  # of its mean: a column that spreads less is constant
SUMMING = 1e-10  # of a sum of weights may be its rounding
LEADING = 100  # a standardised column of this size leads the directions
NUDGE = 1e-8  # of the old directions, which stay where the rows span too few


def affordable_rank(width: int, classes: int) -> int:
    return min(width, max(min(ROOM // width, math.isqrt(MOST**2 // classes)), FEWEST))


class Columns(NamedTuple):
    """For each column: the share of the rows in which it is not 0, its mean, and its size.

    A frequent column's size is about its spread, and a rare one's that of its non-zero entries.
    """

    present: Array
    means: Array
    sizes: Array
    varies: Array

    @property
    def are_constant(self) -> Array:
        constant: Array = (self.present == 1) & (self.varies == 0)
        return constant

    @classmethod
    def of(cls, moments: Array, weight: float) -> Self:
        """From `Rows.tally`, over rows of that total weight. An unknown size is the others'."""
        weights, means, squares = moments.T
        absent = 1 - weights / weight
        absent[absent < SUMMING] = 0
        sizes = np.sqrt(squares / weights + absent * means**2)
        varies = sizes > ROUNDING * abs(means)
        if not varies.all():
            unknown = np.maximum(abs(means), np.median(sizes[varies]) if varies.any() else 1)
            sizes = np.where(varies, sizes, unknown)
        return cls(1 - absent, (1 - absent) * means, sizes, varies)


class Basis(NamedTuple):
    """Orthonormal `directions` among the most frequent columns, its `head`, once standardised.

    With None, they are those columns themselves. Any intercept is one more coordinate, the last.
    `places` has each column's place in the head, or -1. `coverage` has the share of each of the
    head's axes that lies in the directions, and so is missing from a residual's square.
    """

    head: Array
    places: Array
    shift: Array
    scale: Array
    directions: Array | None
    coverage: Array
    intercept: bool

    @classmethod
    def of(cls, columns: Columns, fewest: int, intercept: bool) -> Self:
        """On the frequent columns, but no fewer than so many. It has no directions yet."""
        count = max(int(np.count_nonzero(columns.present > FREQUENT)), fewest)
        head = np.sort(np.argsort(-columns.present, kind="stable")[:count])
        places = np.full(len(columns.present), -1, np.intp)
        places[head] = np.arange(count)
        shift, scale = intercept * columns.means[head], columns.sizes[head]
        if not intercept:  # a column that stands in for one must be among the directions
            scale = np.where(columns.are_constant[head], scale / LEADING, scale)
        return cls(head, places, shift, scale, None, np.zeros(0), intercept)

    @property
    def rank(self) -> int:
        return len(self.head) if self.directions is None else self.directions.shape[1]

    def standardised(self, rows: Rows) -> Array:
        return rows.standardised(self.places, self.shift, self.scale)

    def project(self, vectors: Array) -> Array:
        """From the standardised head to the coordinates. Each row is a vector."""
        return vectors if self.directions is None else vectors @ self.directions

    def lift(self, coordinates: Array) -> Array:
        return coordinates if self.directions is None else coordinates @ self.directions.T

    def coordinates(self, weights: Array) -> Array:
        """Of weights on the head's raw columns."""
        return self.project(weights * self.scale)

    def weights(self, coordinates: Array) -> Array:
        return self.lift(coordinates) / self.scale

    def restricted(self, diagonal: Array) -> Array:
        """A diagonal Hessian over the head's raw columns, as a matrix over the coordinates."""
        if self.directions is None:
            return np.diag(diagonal / self.scale**2)
        root: Array = self.directions.T * (np.sqrt(diagonal) / self.scale)
        return root @ root.T

    def adopt(self, other: "Basis", vectors: Array) -> Array:
        """Vectors over the other's head, over this one's."""
        moved, places = np.zeros((len(vectors), len(self.head))), self.places[other.head]
        moved[:, places[places >= 0]] = vectors[:, places >= 0]
        return moved

    def turned(self, start: Array, sketch: Array, rows: Rows, weights: Array) -> tuple[Self, Array]:
        """With the directions that one step of subspace iteration gives, and the sketch in those.

        `sketch` is `start` times the earlier rows' covariance. The new `rows` add theirs.
        """
        standard = self.standardised(rows)
        product = sketch + (start @ standard.T * weights) @ standard
        product += NUDGE * (abs(product).max() or 1) * start
        directions = linalg.qr(product.T, mode="economic", check_finite=False)[0]
        coverage = np.einsum("ij,ij->i", directions, directions).clip(max=1 - NUDGE)
        return self._replace(directions=directions, coverage=coverage), (
            start @ directions
        ).T @ sketch
