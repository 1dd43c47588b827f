"""Newton's equations, by Cholesky's factor or by preconditioned conjugate gradients.

Conjugate gradients go first, unless the Hessian is cheap. Once they have cost as much as it would,
it is formed. So a run takes at most about twice as long as the better of the two.
"""

import math
import sys
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg.blas import daxpy
from scipy.linalg.lapack import dpotrf, dpotrs

from fastopt._linear.broadcast import add_product
from fastopt._types import Array

CHEAP = 8  # products with a vector, that a Hessian may cost and be formed at once
LARGEST = 3_000  # variables, for a Hessian
PRODUCTS = 500  # the most in one solve
JITTER = 1e-11  # of the diagonal: above the rounding of a sum of squares
HIDDEN = 1e8  # the most by which a preconditioner is taken to overstate any curvature
DEEPER = 4  # times the products of a last solve may go to seeking what is hidden even so
SCALED = 0.1  # with more columns than rows, so many for each row get a scale of their own
FORCING = 0.1  # the most of the squared residual that a solve leaves
TINY = sys.float_info.min

Preconditioner = Callable[[Array], Array]


class Hessian(Protocol):
    def product(self, v: Array) -> Array: ...
    def moments(self) -> Array: ...
    def matrix(self, kept: Array | None = None) -> Array: ...


class Restricted(NamedTuple):
    """A Hessian over the `kept` features, which is a mask."""

    whole: Hessian
    kept: Array

    def product(self, v: Array) -> Array:
        spread = np.zeros((len(self.kept), v.shape[1]))
        spread[self.kept] = v
        return self.whole.product(spread)[self.kept]

    def moments(self) -> Array:
        return self.whole.moments()[:, self.kept]

    def matrix(self, kept: Array | None = None) -> Array:
        return self.whole.matrix(self.kept)


class Goal(NamedTuple):
    """A solve is more exact as the fall shrinks against `level`, until it misses `tolerance`."""

    level: float
    tolerance: float


def inner(a: Array, b: Array) -> float:
    return float(np.vdot(a, b))


def summarise(moments: Array) -> tuple[float, Array, Array]:
    """For each class, H is near total·outer(means, means) + diag(variances), which is a column."""
    totals, sums, squares = moments
    means = sums / (totals[0] or 1)
    return totals[0], means, np.maximum(squares - sums * means, JITTER * squares)[:, None]


class System:
    """H + diag(ridge), where H also gains `damping` times each column's variance.

    Vectors are features × classes. `diagonal` is H's, and `direct` says that it has been formed.
    `idle` is the curvature to give a variable that has none at all.
    """

    def __init__(
        self,
        hessian: Hessian,
        ridge: Array,
        damping: float,
        price: float,
        direct: bool,
        idle: Callable[[], Array],
        intercept: bool,
        rows: float,
    ) -> None:
        self.hessian, self.given, self.damping = hessian, ridge, damping
        self.price, self.idle, self.intercept = price, idle, intercept
        self.rows, self.products, self.trusted = rows, 0, True
        self.direct = direct
        if self.direct:
            self._form()
        else:
            self._summarise()

    def _form(self) -> None:
        self.direct, self.matrix = True, self.hessian.matrix()
        width = len(self.given)
        blocks = self.matrix.reshape(width, -1, width, len(self.matrix) // width)
        self.diagonal = variances = self.matrix.diagonal().reshape(width, -1).copy()
        if self.intercept:
            sums = blocks[:, :, -1].diagonal(axis1=1, axis2=2)
            variances = np.fmax(self.diagonal - sums * sums / sums[-1], 0)
        self._add_ridge(variances)
        self.matrix.flat[:: len(self.matrix) + 1] += self.ridge.ravel()

    def _summarise(self) -> None:
        moments = self.hessian.moments()
        self.diagonal, (self.total, self.means, variances) = moments[2:].T, summarise(moments)
        self._add_ridge(variances)
        features = variances[: len(variances) - self.intercept, 0]
        if self.rows < len(features) and self.given.any():
            # Most directions then have the ridge's curvature alone, which scaling would spread out.
            k = len(features) - 1 - int(SCALED * self.rows)
            np.maximum(features, np.partition(features, k)[k], out=features)
        self.spreads = variances + self.ridge

    def _add_ridge(self, variances: Array) -> None:
        self.ridge = self.given + self.damping * variances + JITTER / HIDDEN * self.diagonal
        if not self.ridge.min(initial=1) > TINY:
            self.ridge = np.where(self.ridge > TINY, self.ridge, self.idle())

    def _most_hidden(self, classes: int) -> float:
        """The most that the preconditioner overstates a curvature, of which the ridge is a floor.

        An intercept's is known. Softmax has none at all where the classes move together.
        """
        excess = self.diagonal * (JITTER if self.direct else 1)
        if classes == 1 and not self.direct:
            excess = self.spreads - self.ridge
        ratios = (excess / self.ridge)[: len(excess) - self.intercept]
        return 1 + float(ratios.max(initial=0))

    def product(self, v: Array) -> Array:
        if self.direct and self.trusted:
            return (self.matrix @ v.ravel()).reshape(v.shape)
        self.products += 1
        return add_product(self.hessian.product(v), self.ridge, v)

    def solve(self, slope: Array, free: Array | None, goal: Goal) -> tuple[Array, float]:
        """Newton's step over the `free` variables, and a bound on the fall that it misses."""
        residual = -slope if free is None else np.where(free, -slope, 0)
        precondition, jitter = (
            self._factor(free) if self.direct else (self._preconditioner(free), None)
        )
        way = precondition(residual)
        square, most = inner(residual, way), self._most_hidden(slope.shape[1])
        hidden, deepest = min(most, HIDDEN), goal.tolerance / min(most, HIDDEN**2)
        share = min(FORCING, math.sqrt(max(square, 0) / (goal.level or 1)))
        enough = max(share * square, goal.tolerance / hidden)
        if jitter is not None:
            left = inner(jitter * way, precondition(jitter * way))
            if left <= enough:
                return way, hidden * left / 2
            self.trusted = False  # the matrix has lost digits that products with X still have
        step, fall, limit = np.zeros_like(way), 0.0, PRODUCTS
        for count in range(1, PRODUCTS + 1):
            if self.products > self.price and not self.direct and step.size <= LARGEST:
                self._form()
                return self.solve(slope, free, goal)
            bent = self.product(way) if square > 0 else way
            if not (curvature := inner(way, bent)) > 0:
                break
            daxpy(way.ravel(), step.ravel(), a=square / curvature)
            daxpy(bent.ravel(), residual.ravel(), a=-square / curvature)
            turned = precondition(residual)
            square, before, fall = inner(residual, turned), square, fall + square**2 / curvature / 2
            if square <= enough and fall <= 2 * goal.tolerance and limit == PRODUCTS:
                # This may be the last step. Two nearly equal columns show only in a tiny residual.
                enough, limit = deepest, min(DEEPER * (count + DEEPER), PRODUCTS - 1)
            if square <= enough or count >= limit:
                break
            way = daxpy(way.ravel(), turned.ravel(), a=square / before).reshape(way.shape)
        return step, hidden * abs(square) / 2

    def _factor(self, free: Array | None) -> tuple[Preconditioner, Array]:
        """The inverse of the matrix, with a jitter on its diagonal; and that jitter."""
        places = slice(None) if free is None else np.flatnonzero(free)
        for share in (JITTER * 100.0**k for k in range(7)):
            part = self.matrix.copy() if free is None else self.matrix[places][:, places]
            part.flat[:: len(part) + 1] *= 1 + share
            factor, failed = dpotrf(part.T, lower=True, clean=False, overwrite_a=True)
            if not failed:
                break

        def precondition(r: Array) -> Array:
            z = np.zeros(r.size)
            if factor.size:
                z[places] = dpotrs(factor, r.ravel()[places], lower=True)[0]
            return z.reshape(r.shape)

        return precondition, share * self.diagonal

    def _preconditioner(self, free: Array | None) -> Preconditioner:
        """The inverse of the summary, by Sherman and Morrison's formula."""
        inverse = 1 / self.spreads if free is None else free / self.spreads
        pulled = self.means[:, None] * inverse
        gain = self.total / (1 + self.total * (self.means @ pulled))

        def precondition(r: Array) -> Array:
            z = r * inverse
            return add_product(z, pulled, -gain * (self.means @ z)[None])

        return precondition
