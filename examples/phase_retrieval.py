"""Recover a complex signal from the intensities of its projections, which have lost the phase."""

import numpy as np

import fastopt

rng = np.random.default_rng(0)


def complex_normal(*shape: int) -> np.ndarray:
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)) / np.sqrt(2)


def misfit(z: np.ndarray, A: np.ndarray, intensity: np.ndarray) -> tuple[float, np.ndarray]:
    """The gradient in a complex z is ∂f/∂Re z + i·∂f/∂Im z."""
    field = A @ z
    excess = abs(field) ** 2 - intensity
    return np.mean(excess**2), 4 * A.conj().T @ (excess * field) / len(A)


signal, A = complex_normal(64), complex_normal(512, 64)
res = fastopt.minimize(misfit, complex_normal(64), args=(A, abs(A @ signal) ** 2), jac=True)

# Intensities cannot show a phase that is common to all the entries.
recovered = res.x * np.exp(1j * np.angle(np.vdot(res.x, signal)))
print(res.message)
print(f"relative error: {np.linalg.norm(recovered - signal) / np.linalg.norm(signal):.1e}")
