cimport numpy as cnp


cdef class Sums:
    cdef public long long counts[2]
    cdef public double origin
    cdef readonly cnp.ndarray losses, gradients, squares
    cdef const Py_ssize_t[::1] places  # of the watched entries
    cdef Py_ssize_t size
    cdef long long period
    cdef bint wide

    cdef int add(self, long long nit, double f, char* g) except -1 nogil
    cdef int cut(self) except -1
