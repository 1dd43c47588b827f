"""Checks of small arrays, for which NumPy's calls would take a tenth of a small fit's time."""

from libc.math cimport INFINITY, isfinite

cimport numpy as cnp

from fastopt._squares.residuals cimport data

cnp.import_array()


def is_finite(cnp.ndarray array):
    """Whether all of an array of float64 is."""
    cdef cnp.ndarray flat = cnp.PyArray_ContiguousFromAny(array, cnp.NPY_DOUBLE, 0, 0)
    cdef Py_ssize_t i
    for i in range(cnp.PyArray_SIZE(flat)):
        if not isfinite(data(flat)[i]):
            return False
    return True


def find_outside(cnp.ndarray lower, cnp.ndarray upper, cnp.ndarray x):
    """The first variable that has no room or is out of bounds, or None; and whether any is bounded.

    All are contiguous float64.
    """
    cdef Py_ssize_t j
    cdef bint bounded = False
    cdef double low, high
    for j in range(cnp.PyArray_SIZE(x)):
        low, high = data(lower)[j], data(upper)[j]
        if not (low <= data(x)[j] <= high and low < high):
            return j, True
        bounded |= low > -INFINITY or high < INFINITY
    return None, bounded
