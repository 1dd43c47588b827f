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
from scipy.optimize import lsq_linear

from fastopt._types import Array
from fastopt._vectors import dot, peak

DRIFT = 300  # the most that outliers and saturation change a linear model's gradient's proportions
VANISHED = 1e-15
SINGULAR = 1e-12  # the least curvature, as a share of the largest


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


class Standardising(NamedTuple):
    """A basis of any size for a linear model: its columns are scaled, and have `means` taken off.

    x is flat, with a row for each column. The last row takes up the means, and its own is 0.
    """

    means: Array
    scale: Array

    def push(self, step: Array) -> Array:
        return self._shifted(self.scale * step, -1)

    def pull(self, g: Array) -> Array:
        rows = g.reshape(len(self.means), -1)
        pulled: Array = (rows - np.outer(self.means, rows[-1])).ravel() * self.scale
        return pulled

    def coordinates(self, x: Array) -> Array:
        z: Array = self._shifted(x, 1) / self.scale
        return z

    def _shifted(self, x: Array, sign: int) -> Array:
        rows = np.array(x, float).reshape(len(self.means), -1)
        rows[-1] += sign * np.einsum("j,jk->k", self.means, rows)
        return rows.ravel()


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


def vanishes(gradients: Array, elsewhere: Array) -> bool:
    """Whether most entries are gone from one gradient elsewhere. That shows most networks."""
    seen = dense(gradients)
    return not np.median(abs(elsewhere[seen]) / abs(gradients[:, seen]).max(axis=0)) > VANISHED


def moment_rows(gradients: Array, rows: float) -> Array:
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


def _largest(taken: dict[int, Array], sizes: Array) -> float:
    """The scale of the dominant direction, which may be shared by many entries."""
    shared = [sizes[j] * math.sqrt(1 + dot(shares, shares)) for j, shares in taken.items()]
    return float(max([sizes.max(), *shared]))


def spread(gradients: Array, rows: int, rounding: float, quantile: float = 0) -> float:
    """How far apart the scales lie: roughly the root of the condition number."""
    if not dense(gradients).any():
        return 1.0
    taken, sizes = _scales(gradients, rows, rounding)
    return float(_largest(taken, sizes) / np.quantile(sizes, quantile))


def broad_spread(gradients: Array, rows: int, rounding: float) -> float:
    """The largest scale over the first decile, which a few faint pixels do not sway."""
    sizes = _scales(gradients, rows, rounding)[1]
    return float(sizes.max() / np.quantile(sizes, 0.1))


def own_spread(gradients: Array) -> float:
    """The same for the entries as they are, which their correlations do not sway."""
    sizes = np.sort(np.ptp(gradients[:, dense(gradients)], axis=0))
    return float(sizes[-1] / sizes[sizes.size // 10]) if sizes.size else 1.0


def faint_moves(
    gradients: Array, rounding: float, slope: Array, faint: float, tried: Array
) -> Array:
    """Rows that lead down the `slope`, where the scale is `faint` times less than the largest.

    They are Newton's steps for the entries as they are, and with the dominant directions taken
    out; and any of the rows of `tried`.
    """
    seen, moves = dense(gradients), np.zeros((2, slope.size))
    if not seen.any():
        return moves
    moments = moment_rows(gradients[:, seen], math.inf)
    for move, pivots in zip(moves, (0, len(moments) // 2), strict=True):
        left = slope[seen]
        taken, sizes = orthogonalise(moments, np.ones(left.size, bool), pivots, rounding)
        least = _largest(taken, sizes) / faint
        for j, shares in taken.items():
            left -= left[j] * shares
        left *= (sizes < least) / -(sizes**2)
        for j, shares in reversed(taken.items()):
            left[j] -= dot(shares, left)
        move[seen] = left
    scales = lengths(np.einsum("ki,mi->km", moments, tried[:, seen]))
    return np.vstack([moves, tried[scales < least * lengths(tried.T)]])


def quiet_move(gradients: Array, slope: Array) -> Array:
    """A way down the `slope`, at right angles to all that varies among these few gradients.

    That removes a direction that many entries share more cleanly than any few of them can.
    """
    seen, move = dense(gradients), np.zeros_like(slope)
    if seen.sum() > 2 * len(gradients):
        moments = moment_rows(gradients[:, seen], math.inf)
        sizes = lengths(moments)
        loud, downhill = (moments / sizes).T, -slope[seen] / sizes
        move[seen] = (downhill - loud @ np.linalg.lstsq(loud, downhill, rcond=1e-12)[0]) / sizes
    return move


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
    np.fill_diagonal(hessian, 1)
    return hessian


def greatest_fall(hessian: Array, slope: Array, low: Array, high: Array) -> float:
    """That of a quadratic, over the steps from `low` to `high`."""
    if not (slope.any() and math.isfinite(peak(slope) + peak(hessian.ravel()))):
        return 0.0
    curvatures, axes = np.linalg.eigh(hessian.astype(float))
    roots = np.sqrt(curvatures.clip(SINGULAR * curvatures[-1]) / curvatures[-1])
    target = -slope @ axes / roots / curvatures[-1]
    length = np.linalg.norm(target)  # the solver's tolerances are absolute
    left = lsq_linear((axes * roots).T, target / length, (low / length, high / length), "bvls").cost
    return float(curvatures[-1] * length**2 * (0.5 - left))
