"""Stationarity at a kink: is 0 in the convex hull of nearby gradients? (Lewis and Overton, 2013)

They are sampled along the steepest way down that the hull leaves open, as in Wolfe's (1975) method
of conjugate subgradients.
"""

import math

import numpy as np
from scipy.optimize import nnls

from fastopt._exact.doubts import flat, noise
from fastopt._exact.doubts.site import Finding, Site
from fastopt._exact.verdict import Verdict
from fastopt._probes.protocol import Probing
from fastopt._types import Array
from fastopt._vectors import dot, peak

NEAR_ZERO = 1e-6  # as a share of the gradient at x, or of 100 times the level
SMOOTH = 100  # a gradient that grows so much over so short a way has no kink
MOST = 200  # variables
SAMPLES = 4  # for each variable


def settle(site: Site) -> Probing[Finding]:
    """A variable in which no gradient has a slope may lie on a flat floor, or on a plateau."""
    sloped = yield from surround_zero(site)
    if sloped is None:
        return Finding(Verdict.UNFINISHED)
    # Random gradients surround 0 too.
    if not (yield from noise.repeats(site)) or (yield from noise.contradicts_gradient(site)):
        return Finding(Verdict.STALLED)
    finding = yield from flat.explain(
        site._replace(
            dead=site.free & ~sloped, faint=site.faint & False, flat=site.flat[:0], fall=0.0
        )
    )
    return finding._replace(singular=True)


def surround_zero(site: Site) -> Probing[Array | None]:
    """The variables in which any gradient had a slope, or None if a way leads downhill."""
    largest = peak(site.slope * site.extent)
    if not largest or site.x.size > MOST or (site.differenced and site.roughness):
        return None
    rows = site.slope[None] * site.extent / largest
    sloped: Array = site.slope != 0
    reach = site.radius * np.maximum(abs(site.x), site.extent.clip(max=1))
    for _ in range(SAMPLES * site.x.size + 10):
        weights = nearest_weights(rows)
        nearest = np.einsum("i,ij->j", weights, rows)
        if math.sqrt(dot(nearest, nearest)) <= NEAR_ZERO * min(1, 100 * site.level / largest):
            return sloped
        way = -nearest * site.extent
        f, g = yield site.x + way / peak(way / reach)
        row = g * site.extent / largest
        if not (
            f < math.inf and peak(row) < SMOOTH and dot(nearest, row) < dot(nearest, nearest) / 2
        ):
            break
        rows, sloped = np.vstack([rows[weights > 0], row]), sloped | (g != 0)
    return None


def nearest_weights(rows: Array) -> Array:
    """Of the point in their convex hull that is nearest to 0 (Lawson and Hanson, 1974)."""
    target = np.append(np.zeros(rows.shape[1]), 1)
    matrix = np.vstack([rows.T, np.ones(len(rows))])
    weights: Array = nnls(matrix, target, maxiter=30 * target.size)[0]
    weights /= weights.sum()
    return weights
