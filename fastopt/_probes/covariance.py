"""The covariance Σ of the rows' gradients, and the model of the Hessian that it gives.

For a likelihood, Σ is the Hessian at the minimum (the BHHH or empirical Fisher matrix), and for
most other mean losses it is nearly a multiple of it. A penalty adds curvature but no variance. So
the inverse Hessian is taken to be scale·(Σ + ridge)⁻¹, and both numbers are measured on a batch.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from fastopt._probes.west import add_deviation
from fastopt._types import Array
from fastopt._vectors import dot, peak, scatter

DENSE = 512  # variables, up to which Σ is a matrix and not a diagonal
SPARE = 16  # batches beyond the variables, without which the matrix is too near to singular
SIGNED_SUMS = 2  # of the batches, that a diagonal keeps
FAINT_STEP = 1e-2  # of the largest variable, along the direction that varies least
CANCELLING = 10  # the factor by which the terms of a row of the Hessian may, by chance
TWINS = 1e-2  # the angle between two variables' samples, below which they nearly agree
NEIGHBOURS = 8  # that each is compared with
TRIALS = 12
LEAST_PIVOT = 1e-7  # of a variable's deviation, below which its square is mostly rounding


class Covariance(NamedTuple):
    """Of one row's gradient. The Gram matrix of `samples` is Σ, or its expectation is.

    With too few samples to be `dense`, only the `variances` are used for its inverse.
    Variation below a share `rounding` of a gradient is taken for none.
    """

    variances: Array
    samples: Array
    dense: bool
    rounding: float

    def only(self, kept: Array) -> "Covariance":
        return self._replace(variances=self.variances[kept], samples=self.samples[:, kept])


def rounding_of(precision: float, differenced: bool) -> float:
    return math.pow(precision, 0.3 if differenced else 0.7)


class Moments:
    """Takes in batches' gradients, by West's (1979) update, and so needs only a few arrays.

    If it is to `keep` them too, as it does up to `DENSE` variables, they give the whole matrix.
    """

    def __init__(self, size: int, rounding: float, keep: bool | None = None) -> None:
        self.mean, self.squares = np.zeros(size), np.zeros(size)
        self.rounding, self.count, self.rows = rounding, 0, 0.0
        self.keep = size <= DENSE if keep is None else keep
        self.kept: list[tuple[Array, float]] = []
        self.sums = np.zeros((0 if self.keep else SIGNED_SUMS, size))

    def add(self, g: Array, rows: float) -> None:
        """`g` is the mean gradient of so many rows."""
        before, self.count, self.rows = self.rows, self.count + 1, self.rows + rows
        signs = [] if self.keep else (self.signs.random(SIGNED_SUMS) < 0.5).tolist()
        shares = rows / self.rows, math.sqrt(rows * before / self.rows)
        differs = add_deviation(self.mean, self.squares, self.sums, signs, g, *shares)
        if self.keep and (differs or not before):
            self.kept.append((np.array(g, float), rows))

    @cached_property
    def signs(self) -> np.random.Generator:
        return np.random.default_rng(0)

    def covariance(self, spare: int = SPARE) -> Covariance:
        """It is dense if there were so many `spare` batches."""
        freedom, size = max(self.count - 1, 1), self.mean.size
        samples = self._deviations() if self.kept else self.sums / math.sqrt(SIGNED_SUMS)
        typical = self.mean**2 * (self.rows / max(self.count, 1))
        varies = self.squares / freedom > self.rounding**2 * typical
        samples *= varies / math.sqrt(freedom)
        dense = size <= DENSE and len(self.kept) >= size + spare
        return Covariance(self.squares * varies / freedom, samples, dense, self.rounding)

    def trimmed(self, way: Array, count: int) -> "Moments":
        """Without the `count` batches whose slopes along `way` lie farthest out."""
        rest = Moments(self.mean.size, self.rounding)
        for k in np.argsort(abs(self._deviations() @ way))[:-count]:
            rest.add(*self.kept[k])
        return rest

    def _deviations(self) -> Array:
        samples = np.array([g for g, _ in self.kept])
        samples -= self.mean
        samples *= np.sqrt([[rows] for _, rows in self.kept])
        return samples


class Root:
    """R, with RᵀR = Σ + ridge: an upper triangle, or a vector for a diagonal.

    A variable that does not vary, or only as those before it do, would leave it singular. It is
    `redundant`, and gets a ridge of a `share` of its own deviation, or of the largest. If one
    that is not comes near to it, R is `nearly_singular`, and `inverse` loses that direction.
    """

    def __init__(self, covariance: Covariance, ridge: float | Array = 0, share: float = 1) -> None:
        deviations = np.sqrt(covariance.variances)
        own = np.where(deviations > 0, deviations, deviations.max(initial=0) or 1.0)
        extra = np.full(own.size, np.sqrt(ridge))
        self.factor = self._factorise(covariance, extra)
        left = abs(self.factor.diagonal() if covariance.dense else self.factor)
        self.redundant = left <= covariance.rounding * deviations
        self.nearly_singular = bool((left < LEAST_PIVOT * deviations)[~self.redundant].any())
        if self.redundant.any():
            self.factor = self._factorise(covariance, np.where(self.redundant, share * own, extra))

    @staticmethod
    def _factorise(covariance: Covariance, extra: Array) -> Array:
        """QR does not square the condition number, as Cholesky's method would."""
        if not covariance.dense:
            return np.asarray(np.sqrt(covariance.variances + extra**2))
        rows = np.vstack([covariance.samples, np.diag(extra)[extra > 0]])
        return np.asarray(np.linalg.qr(rows, "r"))

    def whiten(self, g: Array) -> Array:
        """R⁻ᵀg, for a gradient or for rows of them."""
        if self.factor.ndim == 1:
            return np.asarray(g / self.factor)
        return np.asarray(solve_triangular(self.factor, g.T, "T", check_finite=False).T)

    def colour(self, z: Array) -> Array:
        """R⁻¹z: a step in the whitened variables, as one in x."""
        if self.factor.ndim == 1:
            return np.asarray(z / self.factor)
        return np.asarray(solve_triangular(self.factor, z, check_finite=False))

    def inverse(self) -> Array:
        """(Σ + ridge)⁻¹, or its diagonal."""
        if self.factor.ndim == 1:
            return np.asarray(self.factor**-2)
        columns = np.linalg.inv(self.factor)
        return np.asarray(columns @ columns.T)


def redundant_way(covariance: Covariance, free: Array) -> Array:
    """A direction among the `free` variables that vary, along which their variations cancel."""
    way, varying = np.zeros(free.size), free & (covariance.variances > 0)
    if varying.any():
        root = Root(covariance.only(varying), share=covariance.rounding)
        way[varying] = root.colour(scatter(way.size, 1)[varying] * root.redundant)
    return way


def whiten_suspects(covariance: Covariance, slope: Array, most: int) -> Array:
    """The slope in two groups of up to so many variables, each whitened by its own block of Σ.

    A diagonal hides a near dependence. It is likeliest among near twins, and among the steepest
    variables, since the steps remove the slope in every other direction first.
    """
    lengths = np.linalg.norm(covariance.samples, axis=0)
    # One that few samples move is in proportion to any other of the same rows.
    places = np.flatnonzero(abs(covariance.samples).max(axis=0) < lengths / math.sqrt(2))
    units, slope = covariance.samples[:, places] / lengths[places], slope[places] / lengths[places]
    white = [np.empty(0)]
    for group in _near_twins(units, covariance.rounding)[:most], np.argsort(-abs(slope))[:most]:
        if group.size:
            block = Covariance(np.ones(group.size), units[:, group], True, covariance.rounding)
            white.append(Root(block).whiten(slope[group]))
    return np.concatenate(white)


def _near_twins(units: Array, rounding: float) -> Array:
    """The columns of length 1 that are nearly, but not quite, another or its negative.

    Sorted by one projection, such columns lie close together. The nearest come first.
    """
    keys = scatter(len(units), 0) @ units
    order = np.argsort(abs(keys))
    units, apart = (units * np.sign(keys))[:, order], np.full(keys.size, math.inf)
    for k in range(1, NEIGHBOURS + 1):
        between = np.linalg.norm(units[:, k:] - units[:, :-k], axis=0)
        between[between <= rounding] = math.inf
        for side in apart[k:], apart[:-k]:
            np.minimum(side, between, out=side)
    nearest = np.argsort(apart)
    return np.asarray(order[nearest[apart[nearest] < TWINS]])


# Given a step from x: the step that the bounds allowed, and the change in one batch's gradient.
Secant = Callable[[Array], tuple[Array, Array]]


def faint_step(covariance: Covariance, kept: Array, x: Array) -> tuple[Array, Array]:
    """A short step of the `kept` variables, the way that varies least; and the redundant ones."""
    root, way = Root(covariance.only(kept), share=covariance.rounding), np.zeros(x.size)
    way[kept] = root.colour(root.whiten(scatter(x.size, 0)[kept]))  # inverse iteration
    return way * (FAINT_STEP * (peak(x) or 1.0) / peak(way)), root.redundant


def least_curvature(covariance: Covariance, secant: Secant, x: Array) -> Array:
    """The curvature that a penalty gives each variable: that of the direction that varies least.

    A penalty may act on only some variables. So that is measured without the redundant ones too,
    and no variable gets more than the size of its own row of the Hessian.
    """

    def along(faintest: Array) -> float:
        step, change = secant(faintest)
        doubt = covariance.rounding * dot(abs(step), np.sqrt(covariance.variances) + abs(change))
        curvature = abs(dot(step, change))
        return curvature / dot(step, step) if doubt < curvature < math.inf else 0.0

    faintest, redundant = faint_step(covariance, np.ones(x.size, bool), x)
    least = along(faintest)
    if least and redundant.any() and not redundant.all():
        least = min(least, along(faint_step(covariance, ~redundant, x)[0]))
    if not least:
        return np.zeros(x.size)
    step, change = secant(FAINT_STEP * (peak(x) or 1.0) * np.sign(scatter(x.size, 0)))
    return np.asarray(np.fmin(least, CANCELLING * abs(change / step)))


def measure_scale(root: Root, noise: Array, secant: Secant, guess: float) -> float:
    """The factor that turns the inverse into the Hessian's, or NaN if the batch is not convex.

    `noise` is a batch's gradient less the mean. A step that changes the gradient as much is long
    enough to cross the kinks of a loss such as the absolute error.
    """
    white = root.whiten(noise)
    way, scales = root.colour(white), [math.nan]

    def relative_change(length: float) -> float:
        step, change = secant(length * way)
        if (curvature := dot(step, change)) > 0:
            scales.append(dot(step, noise) ** 2 / dot(white, white) / curvature)
        return abs(curvature / length / dot(white, white))

    if white.any():
        search(relative_change, guess / 2)
    return scales[-1]


def search(change: Callable[[float], float], guess: float) -> float:
    """Roughly the length at which a growing `change` reaches 1. NaN is too much."""
    length, short, long = guess, 0.0, math.inf
    for trial in range(1, TRIALS + 1):
        reached = change(length)
        short, long = (length, long) if reached <= 1 else (short, length)
        if 0.25 <= reached <= 1:
            return length / reached
        if long <= 4 * short:
            break
        if short and long < math.inf:
            length = short * math.sqrt(long / short)
        else:  # no bracket yet: stride out faster each time
            length *= 4.0 ** (trial if short else -trial)
    else:
        short = short if long < math.inf else guess
    return short or guess
