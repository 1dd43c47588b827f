"""Lennard-Jones clusters in reduced units: three coordinates for each atom, in a flat array."""

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import pdist, squareform

from .problem import Array

BOND = 1.5  # neighbours rest at 1.12


def energy(x: Array) -> tuple[float, Array]:
    """The sum over pairs of 4·(r⁻¹² − r⁻⁶), and its gradient."""
    atoms = x.reshape(-1, 3)
    offsets = atoms[:, None] - atoms
    squares = np.einsum("ijk,ijk->ij", offsets, offsets)
    np.fill_diagonal(squares, np.inf)
    sixth = squares**-3
    grad = np.einsum("ij,ijk->ik", 24 * sixth * (1 - 2 * sixth) / squares, offsets)
    return float(2 * np.sum(sixth * (sixth - 1))), grad.ravel()


def start(seed: int, atoms: int = 13) -> Array:
    """Atoms uniform in ±1.1: some nearly touch, so the first gradient is huge."""
    return np.random.default_rng(seed).uniform(-1.1, 1.1, 3 * atoms)


def pieces(x: Array) -> int:
    """The number of groups of atoms that no bond joins."""
    return int(connected_components(squareform(pdist(x.reshape(-1, 3)) < BOND))[0])
