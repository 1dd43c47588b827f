cimport cython

from fastopt._exact.curvature cimport Curvature, Measured


cdef struct Probing:
    Measured found
    Py_ssize_t index  # of the column, or the eigenvector, that is being measured
    bint refining     # whether it is an eigenvector
    double step
    int tries
    double drift      # the curvature that the slope at x lends to a curved symmetry


@cython.final
cdef class Hessian(Curvature):
    cdef Probing* state
    cdef double* matrix
    cdef double* basis
    cdef double* steps
    cdef double* errors
    cdef double* work

    cdef bint next_column(self) noexcept nogil
    cdef bint probe_column(self) noexcept nogil
    cdef bint take_column(self) noexcept nogil
    cdef bint is_lost_in_rounding(self) noexcept nogil
    cdef bint is_unresolved(self, Py_ssize_t i) noexcept nogil
    cdef double difference_error(self, Py_ssize_t i) noexcept nogil
    cdef void symmetrise(self) noexcept nogil
    cdef void decompose(self) noexcept nogil
    cdef bint next_eigenvector(self) noexcept nogil
    cdef bint take_eigenvector(self) noexcept nogil
    cdef void conclude(self) noexcept nogil
    cdef double value(self, Py_ssize_t k) noexcept nogil
    cdef bint is_flat(self, Py_ssize_t k) noexcept nogil
    cdef bint is_accurate(self, double share) noexcept nogil
    cdef void invert(self, double* inverse) noexcept nogil
