cimport numpy as cnp


cdef class Sums:
    cdef public long long counts[3]
    cdef public double origin, steepest
    cdef readonly cnp.ndarray losses, gradients, squares, total
    cdef const Py_ssize_t[::1] places  # of the watched entries
    cdef Py_ssize_t size
    cdef long long period
    cdef bint wide

    cdef int add(self, long long nit, double f, char* g) except -1 nogil
    cdef int cut(self) except -1
