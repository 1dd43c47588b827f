cimport cython
cimport numpy as cnp
from libc.string cimport memcpy


@cython.final
cdef class Point:
    cdef readonly cnp.ndarray values, residuals, weights
    cdef readonly double cost


@cython.final
cdef class Residuals:
    cdef object fun
    cdef tuple arguments
    cdef bint spread
    cdef readonly object y, weights, loss
    cdef readonly Py_ssize_t m
    cdef readonly double precision
    cdef readonly long long calls
    cdef public object prepare
    cdef public cnp.ndarray refuge

    cdef object call(self, cnp.ndarray x)
    cpdef cnp.ndarray values(self, cnp.ndarray x)
    cdef cnp.ndarray read(self, returned)
    cpdef cnp.ndarray plain(self, Point point)
    cpdef Point at(self, cnp.ndarray x)


cdef inline double* data(cnp.ndarray array) noexcept:
    """Of a contiguous array of float64, or NULL for None."""
    return NULL if array is None else <double*>cnp.PyArray_DATA(array)


cdef inline cnp.ndarray vector(cnp.npy_intp size):
    return cnp.PyArray_EMPTY(1, &size, cnp.NPY_DOUBLE, 0)


cdef inline void subtract(
    const double* values, const double* y, const double* weights, double* residuals, Py_ssize_t m
) noexcept nogil:
    cdef Py_ssize_t i
    if weights:
        for i in range(m):
            residuals[i] = (values[i] - y[i]) * weights[i]
    else:
        for i in range(m):
            residuals[i] = values[i] - y[i]


cdef inline void weigh(
    const double* source, const double* weights, double* target, Py_ssize_t m
) noexcept nogil:
    cdef Py_ssize_t i
    if weights:
        for i in range(m):
            target[i] = source[i] * weights[i]
    else:
        memcpy(target, source, m * sizeof(double))
