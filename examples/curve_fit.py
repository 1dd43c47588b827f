"""Fit a damped oscillation inside scipy.optimize.minimize, with bounds and no gradient."""

import numpy as np
from scipy.optimize import minimize

import fastopt


def model(p: np.ndarray, t: np.ndarray) -> np.ndarray:
    amplitude, damping, frequency, background = p
    return amplitude * np.exp(-damping * t) * np.cos(frequency * t) + background


def misfit(p: np.ndarray, t: np.ndarray, signal: np.ndarray) -> float:
    return np.mean((model(p, t) - signal) ** 2)


t = np.linspace(0, 10, 200)
# The instrument reads a little low, so the best background is negative and its bound holds it.
signal = model(np.array([2.5, 0.3, 2.0, -0.05]), t) + np.random.default_rng(0).normal(0, 0.05, 200)

res = minimize(
    misfit,
    [1.0, 1.0, 1.5, 0.5],
    args=(t, signal),
    method=fastopt.Adam(),
    bounds=[(0, None), (0, None), (1, 3), (0, None)],
)
print(res.message)
for name, value in zip(["amplitude", "damping", "frequency", "background"], res.x, strict=True):
    print(f"{name}: {value:.3f}")
