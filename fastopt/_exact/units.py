"""Each coordinate's own unit, from its value and its curvature.

Its *size* is what a small change is relative to: |x|, raised where x is merely near zero. Its
*scale* is the unit of its steps: one over the root of its curvature, up to a common factor.
"""

import math

import numpy as np

from fastopt._exact.terrain import Terrain
from fastopt._types import Array
from fastopt._vectors import peak

PEER = 0.1  # in f's eyes, a coordinate is at least this share of the weightiest one
CAP = 3.0  # a flat coordinate's scale is at most this many times its size


def measure(terrain: Terrain, size: Array, top: float) -> tuple[Array, Array, Array]:
    """The sizes, scales and roots of the curvatures, from earlier sizes and x's extent.

    A pass takes n gradients, and one is usually enough.
    """
    x, g, box = terrain.x, terrain.g, terrain.box
    root = np.empty(x.size)
    for _ in range(3):
        probed = np.clip(size, abs(x), top)
        steps = math.sqrt(terrain.accuracy) * probed
        if box:
            steps[box.upper - x < x - box.lower] *= -1
        for i, h in enumerate(steps):
            y = x.copy()
            y[i] += h
            change = abs(terrain.gradient(terrain.inside(y))[i] - g[i])
            # A change that is lost in rounding bounds the curvature; it does not make it zero.
            root[i] = np.sqrt((change + terrain.accuracy * abs(g[i])) / abs(h))
        size, scale = _from_curvature(x, root.copy(), top)
        if (size <= 1e3 * probed).all():  # otherwise some probe was too short to trust
            break
    return _coarse(size / top) * top, _coarse(scale / top) * top, root


def _coarse(values: Array) -> Array:
    """Differences magnify the gradient's rounding, which must not steer the run: keep 6 bits."""
    fraction, exponent = np.frexp(values)
    coarse: Array = np.ldexp(np.round(64 * fraction) / 64, exponent)
    return coarse


def sketch(terrain: Terrain, top: float) -> Array:
    """Rough scales from nine gradients, for any n: rescale until the Hessian's rows are alike."""
    rng = np.random.default_rng(0)
    scale = np.full_like(terrain.x, top)
    for _ in range(3):
        rows = np.zeros_like(scale)
        for _ in range(3):
            step = rng.standard_normal(scale.size, scale.dtype)
            step *= scale
            step *= math.sqrt(terrain.accuracy)
            rows += np.abs(terrain.change(terrain.x, terrain.g, step), out=step)
        del step
        rows /= scale
        del scale
        scale = _from_curvature(terrain.x, np.sqrt(rows, out=rows), top)[1]
    return scale


def _from_curvature(x: Array, root: Array, top: float) -> tuple[Array, Array]:
    """The sizes and scales, given the roots of the curvatures, which are overwritten."""
    root[~np.isfinite(root)] = 0
    if not root.any():
        return np.full_like(root, top), np.full_like(root, top)
    weight = max(peak(root * x), root.min(where=root > 0, initial=np.inf) * top)
    length = np.divide(PEER * weight, root, out=root)  # infinite where f is flat
    size = np.minimum(length, top)
    np.maximum(size, abs(x), out=size)
    return size, np.minimum(length, CAP * size, out=length)
