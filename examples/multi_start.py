"""Find the two frequencies in a noisy signal, among many local minima, from 1,024 starts."""

import numpy as np
from scipy.stats import qmc

import fastopt


def misfit(p: np.ndarray, t: np.ndarray, signal: np.ndarray) -> np.ndarray:
    """Each row of `p` holds two amplitudes and two frequencies."""
    a, b, first, second = p.T[..., None]
    return np.mean((a * np.sin(first * t) + b * np.sin(second * t) - signal) ** 2, axis=1)


t = np.linspace(0, 10, 100)
signal = np.sin(2.3 * t) + 0.6 * np.sin(7.1 * t) + np.random.default_rng(0).normal(0, 0.1, t.size)

bounds = np.array([(0, 2), (0, 2), (0.5, 10), (0.5, 10)])
starts = qmc.scale(qmc.Sobol(4, seed=0).random(1024), *bounds.T)
res = fastopt.minimize_many(misfit, starts, args=(t, signal), bounds=bounds)

best = res.fun.argmin()
print(f"frequencies: {np.sort(res.x[best, 2:]).round(2)}")
print(f"starts that found them: {np.isclose(res.fun, res.fun[best]).sum()} of {len(starts)}")
