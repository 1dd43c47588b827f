"""Models as `curve_fit` takes them, each with noisy rows of data."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from . import decays
from .problem import Array

PIXELS = np.mgrid[:7, :7].reshape(2, -1).astype(float)
B_VALUES = np.array([0, 10, 20, 30, 40, 50, 75, 100, 150, 200, 300, 400, 500, 600, 800, 1000.0])


class Curves(NamedTuple):
    """A `model` takes its array library as `xp`."""

    model: Callable[..., Any]
    x: Array
    y: Array
    start: Array
    bounds: tuple[Any, Any] = -np.inf, np.inf


def decay(t: Any, a: Any, b: Any, c: Any, *, xp: Any = np) -> Any:
    return a * xp.exp(-b * t) + c


def spot(pixels: Any, a: Any, u: Any, v: Any, width: Any, floor: Any, *, xp: Any = np) -> Any:
    x, y = pixels
    return a * xp.exp(-((x - u) ** 2 + (y - v) ** 2) / (2 * width**2)) + floor


def biexponential(b: Any, s0: Any, share: Any, fast: Any, slow: Any, *, xp: Any = np) -> Any:
    """Intravoxel incoherent motion, in diffusion MRI."""
    return s0 * (share * xp.exp(-b * fast) + (1 - share) * xp.exp(-b * slow))


def decaying(count: int) -> Curves:
    return Curves(decay, decays.TIMES, decays.curves(count), decays.START)


def spots(count: int) -> Curves:
    """Photon counts, as in localisation microscopy."""
    rng = np.random.default_rng(0)
    truth = rng.uniform([200, 2.5, 2.5, 0.9, 5], [600, 3.5, 3.5, 1.4, 20], (count, 5))
    counts = rng.poisson(spot(PIXELS, *truth.T[..., None])).astype(float)
    return Curves(spot, PIXELS, counts, np.array([300, 3, 3, 1, 10.0]))


def voxels(count: int) -> Curves:
    """Magnitudes with Rician noise. Every fifth is outside the tissue, and is noise alone."""
    rng = np.random.default_rng(0)
    truth = rng.uniform([0.8, 0.05, 0.01, 5e-4], [1.2, 0.35, 0.08, 2e-3], (count, 4))
    truth[::5, 0] = 0
    real, imaginary = rng.normal(0, 0.02, (2, count, B_VALUES.size))
    signal = np.hypot(biexponential(B_VALUES, *truth.T[..., None]) + real, imaginary)
    bounds = np.array([0, 0, 0.005, 0]), np.array([2, 1, 0.2, 0.004])
    return Curves(biexponential, B_VALUES, signal, np.array([1, 0.1, 0.02, 1e-3]), bounds)


MANY = {"a decay": decaying, "a spot": spots, "a bounded biexponential": voxels}
