"""Copies rows out of an array or a CSR matrix."""

cimport numpy as cnp
from libc.string cimport memcpy

from fastopt._kernels.prefetch cimport prefetch_range

import numpy as np

cnp.import_array()

cdef Py_ssize_t AHEAD = 4096  # bytes of the coming rows that are asked for from memory


def gather_dense(cnp.ndarray source, cnp.ndarray rows):
    """`source[rows]`, in C order."""
    if not (
        cnp.PyArray_IS_C_CONTIGUOUS(source) and cnp.PyArray_ISNUMBER(source) and len(source)
        and cnp.PyArray_TYPE(rows) == cnp.NPY_INTP and cnp.PyArray_ISCARRAY_RO(rows)
    ):
        return np.ascontiguousarray(source[rows])
    cdef const Py_ssize_t* row = <Py_ssize_t*>cnp.PyArray_DATA(rows)
    cdef Py_ssize_t k, count = len(rows), total = len(source)
    cdef Py_ssize_t size = cnp.PyArray_NBYTES(source) // total
    cdef Py_ssize_t ahead = 2 + AHEAD // max(size, 128)
    for k in range(count):
        if not 0 <= row[k] < total:
            raise IndexError(f"there is no row {row[k]} among {total}")
    cdef cnp.ndarray target = np.empty((count, *(<object>source).shape[1:]), source.dtype)
    cdef const char* first = cnp.PyArray_BYTES(source)
    cdef char* out = cnp.PyArray_BYTES(target)
    for k in range(-ahead, count):
        if k + ahead < count:
            prefetch_range(first + row[k + ahead] * size, size)
        if k >= 0 and size == 8:  # a size that the compiler knows needs no call
            memcpy(out + k * 8, first + row[k] * 8, 8)
        elif k >= 0:
            memcpy(out + k * size, first + row[k] * size, size)
    return target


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
