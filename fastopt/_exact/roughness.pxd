cimport cython

from fastopt._exact.iterate cimport Iterate
from fastopt._exact.storage cimport Stored


cdef enum:
    POINTS = 8  # in one table


cdef struct Table:
    double values[POINTS]
    int count
    double spacing  # in the variables' sizes
    double before   # the deviation at the spacing before
    double top      # the largest |f| so far, or the height,
    double old_top  # and the same before this table
    bint news       # whether f has proved rougher than was known


@cython.final
cdef class Roughness(Stored):
    cdef Iterate here
    cdef Table* state

    cdef bint begin(self, double* way) noexcept nogil
    cdef bint resume(self, const double* way) noexcept nogil
    cdef double deviation(self) noexcept nogil
