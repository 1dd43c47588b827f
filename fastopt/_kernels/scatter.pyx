"""Sums repeated rows, which `numpy.add.at` does many times more slowly."""

from fastopt._kernels.scalars cimport real


def add_rows(real[::1] sums, const Py_ssize_t[::1] group, const real[::1] values):
    """Add row i of `values` to row `group[i]` of `sums`. Both are flattened."""
    cdef Py_ssize_t i, j, size = values.shape[0] // group.shape[0]
    for i in range(group.shape[0]):
        for j in range(size):
            sums[group[i] * size + j] += values[i * size + j]
