"""Finds out whether the variables are badly scaled, and a basis in which they are not.

A linear model's gradient on a batch is a mix of the batch's rows. So gradients on different
batches spread as the features do, for any loss, smooth or not, and whitening their second moment
(the empirical Fisher matrix) whitens the features. Gram–Schmidt does that without squaring the
condition number, which lets float32 cope, and without BLAS, whose rounding varies.

Here `gradients` has a row for each batch, of so many `rows` of data.
"""

import math
from typing import NamedTuple

import numpy as np

from fastopt._types import Array
from fastopt._vectors import dot, peak

DRIFT = (
    300  # the most that a linear model's outliers and saturation change its gradient's proportions
)
VANISHED = 1e-15


class Basis(NamedTuple):
    """The variables z, with x = matrix·(scale·z)."""

    matrix: Array
    inverse: Array
    scale: Array

    def push(self, step: Array) -> Array:
        """A step in z, as one in x."""
        pushed: Array = np.einsum("ij,j->i", self.matrix, self.scale * step)
        return pushed

    def pull(self, g: Array) -> Array:
        """A gradient in x, or rows of them, in z."""
        pulled: Array = np.einsum("...i,ij->...j", g, self.matrix) * self.scale
        return pulled

    def coordinates(self, x: Array) -> Array:
        """A point's z."""
        z: Array = np.einsum("ij,j->i", self.inverse, x) / self.scale
        return z


def distinct(gradients: Array) -> Array:
    """A short list of batches repeats itself."""
    return np.array(list({g.tobytes(): g for g in gradients}.values()))


def dense(gradients: Array) -> Array:
    """Which entries most batches change. A rare feature is small too, but needs no scaling."""
    changes: Array = np.count_nonzero(gradients[1:] != gradients[:-1], axis=0)
    return changes >= max(0.75 * (len(gradients) - 1), 1)


def is_linear(gradients: Array, elsewhere: Array) -> bool:
    """Whether the entries keep their proportions at another point.

    Then their scales are the data's, and will last. In a network they are set by the other layers'
    weights, and vanish along with those.
    """
    seen = dense(gradients)
    here, there = gradients[:, seen], elsewhere[:, seen]
    # A ridge penalty distorts the sizes, and residuals that are all alike distort the ranges.
    ratios = np.array([np.ptp(there, 0) / np.ptp(here, 0), abs(there).max(0) / abs(here).max(0)])
    least = ratios.min(axis=1, initial=np.inf)
    return bool(((least > VANISHED) & (ratios.max(axis=1, initial=0) < DRIFT * least)).any())


def moment_rows(gradients: Array, rows: int) -> Array:
    """A matrix whose Gram matrix goes as the second moment of one row's gradient."""
    gradients = distinct(gradients) / (peak(gradients) or 1)
    mean = gradients.mean(axis=0)
    return np.vstack([(gradients - mean) / math.sqrt(len(gradients)), mean / math.sqrt(rows)])


def lengths(columns: Array) -> Array:
    sizes: Array = np.sqrt(np.einsum("ij,ij->j", columns, columns))
    return sizes


def orthogonalise(
    moments: Array, free: Array, pivots: int, rounding: float
) -> tuple[dict[int, Array], Array]:
    """Gram–Schmidt: how much of each `free` pivot was taken from each column, and the sizes left.

    The longest column goes first. That keeps the multiples small, so a ridge penalty stays almost
    diagonal. A redundant column has only `rounding` left, and gets the size of what cancelled.
    """
    left, sizes = moments.copy(), lengths(moments)
    first = cancelled = sizes
    waiting, taken = sizes > 0, dict[int, Array]()
    terms = np.zeros((0, len(sizes)))  # each pivot's part in what is left of each column
    while len(taken) < pivots and (waiting & free).any():
        j = int(np.argmax(sizes * (waiting & free)))
        waiting[j] = False
        taken[j] = np.einsum("i,ij->j", left[:, j] / sizes[j], left) / sizes[j] * waiting
        left -= np.outer(left[:, j], taken[j])
        terms = np.vstack([terms - np.outer(terms[:, j], taken[j]), -first[j] * taken[j]])
        sizes, cancelled = lengths(left), np.maximum(first, abs(terms).max(axis=0))
        waiting &= sizes > rounding * cancelled
    return taken, np.where(sizes > rounding * cancelled, sizes, cancelled)


def _scales(gradients: Array, rows: int, rounding: float) -> tuple[dict[int, Array], Array]:
    """The dense entries, with the few directions that dominate them taken out."""
    moments = moment_rows(gradients[:, dense(gradients)], rows)
    return orthogonalise(moments, np.ones(moments.shape[1], bool), len(moments) // 4, rounding)


def spread(gradients: Array, rows: int, rounding: float) -> float:
    """How far apart the scales lie: roughly the root of the condition number."""
    if not dense(gradients).any():
        return 1.0
    taken, sizes = _scales(gradients, rows, rounding)
    largest = [sizes[j] * math.sqrt(1 + dot(shares, shares)) for j, shares in taken.items()]
    return float(max([sizes.max(), *largest]) / sizes.min())


def broad_spread(gradients: Array, rows: int, rounding: float) -> float:
    """The largest scale over the first decile, which a few faint pixels do not sway."""
    sizes = _scales(gradients, rows, rounding)[1]
    return float(sizes.max() / np.quantile(sizes, 0.1))


def whiten(gradients: Array, rows: int, free: Array, rounding: float) -> Basis:
    """The basis in which each z's gradient has one size, and the `free` ones' no correlation.

    Any other variable is only scaled, so that its bounds and l1 keep their form.
    """
    taken, sizes = orthogonalise(moment_rows(gradients, rows), free, len(free), rounding)
    matrix, inverse = np.eye(len(free)), np.eye(len(free))
    for j, shares in taken.items():
        matrix -= np.outer(matrix[:, j], shares)
        inverse[j] += shares
    sizes = np.where(sizes > 0, sizes, sizes.max())  # those never seen get the shortest steps
    return Basis(matrix, inverse, sizes.min() / sizes)


def correlations(gradients: Array, rows: int, stiffness: Array) -> Array:
    """The Hessian over its diagonal, if that is `stiffness` times what the data accounts for."""
    moments = moment_rows(gradients, rows)
    moments /= np.where(lengths(moments), lengths(moments), 1) * np.sqrt(stiffness)
    hessian: Array = np.einsum("ki,kj->ij", moments, moments)
    np.fill_diagonal(hessian, 1 + 1e-12)  # it may be singular
    return hessian
