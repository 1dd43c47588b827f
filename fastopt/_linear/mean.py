"""A linear model's mean loss over all the ranks' rows, without a penalty, and its curvature."""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from fastopt._linear.model import Model
from fastopt._linear.passes import Passes
from fastopt._objective.ranks import Solo
from fastopt._types import Array

TAILED = "logistic", "softmax", "poisson"  # these can fall for ever
ONCE = 40  # products with a vector, that a Hessian may cost if one will do for the whole run
STILL = 1e-3  # of a margin, or of 1 if that is more


class Point(NamedTuple):
    """`x` and `g` are features × classes, in float64. The last two are this rank's rows'."""

    x: Array
    f: float
    g: Array
    margins: Array
    slopes: Array


def _others(shares: Array) -> Array:
    """For each class, the sum over the rest. It does not cancel as the total less its own would."""
    return shares @ (1 - np.eye(shares.shape[1]))


class MeanLoss:
    """Over every row, or one in about `thinning`. `charge(share)` is told of each pass.

    With a `shift`, it is the loss of X less that row.
    """

    def __init__(
        self,
        model: Model,
        ranks: Solo,
        threads: int | None,
        charge: Callable[[float], None] = lambda share: None,
        thinning: int = 1,
        shift: Array | None = None,
    ) -> None:
        self.model, self.ranks, self.threads, self.charge = model, ranks, threads, charge
        self.thinning, self.has_tail, rows = thinning, model.spec.loss in TAILED, None
        self.is_damped, self.shift = self.has_tail or model.spec.loss == "huber", shift
        if thinning > 1:  # one from each stretch of rows, so that no period in them matters
            rows = np.arange(0, model.X.shape[0] - thinning + 1, thinning)
            rows += np.random.default_rng(0).integers(thinning, size=len(rows))
        self.passes = passes = Passes(model, threads, rows, shift)
        self.shape = passes.shape
        self.is_quadratic = model.spec.loss == "squared"
        counts = np.array([passes.count, passes.entries, passes.pairs])
        self.rows, self.entries, self.pairs = ranks.add_up(counts).tolist()
        self.keeps_gram = self.is_quadratic and self.shape[0] ** 2 <= self.entries
        self.is_one_step = self.keeps_gram and self.price(self.shape[0]) <= ONCE
        self.last_gram: tuple[Array | None, Array] | None = None  # with its mask of the features

    def price(self, width: int) -> float:
        """About the time of a Hessian on so many features, with its factor, in products with it.

        The unit of each term is the time that a product takes for one entry of X.
        """
        classes, is_dense = self.shape[1], isinstance(self.model.X, np.ndarray)
        size, grams = width * classes, max(classes * (classes - 1) // 2, 1)
        pairs = min(self.pairs, self.rows * width**2 / 2) / (6 if is_dense else 4)
        product = self.entries * (1 + (classes - 1) / (8 if is_dense else 4)) + 10 * size + 3e4
        return float((grams * (self.entries + pairs + 1e4) + size**3 / 150 + 5 * size**2) / product)

    def thinned(self, thinning: int) -> "MeanLoss":
        thinning *= self.thinning
        return MeanLoss(self.model, self.ranks, self.threads, self.charge, thinning, self.shift)

    def evaluate(self, x: Array) -> Point:
        self.charge(1 / self.thinning)
        f, g, margins, slopes = self.passes.evaluate(x, 1 / self.rows)
        f = self.ranks.add_up(np.array([f])).item()
        return Point(x, f, self.ranks.add_up(g), margins, slopes)

    def curvature(self, point: Point, damping: float) -> "Curvature":
        by_row = self.passes.curvatures(point.margins, point.slopes, damping, 1 / self.rows)
        return Curvature(self, by_row)

    def gram(self, by_row: Array, kept: Array | None) -> Array:
        """A new array. The squared loss has one Hessian everywhere, so that is kept.

        It is formed whole, whatever features are wanted, if it is to solve in one step.
        """
        if not self.keeps_gram:
            return self.ranks.add_up(self.passes.gram(by_row, kept))
        wanted = None if self.is_one_step else kept
        known = self.last_gram
        if not (known and (known[0] is None or (wanted is not None and all(known[0] == wanted)))):
            known = self.last_gram = wanted, self.ranks.add_up(self.passes.gram(by_row, wanted))
        if known[0] is None and self.thinning == 1:
            self.model.gram = known[1], self.shift
        return known[1].copy() if kept is None or known[0] is not None else known[1][kept][:, kept]

    def bend(self, point: Point) -> Array:
        """The curvature along each class's intercept."""
        by_row = self.curvature(point, 0).by_row
        if self.shape[1] > 1:
            by_row = by_row * _others(by_row)
        return self.ranks.add_up(by_row.sum(axis=0))

    def has_moved(self, before: Point, after: Point) -> bool:
        """Whether any row that counts has clearly other margins."""
        old, new = before.margins, after.margins
        if self.shape[1] > 1:  # only their differences matter
            old, new = (z - z.max(axis=1, keepdims=True) for z in (old, new))
        moved = (abs(new - old) > STILL * (1 + abs(old))).any(axis=1) & (self.passes.weights(1) > 0)
        return self.ranks.average(float(moved.any()))[0] > 0


class Curvature:
    """The Hessian at one point. Each method is a pass over the rows."""

    def __init__(self, loss: MeanLoss, by_row: Array) -> None:
        self.loss, self.by_row = loss, by_row

    def _passes(self) -> Passes:
        self.loss.charge(1 / self.loss.thinning)
        return self.loss.passes

    def product(self, v: Array) -> Array:
        return self.loss.ranks.add_up(self._passes().product(self.by_row, v))

    def moments(self) -> Array:
        """Each column's sums of 1, x and x², by the rows' mean curvature over the classes."""

        by_row, classes = self.by_row, self.loss.shape[1]
        if classes > 1:
            by_row = np.einsum("ij,ij->i", by_row, _others(by_row)) / (classes - 1)
        sums = self._passes().moments(by_row)
        sums[0] = by_row.sum()
        return self.loss.ranks.add_up(sums)

    def matrix(self, kept: Array | None = None) -> Array:
        """Over the flattened weights. Softmax's is a Laplacian, with an edge for two classes."""
        passes, (width, classes) = self._passes(), self.loss.shape
        if classes == 1:
            return self.loss.gram(self.by_row, kept)
        width = width if kept is None else int(kept.sum())
        blocks = np.zeros((width, classes, width, classes))
        for j, k in combinations(range(classes), 2):
            edge = passes.gram(self.by_row[:, j] * self.by_row[:, k], kept)
            blocks[:, j, :, j] += edge
            blocks[:, k, :, k] += edge
            blocks[:, j, :, k] = blocks[:, k, :, j] = -edge
        return self.loss.ranks.add_up(blocks.reshape(width * classes, -1))
