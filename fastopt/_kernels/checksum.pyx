"""A hash of each row's values, whatever their type, layout or sparse format.

A row's hash is multilinear: the sum of each entry's bits times an odd key of its column. A zero
adds nothing, so dense and sparse rows agree. It runs at about the speed of memory.
"""

from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy

from fastopt._kernels.scalars cimport real

import numpy as np

ctypedef fused index:
    int32_t
    int64_t


cdef inline uint64_t mixed(uint64_t z) noexcept nogil:
    """A step of SplitMix64 (Steele, Lea and Flood, 2014)."""
    z += 0x9E3779B97F4A7C15ULL
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ z >> 27) * 0x94D049BB133111EBULL
    return z ^ z >> 31


cdef inline uint64_t bits(double value) noexcept nogil:
    """A product carries changes upwards only, so the sign and exponent are copied down."""
    cdef uint64_t word
    value += 0.0  # -0 becomes 0
    memcpy(&word, &value, sizeof(word))
    return word ^ word >> 32


def add_dense(const real[:, :] values, uint64_t[::1] hashes):
    """Mix each row into its entry of `hashes`."""
    cdef uint64_t[::1] keys = np.empty(values.shape[1], np.uint64)
    cdef uint64_t total
    cdef Py_ssize_t i, j
    for j in range(values.shape[1]):
        keys[j] = mixed(j) | 1
    for i in range(values.shape[0]):
        total = hashes[i]
        for j in range(values.shape[1]):
            total += bits(values[i, j]) * keys[j]
        hashes[i] = mixed(total)


def add_sparse(
    const real[:] values, const index[:] columns, const int64_t[::1] starts, uint64_t[::1] hashes
):
    """The same for the rows of a CSR matrix."""
    cdef uint64_t total
    cdef Py_ssize_t i, k
    for i in range(hashes.shape[0]):
        total = hashes[i]
        for k in range(starts[i], starts[i + 1]):
            total += bits(values[k]) * (mixed(columns[k]) | 1)
        hashes[i] = mixed(total)
