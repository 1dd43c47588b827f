"""The rows so far as a quadratic, and its minimum under a penalty."""

from typing import NamedTuple

import numpy as np

from fastopt._linear.penalty import Penalty
from fastopt._linear.system import Goal, System, inner
from fastopt._stream.basis import Basis
from fastopt._types import Array

STEPS = 100  # the most changes of the orthant, under l1
DAMPING = 1e-4  # of those steps, since the Hessian may be singular
EXACT, ROUGH = 1e-20, 1e-7  # of the quadratic's size, that a factor or an iterative solve may miss


def symmetric(lower: Array) -> Array:
    """Matrices from their lower triangles."""
    return np.where(np.tri(lower.shape[-1], dtype=bool), lower, lower.swapaxes(-1, -2))


class HeadHessian(NamedTuple):
    """One class's, over the standardised head: `curvature` in the basis, `diagonal` across it."""

    basis: Basis
    curvature: Array
    diagonal: Array

    def product(self, v: Array) -> Array:
        basis, along = self.basis, self.basis.project(v.T)
        across = self.diagonal * (v.T - basis.lift(along))
        product: Array = basis.lift(along @ self.curvature - basis.project(across)) + across
        return product.T

    def moments(self) -> Array:
        """Its diagonal, roughly. The columns are centred."""
        squares = self.diagonal + np.trace(self.curvature) / len(self.diagonal)
        return np.array([0 * squares, 0 * squares, squares])

    def matrix(self, kept: Array | None = None) -> Array:
        """Only a basis that spans its head is asked for it."""
        return self.curvature.copy()


class Quadratic(NamedTuple):
    """About the weights `w` and the centred intercepts `bias`, where the gradient is `g` and 0.

    Each class's Hessian is its `curvature` over the coordinates, plus its column of `diagonal`.
    """

    basis: Basis
    curvature: Array
    diagonal: Array
    w: Array
    bias: Array
    g: Array

    def minimum(self, ridge: Array, l1: float) -> "Quadratic":
        """The same quadratic, about its minimum under the penalty."""
        # Outside the head, each weight is alone.
        pull = self.diagonal * self.w - self.g
        w = (pull - pull.clip(-l1, l1)) / (self.diagonal + ridge[:, None])
        g, bias = self.diagonal * w - pull, self.bias.copy()

        basis, head, k, scale = self.basis, self.basis.head, self.basis.rank, self.basis.scale
        penalty = Penalty((ridge[head] / scale**2)[:, None], (l1 / scale)[:, None], None)
        for c, curvature in enumerate(symmetric(self.curvature)):
            # Any intercept is unpenalised, and so follows the other coordinates.
            follows = curvature[k:, :k] / curvature.diagonal()[k:, None]
            reduced = curvature[:k, :k] - curvature[:k, k:] @ follows
            hessian = HeadHessian(basis, reduced, self.diagonal[head, c] / scale**2)
            x, slope = _descend(hessian, penalty, self.w[head, c] * scale, self.g[head, c] / scale)
            w[head, c], g[head, c] = x / scale, slope * scale
            bias[c] -= (follows @ basis.coordinates(w[head, c] - self.w[head, c])).sum()
        return self._replace(w=w, bias=bias, g=g)


def _descend(hessian: HeadHessian, penalty: Penalty, x: Array, g: Array) -> tuple[Array, Array]:
    """Newton's steps from `x`, where the gradient is `g`; and the same two at the minimum."""
    x, g, direct = x[:, None], g[:, None], hessian.basis.directions is None
    damping, idle = 0 if penalty.is_smooth else DAMPING, np.ones_like(x)
    system = System(hessian, penalty.ridge, damping, np.inf, direct, lambda: idle, False, np.inf)
    size = inner(x, hessian.product(x)) + inner(g, g / (system.diagonal + system.ridge))
    goal = Goal(np.inf, (EXACT if direct else ROUGH) * size)
    for _ in range(STEPS):
        slope, face = penalty.slope(x, g)
        way = system.solve(slope, face.free if face else None, goal)[0]
        target = face.descend(system, x, slope, way, goal) if face else x + way
        x, g = target, g + hessian.product(target - x)
        if not face or -inner(slope, way) <= goal.tolerance:
            break
    return x[:, 0], g[:, 0]
