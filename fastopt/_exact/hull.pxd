cimport cython

from fastopt._exact.iterate cimport Iterate
from fastopt._exact.request cimport Request
from fastopt._exact.storage cimport Stored


cdef struct Bundle:
    Py_ssize_t records  # ever made; the latest `capacity` are kept
    Py_ssize_t count    # of the rows in the hull
    Py_ssize_t samples  # that may still be taken
    double radius
    double largest      # entry of the rows, which they are divided by
    double square       # of the distance from 0 to the hull


@cython.final
cdef class Hull(Stored):
    cdef Iterate here
    cdef Bundle* state
    cdef Py_ssize_t capacity
    cdef double* points
    cdef double* gradients
    cdef double* rows
    cdef double* gram
    cdef double* factor
    cdef double* weights
    cdef double* target
    cdef double* nearest

    cdef void record(self) noexcept nogil
    cdef Request begin(self, double radius) noexcept nogil
    cdef Request resume(self) noexcept nogil
    cdef Request sample(self) noexcept nogil
    cdef double extent(self, Py_ssize_t i) noexcept nogil
    cdef void add(self, Py_ssize_t k, const double* gradient) noexcept nogil
    cdef void approach(self, Py_ssize_t entering) noexcept nogil
    cdef bint settle(self) noexcept nogil
    cdef bint solve_face(self) noexcept nogil
