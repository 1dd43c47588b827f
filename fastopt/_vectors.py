"""Measures of flat arrays."""

import numpy as np

from fastopt._types import Array

WATCHED = 1 << 14


def sample_of(values: Array) -> slice:
    """All the entries, or an even sample of `WATCHED` of them."""
    return slice(None, None, -(-values.size // WATCHED))


def watched(values: Array) -> Array:
    """A copy of the sample, in double."""
    return values[sample_of(values)].astype(float)


def detached(values: Array) -> Array:
    """A copy for the user, or a read-only view if memory has run out."""
    try:
        return values.copy()
    except MemoryError:
        return np.broadcast_to(values, values.shape)


def peak(values: float | Array) -> float:
    """The largest size of any entry; NaN if one is."""
    array = np.asarray(values)
    return max(float(array.max()), -float(array.min()))


def dot(a: Array, b: Array) -> float:
    """The inner product in double. BLAS is avoided: its threads would change the rounding."""
    return float(np.einsum("i,i->", a, b, dtype=float))


def extent(x: Array, reach: float) -> float:
    """The size of x as a whole. `reach` is that of x0: it gives a minimum at 0 a size."""
    return max(peak(x), 1e-5 * reach) or 1.0


def own_sizes(x: Array, reach: float) -> Array:
    """|x|, and the extent where x is 0."""
    return np.where(x, abs(x), extent(x, reach))


def first_sizes(x: Array, reach: float, precision: float) -> Array:
    """|x|, and the extent where x is as good as 0."""
    top = extent(x, reach)
    return np.where(abs(x) > precision * top, abs(x), top).astype(float)
