"""NumPy broadcasts slowly over a few classes, and needs a temporary to do it."""

from libc.math cimport fabs

import numpy as np


def add_product(out, const double[:, ::1] a, const double[:, ::1] b):
    """out += a * b, which it returns. `a` may be one column, and `b` one row."""
    cdef double[:, ::1] target = out
    cdef Py_ssize_t i, c, row, classes = target.shape[1]
    for i in range(target.shape[0]):
        row = i if b.shape[0] > 1 else 0
        if a.shape[1] > 1:
            for c in range(classes):
                target[i, c] += a[i, c] * b[row, c]
        else:
            for c in range(classes):
                target[i, c] += a[i, 0] * b[row, c]
    return out


def penalties(const double[:, ::1] ridge, const double[:, ::1] l1, const double[:, :] x):
    """The sums of ridge·x² and l1·|x|. Both weights are columns."""
    cdef double squares = 0, sizes = 0
    cdef Py_ssize_t i, c
    for i in range(x.shape[0]):
        for c in range(x.shape[1]):
            squares += ridge[i, 0] * (x[i, c] * x[i, c])
            sizes += l1[i, 0] * fabs(x[i, c])
    return squares, sizes


def orthant(
    const double[:, :] x, double[:, ::1] slope, const double[:, ::1] l1, double[:, :, ::1] sides
):
    """Add l1's part to the `slope`, and narrow the `sides` to its orthant. Says what is free."""
    free = np.empty((x.shape[0], x.shape[1]), bool)
    cdef unsigned char[:, ::1] is_free = free.view(np.uint8)
    cdef Py_ssize_t i, c
    cdef double here, weight, lower, upper
    cdef bint positive, negative
    for i in range(x.shape[0]):
        for c in range(x.shape[1]):
            here, weight, lower, upper = x[i, c], l1[i, 0], sides[0, i, c], sides[1, i, c]
            positive = here > 0 or here == 0 and slope[i, c] < -weight
            negative = here < 0 or here == 0 and slope[i, c] > weight
            slope[i, c] += weight * (positive - negative)
            sides[0, i, c] = lower = lower if negative or not weight else max(lower, 0.0)
            sides[1, i, c] = upper = upper if positive or not weight else min(upper, 0.0)
            is_free[i, c] = not (
                lower == upper
                or here <= lower and slope[i, c] >= 0
                or here >= upper and slope[i, c] <= 0
            )
    return free
