"""Sums repeated rows, which `numpy.unique` and `numpy.add.at` do many times more slowly."""

from libc.string cimport memcpy

from fastopt._kernels.scalars cimport real

import numpy as np


def group_rows(const Py_ssize_t[::1] rows):
    """The distinct rows in order of first appearance, and each row's place among them."""
    cdef Py_ssize_t i, count = 0, n = rows.shape[0]
    cdef int bits = int(2 * n).bit_length()
    cdef size_t slot, mask = (<size_t>1 << bits) - 1
    cdef Py_ssize_t[::1] table = np.full(mask + 1, -1, np.intp)  # hashed, with linear probing
    cdef Py_ssize_t[::1] distinct = np.empty(n, np.intp), group = np.empty(n, np.intp)
    for i in range(n):
        slot = (<unsigned long long>rows[i] * 0x9E3779B97F4A7C15ULL) >> (64 - bits)
        while table[slot] >= 0 and distinct[table[slot]] != rows[i]:
            slot = (slot + 1) & mask
        if table[slot] < 0:
            table[slot], distinct[count] = count, rows[i]
            count += 1
        group[i] = table[slot]
    return np.asarray(distinct)[:count], group.base


def add_rows(real[::1] sums, const Py_ssize_t[::1] group, const real[::1] values):
    """Write the sum of each group's rows of `values` into `sums`. Both are flattened."""
    cdef Py_ssize_t i, j, begun = 0, size = values.shape[0] // group.shape[0]
    cdef real* target
    cdef const real* source
    for i in range(group.shape[0] if size else 0):
        target, source = &sums[group[i] * size], &values[i * size]
        if group[i] == begun:
            memcpy(target, source, size * sizeof(real))
            begun += 1
        else:
            for j in range(size):
                target[j] += source[j]
