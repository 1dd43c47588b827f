"""Values of f on the floor of a valley, which runs along a flat direction.

No such direction is exact, and a valley may curve. So a stride climbs its walls, and quasi-Newton
steps in the stiffer directions come back down.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import LbfgsInvHessProduct

from fastopt._exact.doubts.site import Site
from fastopt._input.box import project
from fastopt._probes.protocol import Probing, value
from fastopt._types import Array
from fastopt._vectors import dot

EPS = float(np.finfo(float).eps)
CANCELLING = -1 / 3  # the power of the precision, in widths, beyond which the terms of f cancel
LEFT = 1e-2  # the share of a change in f that further corrections may still promise
LEAST_BEND = 1e-2  # along a stiff direction, where the Hessian has promised 1
PAIRS = 10


class Sample(NamedTuple):
    stride: float
    offset: Array  # from x
    change: float  # in f
    band: float  # a change up to this one says nothing


def has_cancellation(site: Site) -> bool:
    """Whether x is so far out that f is a small difference of large terms."""
    return site.widths(site.x) > math.pow(site.precision, CANCELLING)


def rounding_at(site: Site, offset: Array) -> float:
    """The error of f at x + offset, where its terms may be large and cancel.

    That of a residual grows with the distance, and that of a quadratic form with its square.
    But if f were such a form, a distant x would have left it no digits at all.
    """
    near, far = site.widths(site.x), site.widths(site.x + offset)
    residuals = math.sqrt(abs(site.f) / site.height)
    terms = far * residuals if has_cancellation(site) else far + site.widths(offset) ** 2
    arithmetic = site.precision if site.single else EPS
    error = 4 * arithmetic * terms + (site.precision * far) ** 2
    return (error + 4 * site.roughness * far / max(near, 1)) * site.height


class Line:
    """A straight line through x, bent only by the bounds: a valley with no walls."""

    has_walls = False

    def __init__(self, site: Site) -> None:
        self.site = site

    def sample(self, stride: float, offset: Array) -> Probing[Sample | None]:
        """None if the floor cannot be found there."""
        site = self.site
        point = project(site.box, site.x + offset)
        f = yield from value(point)
        return Sample(stride, point - site.x, f - site.f, self.band()) if f < math.inf else None

    def band(self) -> float:
        site = self.site
        share = min(max(abs(site.f) / site.level, 1e-12), 1)  # f may be far below the level
        strict = site.noise + share * (site.negligible - site.noise)
        return strict + 10 * min(site.fall, site.negligible)


class Valley(Line):
    """Its walls rise along the `stiff` rows, or in a large problem every way but the `flat` one.

    The corrections work in coordinates in which the Hessian is about the identity.
    """

    has_walls = True

    def __init__(self, site: Site, stiff: Array | None, flat: Array) -> None:
        super().__init__(site)
        self.stiff, self.most = stiff, 100 if stiff is None else 5
        self.pairs: list[tuple[Array, Array]] = []
        if stiff is None:
            root = np.sqrt(np.fmin(site.diagonal, 3 / site.stiffness))
            self.root, self.along = root * (site.free & ~site.dead & ~site.faint), flat / root
            self.along /= math.sqrt(dot(self.along, self.along))

    def sample(self, stride: float, offset: Array) -> Probing[Sample | None]:
        site = self.site
        point = site.x + offset
        band = self.band() + rounding_at(site, offset)
        f, slopes = yield from self._evaluate(point, site.f - band, site.f + band)
        grain = (site.precision * site.widths(point)) ** 2 * site.height  # from rounding the point
        gain, length = math.inf if self.stiff is None else 0.0, 1.0
        for _ in range(self.most + 1):
            if not f < math.inf:
                break
            if slopes is None:
                return Sample(stride, point - site.x, f - site.f, band)
            step = -length * self._solve(slopes)
            if max(-dot(step, slopes) / length / 2, gain) <= LEFT * abs(f - site.f) + grain:
                return Sample(stride, point - site.x, f - site.f, band)
            trial = project(site.box, point + self._move(step))
            lower, turned = yield from self._evaluate(trial, site.f - band, site.f + band)
            if turned is not None and dot(step, turned - slopes) > 0:
                self.pairs = [*self.pairs[1 - PAIRS :], (step, turned - slopes)]
            if lower < f:
                gain = f - lower if self.stiff is None else 0.0
                point, f, slopes, length = trial, lower, turned, 1.0
            else:
                gain, length = 0.0, length / 4
        self.pairs = []  # they are of a distant part of the valley
        return Sample(stride, point - site.x, f - site.f, band) if f < site.f - band else None

    def _evaluate(
        self, point: Array, low: float, high: float
    ) -> Probing[tuple[float, Array | None]]:
        """f, and unless it lies between `low` and `high`, the slopes up the walls."""
        site, stiff = self.site, self.stiff
        f, g = ((yield from value(point)), None) if site.differenced else (yield point)
        if low <= f <= high or f == math.inf:
            return f, None
        if stiff is None:
            g = (yield point)[1] if g is None else g
            return f, self._across(self.root * g)
        if g is not None:
            return f, np.einsum("ij,j->i", stiff, g)
        # Differences along the axes would lose the slope along a soft direction.
        noise = site.noise + rounding_at(site, point - site.x)
        length = math.cbrt(noise / site.height) * math.sqrt(site.height)
        ahead, behind = np.empty((2, len(stiff)))
        for k, row in enumerate(length * stiff):
            ahead[k], behind[k] = (yield from value(point + row)), (yield from value(point - row))
        bends = (ahead + behind - 2 * f) / length**2
        mismeasured = has_cancellation(site) and (bends < LEAST_BEND).any()
        found = np.isfinite(bends).all() and not mismeasured
        return f if found else math.inf, (ahead - behind) / (2 * length)

    def _solve(self, slopes: Array) -> Array:
        if not self.pairs:
            return slopes
        solved: Array = LbfgsInvHessProduct(*np.swapaxes(self.pairs, 0, 1)).matvec(slopes)
        return solved

    def _across(self, vector: Array) -> Array:
        across: Array = vector - dot(vector, self.along) * self.along
        return across

    def _move(self, step: Array) -> Array:
        move: Array = (
            self.root * step if self.stiff is None else np.einsum("i,ij->j", step, self.stiff)
        )
        return move
