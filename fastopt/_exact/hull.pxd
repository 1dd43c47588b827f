from fastopt._exact.iterate cimport Iterate
from fastopt._exact.storage cimport Stored


cdef struct Records:
    Py_ssize_t count  # ever made; the latest `capacity` are kept


cdef class Hull(Stored):
    cdef Iterate here
    cdef Records* state
    cdef Py_ssize_t capacity
    cdef double* points
    cdef double* gradients
    cdef double* rows
    cdef double* gram
    cdef double* weights
    cdef double* trial
    cdef double* nearest
    cdef double* factor

    cdef void record(self) noexcept nogil
    cdef bint contains_zero(self, double radius) noexcept nogil
    cdef Py_ssize_t gather(self, double radius) noexcept nogil
    cdef double distance(self, Py_ssize_t count) noexcept nogil
    cdef bint settle(self, Py_ssize_t count, Py_ssize_t entering) noexcept nogil
