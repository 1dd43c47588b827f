"""Images, fields and wave functions: the variables share a unit, but the starts do not look it.

A bump's entries span tens of decades, and data has entries near 0 by chance. The least values are
not known in closed form, so `minimum` is NaN and a benchmark finds it.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import ndimage

from .problem import Array, Problem

Loss = Callable[[Array], tuple[float, Array]]


def _posed(
    name: str, loss: Loss, x0: Array, lower: float | Array = -np.inf, upper: float = np.inf
) -> Problem:
    """A loss of a grid, as a problem in a flat vector."""

    def value_and_grad(x: Array) -> tuple[float, Array]:
        f, g = loss(x.reshape(x0.shape))
        return float(f), g.ravel()

    bounds = np.stack(np.broadcast_arrays(lower, upper, x0)[:2], axis=-1).reshape(-1, 2)
    limits = bounds if np.isfinite(bounds).any() else None
    return Problem(name, value_and_grad, np.clip(x0.ravel(), *bounds.T), math.nan, limits)


def _radii(side: int, x: float = 0.0, y: float = 0.0) -> Array:
    """The squared distance of each point of a square in ±1 from (x, y)."""
    t = np.linspace(-1, 1, side)
    return (t[:, None] - x) ** 2 + (t - y) ** 2


def _scene(side: int) -> Array:
    """A disc, a dimmer square and a star, on a dark sky."""
    image = 1.0 * (_radii(side, -0.3, -0.2) < 0.1) + 3 * np.exp(-200 * _radii(side, 0.5, -0.5))
    image[side // 2 : side * 4 // 5, side // 2 : side * 5 // 6] += 0.5
    return image


def _noisy(image: Array, deviation: float) -> Array:
    return image + deviation * np.random.default_rng(0).normal(size=image.shape)


def _blur(u: Array) -> Array:
    return ndimage.gaussian_filter(u, 1.5, mode="wrap")


def _steps(u: Array) -> list[Array]:
    return [np.roll(u, -1, axis) - u for axis in range(u.ndim)]


def _pull(steps: list[Array]) -> Array:
    """The adjoint of `_steps`."""
    return sum(np.roll(step, 1, axis) - step for axis, step in enumerate(steps))


def _tension(u: Array) -> tuple[float, Array]:
    """Half the squared differences of neighbours, and its gradient."""
    steps = _steps(u)
    return sum(np.sum(step**2) for step in steps) / 2, _pull(steps)


def _area(u: Array, softness: float) -> tuple[float, Array]:
    """The area of a surface, which is its total variation as `softness` vanishes."""
    steps = _steps(u)
    size = np.sqrt(sum(step**2 for step in steps) + softness**2)
    return np.sum(size), _pull([step / size for step in steps])


def smoothing(points: int) -> Problem:
    t = np.linspace(-1, 1, points)

    def loss(x: Array) -> tuple[float, Array]:
        r, steps = x - np.cos(3 * t), np.diff(x)
        g = r - 10 * np.diff(steps, prepend=0, append=0)
        return np.sum(r**2) / 2 + 5 * np.sum(steps**2), g

    return _posed(f"smoothing {points}, from a bump", loss, np.exp(-50 * t**2))


def deblurring(positive: bool) -> Problem:
    data = _noisy(_blur(_scene(64)), 0.01)

    def loss(u: Array) -> tuple[float, Array]:
        r, (rough, pull) = _blur(u) - data, _tension(u)
        return np.sum(r**2) / 2 + 0.01 * rough, _blur(r) + 0.01 * pull

    if positive:
        return _posed("deblurring ≥ 0, from zeros", loss, np.zeros_like(data), lower=0)
    return _posed("deblurring, from the data", loss, data)


def photon_counts() -> Problem:
    counts = np.random.default_rng(0).poisson(50 * _blur(_scene(48)) + 1).astype(float)

    def loss(u: Array) -> tuple[float, Array]:
        rate, (rough, pull) = _blur(u) + 1, _tension(u)
        surprise = np.sum(rate - counts - counts * np.log(rate / counts.clip(1)))
        return surprise + 1e-3 * rough, _blur(1 - counts / rate) + 1e-3 * pull

    return _posed("photon counts ≥ 0, from the data", loss, counts, lower=0)


def denoising(side: int, lower: float = -np.inf, upper: float = np.inf) -> Problem:
    data = _noisy(_scene(side), 0.1)

    def loss(u: Array) -> tuple[float, Array]:
        variation, pull = _area(u, 0.02)
        return np.sum((u - data) ** 2) / 2 + 0.1 * variation, u - data + 0.1 * pull

    box = f" in [{lower:g}, {upper:g}]" * math.isfinite(lower)
    return _posed(f"total variation{box}, from the data", loss, data, lower, upper)


def screened_field() -> Problem:
    source = np.exp(-300 * _radii(316, 0.2, 0.1)) - np.exp(-100 * _radii(316, -0.4, 0))

    def loss(u: Array) -> tuple[float, Array]:
        rough, pull = _tension(u)
        return rough + np.sum((0.025 * u - source) * u), pull + 0.05 * u - source

    return _posed("screened Poisson, from zeros", loss, np.zeros_like(source))


def phase_field() -> Problem:
    bias = 0.3 * np.cos(4 * np.sqrt(_radii(100)))

    def loss(u: Array) -> tuple[float, Array]:
        rough, pull = _tension(u)
        return 8 * rough + np.sum(u**4 / 4 + u**2 / 20 - bias * u), 8 * pull + u**3 + u / 10 - bias

    return _posed("Ginzburg–Landau, from a bump", loss, np.exp(-30 * _radii(100)))


def _clamped(loss: Loss) -> Loss:
    """The loss of a grid inside a frame of zeros."""

    def inner(u: Array) -> tuple[float, Array]:
        f, g = loss(np.pad(u, 1))
        return f, g[(slice(1, -1),) * u.ndim]

    return inner


def obstacle() -> Problem:
    floor = np.exp(-20 * _radii(40, 0.2, 0)) - 0.05
    return _posed("obstacle, from zeros", _clamped(_tension), np.zeros_like(floor), lower=floor)


def soap_film() -> Problem:
    def loss(u: Array) -> tuple[float, Array]:
        area, pull = _area(u, 0.2)
        return area - 0.15 * np.sum(u), pull - 0.15

    return _posed("soap film, from a bump", _clamped(loss), np.exp(-20 * _radii(10, 0.1, 0.3)))


def ground_state(name: str, potential: Array, repulsion: float, x0: Array) -> Problem:
    """The Gross–Pitaevskii energy of the normalised wave function: it ignores the length of x."""

    def loss(u: Array) -> tuple[float, Array]:
        norm, (rough, pull) = np.sum(u**2), _clamped(_tension)(u)
        linear = (rough + np.sum(potential * u**2)) / norm
        contact = repulsion * np.sum(u**4) / norm**2
        g = (pull + 2 * (potential - linear - 2 * contact) * u) / norm
        return linear + contact, g + 4 * repulsion * u**3 / norm**2

    return _posed(name, loss, x0)


def problems() -> list[Problem]:
    t = np.linspace(-1, 1, 400)
    wells = 0.05 * (4 * t**2 - 1) ** 2 + 0.01 * t
    return [
        smoothing(150),
        smoothing(1000),
        deblurring(positive=False),
        deblurring(positive=True),
        photon_counts(),
        denoising(128),
        denoising(256, 0, 1),
        screened_field(),
        phase_field(),
        obstacle(),
        soap_film(),
        ground_state("double well, from a bump", wells, 0, np.exp(-40 * (t + 0.3) ** 2)),
        ground_state("condensate, from a bump", _radii(64), 30, np.exp(-40 * _radii(64))),
    ]
