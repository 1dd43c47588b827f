"""Measures of flat arrays."""

from functools import lru_cache

import numpy as np

from fastopt._kernels.small import peak as peak
from fastopt._types import Array

WATCHED = 1 << 14
GOLDEN = (5**0.5 - 1) / 2  # its multiples, modulo 1, are spread evenly and have no period


def _run_length(size: int) -> int:
    """Cuts the entries into at most `WATCHED` runs."""
    return -(-size // WATCHED)


@lru_cache(4)
def _sample(size: int) -> Array:
    starts = np.arange(0, size, _run_length(size))
    lengths = np.diff(starts, append=size)
    places: Array = starts + (np.arange(starts.size) * GOLDEN % 1 * lengths).astype(np.intp)
    return places


def sample_of(values: Array) -> slice | Array:
    """All the entries, or one from each run. A fixed stride would see only some columns."""
    return slice(None) if values.size <= WATCHED else _sample(values.size)


def _runs(values: Array) -> list[Array]:
    """Views with a run in each row: the full ones, and any short last one."""
    length = _run_length(values.size)
    full = values.size // length * length
    return [values[:full].reshape(-1, length), values[full:][None]][: 1 + (full < values.size)]


def largest(values: Array) -> Array:
    """The place of the largest entry, by size, in each run."""
    starts = np.arange(0, values.size, _run_length(values.size))
    high = starts + np.concatenate([a.argmax(axis=1) for a in _runs(values)])
    low = starts + np.concatenate([a.argmin(axis=1) for a in _runs(values)])
    places: Array = np.where(values[high] >= -values[low], high, low)
    return places


def distance(a: Array, b: Array) -> float:
    """The largest difference of two entries, with no array of their size."""
    starts = range(0, a.size, WATCHED)
    return peak(np.array([peak(a[k : k + WATCHED] - b[k : k + WATCHED]) for k in starts]))


def watched(values: Array) -> Array:
    """A copy of the sample, in double."""
    return values[sample_of(values)].astype(float)


def detached(values: Array) -> Array:
    """A copy for the user, or a read-only view if memory has run out."""
    try:
        return values.copy()
    except MemoryError:
        return np.broadcast_to(values, values.shape)


def dot(a: Array, b: Array) -> float:
    """The inner product in double. BLAS is avoided: its threads would change the rounding."""
    return float(np.einsum("i,i->", a, b, dtype=float))


def extent(x: Array, reach: float) -> float:
    """The size of x as a whole. `reach` is that of x0: it gives a minimum at 0 a size."""
    return max(peak(x), 1e-5 * reach) or 1.0


def magnitudes(x: Array, reach: float, precision: float = 0.0) -> Array:
    """Each variable's size before anything is measured: |x|, or the extent where x is about 0."""
    top, sizes = extent(x, reach), abs(x)
    return np.where(sizes > precision * top, sizes, top).astype(float, copy=False)


@lru_cache(16)
def _scatter(draw: int) -> Array:
    rng = np.random.default_rng(draw)
    numbers: Array = rng.uniform(0.5, 1, WATCHED - 3) * rng.choice([-1, 1], WATCHED - 3)
    return numbers


def scatter(size: int, draw: int) -> Array:
    """Fixed pseudo-random numbers of either sign, from ½ to 1 in size."""
    return _scatter(draw).take(np.arange(size), mode="wrap")
