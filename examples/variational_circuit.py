"""Find the ground state of four spins with a simulated quantum circuit, from noisy energies."""

from functools import reduce

import numpy as np

import fastopt

QUBITS, LAYERS, SHOTS = 4, 3, 1000
rng = np.random.default_rng(0)

# The Hamiltonian is -sum(Z Z) - sum(X). Each part is measured in the basis where it is diagonal.
bits = np.arange(2**QUBITS)[:, None] >> np.arange(QUBITS) & 1
spins = 1 - 2 * bits
bonds, field = -np.sum(spins[:, 1:] * spins[:, :-1], axis=1), -spins.sum(axis=1)
hadamard = (-1.0) ** (bits @ bits.T) / 2 ** (QUBITS / 2)
hamiltonian = np.diag(bonds) + hadamard * field @ hadamard
controlled_z = (-1.0) ** np.sum(bits[:, 1:] & bits[:, :-1], axis=1)


def prepare(angles: np.ndarray) -> np.ndarray:
    """Each layer entangles the neighbours, and then turns each qubit about Y."""
    state = np.eye(2**QUBITS)[0]
    for cosine, sine in zip(np.cos(angles / 2), np.sin(angles / 2), strict=True):
        turns = np.array([[cosine, -sine], [sine, cosine]]).transpose(2, 0, 1)
        state = reduce(np.kron, turns) @ (controlled_z * state)
    return state


def measure(angles: np.ndarray) -> float:
    state = prepare(angles)
    z, x = (rng.multinomial(SHOTS, amplitudes**2) for amplitudes in (state, hadamard @ state))
    return float(z @ bonds + x @ field) / SHOTS


start = rng.uniform(-np.pi, np.pi, (LAYERS, QUBITS))
res = fastopt.minimize(measure, start, jac="spsa", maxfev=4000, rng=0)

print(res.message)
for name, angles in (("first", start), ("last", res.x)):
    print(f"{name} energy: {prepare(angles) @ hamiltonian @ prepare(angles):.3f}")
print(f"ground energy: {np.linalg.eigvalsh(hamiltonian)[0]:.3f}")
