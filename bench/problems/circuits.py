"""Variational circuits on a simulated quantum computer, whose energies have shot noise."""

import numpy as np

from .problem import Array


class Ising:
    """A transverse-field Ising chain, under layers of Y rotations with CZ gates between them."""

    def __init__(self, qubits: int, layers: int, field: float) -> None:
        self.qubits, self.size, self.field = qubits, qubits * layers, field
        bits = np.arange(2**qubits)[:, None] >> np.arange(qubits) & 1
        spins = 1 - 2 * bits
        self.bonds, self.spin = -(spins[:, 1:] * spins[:, :-1]).sum(axis=1), spins.sum(axis=1)
        self.entangler = (-1.0) ** (bits[:, 1:] & bits[:, :-1]).sum(axis=1)
        self.hadamard = (-1.0) ** (bits @ bits.T) / 2 ** (qubits / 2)
        across = self.hadamard * (-field * self.spin) @ self.hadamard
        self.ground = float(np.linalg.eigvalsh(np.diag(self.bonds) + across)[0])

    def _probabilities(self, angles: Array) -> tuple[Array, Array]:
        """Of each outcome, in the Z basis and in the X basis."""
        state = np.eye(1, 2**self.qubits)[0]
        cosine, sine = np.cos(angles / 2), np.sin(angles / 2)
        for k, gate in enumerate(np.array([cosine, -sine, sine, cosine]).T.reshape(-1, 2, 2)):
            if k and k % self.qubits == 0:
                state = state * self.entangler
            state = (state.reshape(-1, 2) @ gate.T).T.ravel()  # the next qubit becomes the last
        return state**2, (self.hadamard @ state) ** 2

    def energy(self, angles: Array) -> float:
        """The exact mean."""
        z, x = self._probabilities(angles)
        return float(z @ self.bonds - self.field * x @ self.spin)

    def measure(self, angles: Array, shots: int, rng: np.random.Generator) -> float:
        """The mean of so many shots in each basis."""
        z, x = (rng.multinomial(shots, p / p.sum()) for p in self._probabilities(angles))
        return float(z @ self.bonds - self.field * x @ self.spin) / shots
