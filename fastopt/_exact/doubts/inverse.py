"""The inverse Hessian, where the certificate's measurement is not good enough for it.

Central differences are taken in the coordinates that make the last measurement the identity, where
their error does not grow with the condition number. That is repeated until two of them agree.
"""

import math

import numpy as np
from scipy.linalg import LinAlgError, cholesky, solve_triangular

from fastopt._exact.doubts.floor import rounding_at
from fastopt._exact.doubts.site import Finding, Site
from fastopt._exact.verdict import Verdict
from fastopt._input.box import farthest
from fastopt._probes.protocol import Probing
from fastopt._types import Array
from fastopt._vectors import dot, peak, scatter

AGREEMENT = 2e-3  # of two measurements of a curvature: 1e-3 in a standard error
STRIDES = 1, 0.5, 0.2, 0.1  # each round has its own, so that no artefact repeats
SAME_FACTOR = 0.05  # how far the curvatures that `fun` and `jac` give may differ


def inverse_hessian(site: Site) -> Probing[Finding]:
    """The variables that are held get rows and columns of zeros."""
    none, free = Finding(Verdict.CONVERGED), np.flatnonzero(site.free)
    if site.stiff is None:
        basis = np.zeros((free.size, site.x.size))
        basis[np.arange(free.size), free] = np.sqrt(site.diagonal[free])
    else:
        basis = np.vstack([site.stiff, site.flat])
    if len(basis) < free.size:
        return none
    allowed, discord = max(AGREEMENT, 4 * math.sqrt(site.accuracy)), math.inf
    for stride in STRIDES:
        mix, hessian = scatter(len(basis), 0), np.empty_like(basis)
        for k, way in enumerate([mix @ basis, *basis], -1):
            product, factor = yield from _multiply(site, way, stride * (0.7 if k < 0 else 1))
            if abs(factor - 1) > SAME_FACTOR and not site.differenced:
                return none._replace(jac_factor=factor if 0 < factor < math.inf else 1)
            if k >= 0:
                hessian[k] = product
            elif not free.size or peak(basis @ product - mix) <= allowed / 4:
                return none._replace(inverse=basis.T @ basis)  # one product has confirmed it
        hessian = hessian @ basis.T
        hessian = (hessian + hessian.T) / 2
        before, discord = discord, peak(hessian - np.eye(len(basis)))
        try:
            basis = solve_triangular(cholesky(hessian, lower=True), basis, lower=True)
        except (LinAlgError, ValueError):
            return none
        if discord <= allowed:
            return none._replace(inverse=basis.T @ basis)
        if not discord < before:
            break
    return none


def _multiply(site: Site, way: Array, stride: float) -> Probing[tuple[Array, float]]:
    """The Hessian times a direction of about unit curvature; and that curvature over f's own."""
    if not way.any():
        return way, 1.0
    length = stride * math.sqrt(math.sqrt(site.accuracy) * site.height)
    length = min(length, 0.5 / peak(way / site.extent))
    length = max(length, 1e3 * site.precision / peak(way / np.maximum(abs(site.x), 1e-300)))
    fits = [min(farthest(site.box, site.x, side * way) / 2, length) for side in (1, -1)]
    ahead, behind = fits if min(fits) else [length * bool(fit) for fit in fits]
    high, forward = yield site.x + ahead * way
    low, backward = yield site.x - behind * way
    product = np.divide(forward - backward, ahead + behind) + 0 * (high + low)
    given = (dot(forward - site.slope, way) * ahead - dot(backward - site.slope, way) * behind) / 2
    measured = high + low - 2 * site.f - dot(site.slope, way) * (ahead - behind)
    differs = abs(given - measured) > 10 * (site.noise + rounding_at(site, ahead * way))
    return product, float(np.divide(given, measured)) if differs else 1.0
