"""Changes of variables, in which the gradients are uncorrelated and of one size.

A linear model's gradient on a batch is a mix of the batch's rows. So gradients on different
batches spread as the features do, for any loss, smooth or not, and whitening them whitens the
features. Here `gradients` has a row for each batch, of so many `rows` of data.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from fastopt._probes.covariance import SPARE, Covariance, Moments, Root
from fastopt._types import Array
from fastopt._vectors import peak

SINE = 1e-7  # the least that a cosine in double precision can show
BLOCK = 32  # variables whose cosines are held at once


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


def frequent(gradients: Array) -> Array:
    """Which entries most batches change. A rare feature's is small too, but needs no scaling."""
    changes: Array = np.count_nonzero(gradients[1:] != gradients[:-1], axis=0)
    return changes >= max(0.75 * (len(gradients) - 1), 1)


def second_moment(gradients: Array, rows: int, rounding: float) -> Covariance:
    """That of one row's gradient, up to a factor. Far from the minimum, the mean is much of it.

    Entries that are not `frequent` are taken to be uncorrelated with any other.
    """
    moments = Moments(gradients.shape[1], rounding)
    for g in {g.tobytes(): g for g in gradients / np.float64(peak(gradients))}.values():
        moments.add(g, rows)  # once each, since a short list of batches repeats itself
    covariance, mean = moments.covariance(), moments.mean
    samples = np.vstack([covariance.samples, mean]) * frequent(gradients)
    dense = covariance.dense or moments.count > 1.5 * mean.size
    return Covariance(covariance.variances + mean**2, samples, dense, rounding)


def spread(gradients: Array, rows: int, rounding: float) -> float:
    """Roughly the root of the condition number. Few gradients show correlations only in pairs."""
    kept = frequent(gradients)
    if not (kept.any() and math.isfinite(peak(gradients))):
        return 1.0
    moment = second_moment(gradients[:, kept], rows, rounding)
    sizes = np.sqrt(moment.variances)
    units = moment.samples / sizes
    if len(units) >= sizes.size + SPARE:
        unexplained = Root(moment).inverse().diagonal() ** -0.5
    else:  # in blocks, to save memory. Where a sine is only rounding, a column is repeated.
        blocks = np.array_split(units.T, 1 + sizes.size // BLOCK)
        sines = (np.sqrt(abs(1 - (block @ units) ** 2)) for block in blocks)
        least = [s.min(axis=1, where=s > max(rounding, SINE), initial=1) for s in sines]
        unexplained = sizes * np.concatenate(least)
    return float(np.linalg.norm(units[:, sizes.argmax()] @ units * sizes) / unexplained.min())


def whiten(moment: Covariance, free: Array) -> Basis:
    """The basis in which each z's gradient has one size, and the `free` ones' no correlation.

    Any other variable is only scaled, so that its bounds and l1 keep their form. The largest
    gradients go first, which keeps the multiples small and a ridge penalty almost diagonal.
    """
    order, count = np.lexsort((-moment.variances, ~free)), int(free.sum())
    factor = Root(moment.only(order)).factor
    factor = factor if moment.dense else np.diag(factor)
    factor[count:, count:] = np.diag(np.linalg.norm(factor[count:, count:], axis=0))
    inverse = factor / factor.diagonal()[:, None]
    matrix = solve_triangular(inverse, np.eye(order.size), unit_diagonal=True, check_finite=False)
    back = np.argsort(order)
    sizes, places = abs(factor.diagonal())[back], np.ix_(back, back)
    return Basis(matrix[places], inverse[places], sizes.min() / sizes)
