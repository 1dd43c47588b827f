"""A fit's minimum and its statistical noise, found with NumPy and SciPy alone.

The noise gap is tr(H⁻¹Σ)/2N, for the Hessian H and the covariance Σ of the N rows' gradients. To
second order, it is how far above the least loss an exact fit to a random half of the rows lies.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import optimize, sparse
from scipy.sparse.linalg import LinearOperator, cg

from ..datasets import Array

BATCHES = 2000  # that estimate Σ: the noise gap is then good to 3% or better
HALVES = 4  # that estimate the noise gap of a large fit, where each has hundreds of terms


@dataclass(frozen=True, eq=False)
class Fit:
    """``fun(w, *batch)`` returns the mean loss over a batch of `data`'s rows, and its gradient.

    `guess` is where SciPy starts: for simulated rows, the parameters that made them. It is not
    for the optimizer under test, which starts from `x0`.
    """

    fun: Callable[..., tuple[float, Array]]
    x0: Array
    data: tuple[Any, ...]
    guess: Array
    convex: bool

    @property
    def rows(self) -> int:
        """The number of rows."""
        return int(self.data[0].shape[0])

    def loss(self, w: Array) -> float:
        """The loss over all the rows."""
        return self.fun(w, *self.data)[0]

    def gradient(self, w: Array, rows: Array | None = None) -> Array:
        """The gradient over the rows with these indices, or over all."""
        return self.fun(w, *(self.data if rows is None else (a[rows] for a in self.data)))[1]

    def hessian(self, w: Array) -> Array:
        """The Hessian over all the rows, by central differences of the gradient."""
        sizes = 1e-5 * (np.abs(w) + 1e-3)
        changes = np.array([self.gradient(w + h) - self.gradient(w - h) for h in np.diag(sizes)])
        hessian = changes / (2 * sizes[:, None])
        return (hessian + hessian.T) / 2

    @cached_property
    def optimum(self) -> Array:
        """The minimum that SciPy reaches from `guess`."""
        return self.polish(self.guess)

    @cached_property
    def least(self) -> float:
        """The loss at `optimum`."""
        return self.loss(self.optimum)

    @cached_property
    def noise_gap(self) -> float:
        """tr(H⁻¹Σ)/2N at `optimum`, with Σ from a random partition of the rows."""
        batches = np.array_split(np.random.default_rng(0).permutation(self.rows), BATCHES)
        gradients = np.array([self.gradient(self.optimum, rows) for rows in batches])
        whitened = gradients @ _inverse_root(self.hessian(self.optimum))
        return float(whitened.var(axis=0, ddof=1).sum() / (2 * BATCHES))

    def least_from(self, w: Array) -> float:
        """The loss at the minimum that `w` is judged by: the one that SciPy reaches from it."""
        if self.convex:
            return self.least
        end = self.polish(w)
        return self.loss(end) if self._is_minimum(end) else self.least

    def gaps(self, w: Array) -> float:
        """How many noise gaps the loss at `w` is above a minimum; infinite if it is not finite."""
        loss = self.loss(w)
        if not math.isfinite(loss):
            return math.inf
        return max(loss - self.least_from(w), 0.0) / self.noise_gap

    def distance(self, w: Array) -> float:
        """How many standard errors `w` is from a minimum."""
        return math.sqrt(w.size * self.gaps(w))

    def polish(self, w: Array) -> Array:
        """Run L-BFGS-B from `w` in scaled variables, restarting it until it gains nothing."""
        unit = 1e-4 * abs(self.loss(self.guess))  # keeps the first step short
        basis = math.sqrt(unit) * self._scaling

        def scaled(z: Array, start: Array) -> tuple[float, Array]:
            loss, gradient = self.fun(start + basis @ z, *self.data)
            return loss / unit, basis.T @ gradient / unit

        options = {"maxcor": 30, "ftol": 1e-14, "gtol": 0, "maxfun": 3000}
        for _ in range(10):
            result = optimize.minimize(
                scaled, np.zeros(w.size), (w,), "L-BFGS-B", jac=True, options=options
            )
            end = w + basis @ result.x
            gain = self.loss(w) - self.loss(end)
            if gain > 0:
                w = end
            if not gain > 1e-7 * unit:
                break
        return w

    @cached_property
    def _scaling(self) -> Any:
        """A matrix S for which SᵀHS is near the identity."""
        return _inverse_root(self.hessian(self.guess))

    def _is_minimum(self, w: Array) -> bool:
        """False where L-BFGS-B has stalled on a plateau or a saddle."""
        hessian = self._scaling.T @ self.hessian(w) @ self._scaling
        return bool(np.isfinite(hessian).all() and np.linalg.eigvalsh(hessian)[0] > 1e-6)


@dataclass(frozen=True, eq=False)
class LargeFit(Fit):
    """A fit whose Hessian is too large to difference. `curvature` is roughly its diagonal."""

    curvature: Array

    @cached_property
    def noise_gap(self) -> float:
        """The mean of gᵀH⁻¹g/2 over the gradients g of random halves, by conjugate gradients."""
        w, scaling, rng = self.optimum, self._scaling, np.random.default_rng(0)

        def product(z: Array) -> Array:
            v = scaling @ z
            h = 1e-4 / np.abs(v).max()
            return scaling @ (self.gradient(w + h * v) - self.gradient(w - h * v)) / (2 * h)

        hessian = LinearOperator((w.size, w.size), product, dtype=float)
        halves = [rng.permutation(self.rows)[::2] for _ in range(HALVES)]
        gradients = [scaling @ self.gradient(w, rows) for rows in halves]
        return float(np.mean([g @ cg(hessian, g, rtol=3e-3)[0] for g in gradients]) / 2)

    @cached_property
    def _scaling(self) -> Any:
        return sparse.diags(self.curvature**-0.5, format="csr")

    def _is_minimum(self, w: Array) -> bool:
        """A penalty on every variable leaves no plateau."""
        return True


def _inverse_root(hessian: Array) -> Array:
    """A matrix S with SSᵀ = |H|⁻¹, accurate for variables of very different units."""
    scale = np.abs(np.diag(hessian)) ** -0.5
    values, vectors = np.linalg.eigh(hessian * np.outer(scale, scale))
    return scale[:, None] * vectors / np.sqrt(np.abs(values))
