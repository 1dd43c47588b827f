"""Robust losses. Each residual r becomes ±√ρ(r²), so the solver sees only a sum of squares."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastopt._input import checks
from fastopt._types import Array

Terms = tuple[Array, Array, Array]  # ρ(z) and its first two derivatives
EPS = np.finfo(float).eps


def huber(z: Array) -> Terms:
    root = np.sqrt(np.maximum(z, 1))
    return np.where(z <= 1, z, 2 * root - 1), 1 / root, (z > 1) * (-0.5 / root**3)


def soft_l1(z: Array) -> Terms:
    root = np.sqrt(1 + z)
    return 2 * z / (1 + root), 1 / root, -0.5 / root**3


def cauchy(z: Array) -> Terms:
    slope = 1 / (1 + z)
    return np.log1p(z), slope, -(slope**2)


def arctan(z: Array) -> Terms:
    slope = 1 / (1 + z**2)
    return np.arctan(z), slope, -2 * z * slope**2


LOSSES = {rho.__name__: rho for rho in (huber, soft_l1, cauchy, arctan)}


class Loss:
    """SciPy's: the cost of r is scale²·ρ(r²/scale²). `weights` are those that r already has."""

    def __init__(self, rho: Callable[[Array], Any], scale: float) -> None:
        self.rho, self.scale = rho, scale

    def terms(self, r: Array) -> tuple[Array, ...]:
        """z and its `Terms`. A user's ρ gets a vector, as in SciPy."""
        z = (r / self.scale) ** 2
        terms = self.rho(z.ravel())
        if len(terms) != 3 or any(np.shape(term) != (z.size,) for term in terms):
            raise ValueError(f"loss returned shape {np.shape(terms)}, not {(3, z.size)}")
        return z, *(np.asarray(term, float).reshape(z.shape) for term in terms)

    def transform(self, r: Array, weights: Array | None) -> tuple[Array, Array]:
        """The residuals whose squares are the costs, and their own weights."""
        z, rho, slope, _ = self.terms(r)
        # Near 0, where ρ may round to 0, ρ(z)/z is ρ′(z).
        gain = np.sqrt(np.where(z > EPS**0.5, rho / z, slope))
        return r * gain, slope / gain * (1 if weights is None else weights)

    def curvature_weights(self, r: Array, weights: Array | None) -> Array:
        """Those that make JᵀJ the Gauss–Newton Hessian of the cost (Triggs and others, 2000)."""
        z, _, slope, bend = self.terms(r)
        found: Array = np.sqrt(np.maximum(slope + 2 * bend * z, EPS))
        return found if weights is None else found * weights


def read_loss(loss: Any, f_scale: Any) -> Loss | None:
    """None stands for plain squares."""
    if not callable(loss):
        loss = LOSSES.get(checks.one_of("linear", *LOSSES)("loss", loss))
    return loss and Loss(loss, checks.positive("f_scale", f_scale))
