"""Copies rows out of a CSR matrix."""

cimport numpy as cnp
from libc.string cimport memcpy

import numpy as np

cnp.import_array()


def gather_rows(cnp.ndarray data, cnp.ndarray indices, cnp.ndarray indptr, cnp.ndarray rows):
    """The three arrays of those `rows`, in the matrix's own types. Its `indptr` must be valid."""
    cdef const Py_ssize_t[::1] starts = indptr[rows].astype(np.intp)
    cdef const Py_ssize_t[::1] stops = indptr[1:][rows].astype(np.intp)
    cdef Py_ssize_t[::1] places = np.empty(len(rows) + 1, np.intp)
    cdef Py_ssize_t k
    places[0] = 0
    for k in range(len(starts)):
        places[k + 1] = places[k] + stops[k] - starts[k]
    new_indptr = np.asarray(places, indptr.dtype)
    return join(data, starts, places), join(indices, starts, places), new_indptr


cdef cnp.ndarray join(cnp.ndarray source, const Py_ssize_t[::1] starts, Py_ssize_t[::1] places):
    cdef cnp.ndarray target = np.empty(places[len(starts)], source.dtype)
    cdef Py_ssize_t i, k, size = cnp.PyArray_ITEMSIZE(source)
    cdef Py_ssize_t stride = cnp.PyArray_STRIDE(source, 0)
    cdef char* out = cnp.PyArray_BYTES(target)
    cdef const char* first
    for k in range(len(starts)):
        first = cnp.PyArray_BYTES(source) + starts[k] * stride
        if stride == size:
            memcpy(out + places[k] * size, first, (places[k + 1] - places[k]) * size)
            continue
        for i in range(places[k + 1] - places[k]):
            memcpy(out + (places[k] + i) * size, first + i * stride, size)
    return target
