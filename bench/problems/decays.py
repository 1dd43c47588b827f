"""Fits of a·exp(−b·t) + c to noisy points, written for NumPy and for Numba."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

TIMES = np.linspace(0, 4, 16)
START = np.array([1.0, 1.0, 0.0])


def curves(count: int) -> Array:
    """A row of measurements for each fit."""
    rng = np.random.default_rng(0)
    a, b, c = rng.uniform([1, 0.5, -0.5], [3, 2, 0.5], (count, 3)).T[..., None]
    return a * np.exp(-b * TIMES) + c + 0.05 * rng.standard_normal((count, TIMES.size))


def one(x: Array, y: Array) -> tuple[float, Array]:
    """Half the sum of squares of one fit, and its gradient."""
    decay = np.exp(-x[1] * TIMES)
    r = x[0] * decay + x[2] - y
    return r @ r / 2, np.array([r @ decay, -x[0] * (r * decay) @ TIMES, r.sum()])


def many(x: Array, y: Array) -> tuple[Array, Array]:
    """The same with a row for each fit."""
    a, b, c = x.T[..., None]
    decay = np.exp(-b * TIMES)
    r = a * decay + c - y
    weighted = r * decay
    slopes = [
        np.einsum("ij->i", weighted),
        -x[:, 0] * np.einsum("ij,j->i", weighted, TIMES),
        np.einsum("ij->i", r),
    ]
    return np.einsum("ij,ij->i", r, r) / 2, np.stack(slopes, axis=1)


def residuals(x: Array, y: Array) -> Array:
    return x[0] * np.exp(-x[1] * TIMES) + x[2] - y


def jacobian(x: Array, y: Array) -> Array:
    decay = np.exp(-x[1] * TIMES)
    return np.column_stack([decay, -x[0] * TIMES * decay, np.ones_like(decay)])


def compiled() -> Any:
    """`one`, as a `LowLevelCallable`."""
    import numba
    from scipy import LowLevelCallable

    @numba.cfunc("float64(intp, CPointer(float64), CPointer(float64), CPointer(float64), voidptr)")
    def loss(n, x, grad, y, user_data):
        value = by_a = by_b = by_c = 0.0
        for i, t in enumerate(TIMES):
            decay = math.exp(-x[1] * t)
            r = x[0] * decay + x[2] - y[i]
            value += r * r / 2
            by_a += r * decay
            by_b -= r * decay * t
            by_c += r
        grad[0], grad[1], grad[2] = by_a, by_b * x[0], by_c
        return value

    return LowLevelCallable(loss.ctypes)
