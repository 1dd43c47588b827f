"""A diagonal preconditioner for the method alone, from each variable's value and curvature.

A variable's *size* is what a small change is relative to: |x|, raised where x is merely near 0.
Its *scale* is the unit of its steps: one over the root of its curvature, up to a common factor.
"""

import math

import numpy as np

from fastopt._exact.steps import Exact
from fastopt._input.box import Box, inward
from fastopt._run.budget import Budget
from fastopt._types import Array
from fastopt._vectors import peak

PEER = 0.1  # in f's eyes, a variable is at least this share of the weightiest one
CAP = 3.0  # a flat variable's scale is at most this many times its size
TRUSTED = 1e3  # a probe was too short if its variable turns out so many times larger
PASSES = 3


def measure(
    descent: Exact, budget: Budget, box: Box | None, size: Array, top: float
) -> tuple[Array, Array]:
    """The sizes and scales, from earlier sizes and x's extent. A pass takes n gradients."""
    x, objective = descent.x, descent.objective
    root = np.empty(x.size)
    for _ in range(PASSES):
        probed = np.clip(size, abs(x), top)
        steps = inward(box, x, math.sqrt(objective.accuracy) * probed)
        with objective.accurately(probed):
            g = budget.probe(x)[1] if objective.differenced else descent.g
            for i, h in enumerate(steps):
                y = x.copy()
                y[i] += h
                change = abs(budget.probe(descent.regulariser.project(y))[1][i] - g[i])
                # A change that is lost in rounding bounds the curvature; it does not make it 0.
                root[i] = np.sqrt((change + objective.accuracy * abs(g[i])) / abs(h))
        size, scale = _from_curvature(x, np.nan_to_num(root, posinf=0), top)
        if (size <= TRUSTED * probed).all():
            break
    return _coarse(size / top) * top, _coarse(scale / top) * top


def _from_curvature(x: Array, root: Array, top: float) -> tuple[Array, Array]:
    if not root.any():
        return np.full_like(root, top), np.full_like(root, top)
    weight = max(peak(root * x), root.min(where=root > 0, initial=np.inf) * top)
    length = PEER * weight / root  # infinite where f is flat
    size = np.maximum(np.minimum(length, top), abs(x))
    return size, np.minimum(length, CAP * size)


def _coarse(values: Array) -> Array:
    """Differences magnify the gradient's rounding, which must not steer the run: keep 6 bits."""
    fraction, exponent = np.frexp(values)
    coarse: Array = np.ldexp(np.round(64 * fraction) / 64, exponent)
    return coarse
