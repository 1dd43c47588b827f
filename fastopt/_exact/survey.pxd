cimport cython

from fastopt._exact.iterate cimport Iterate
from fastopt._exact.request cimport Request
from fastopt._exact.storage cimport Stored


cdef enum Leg:
    AWAY    # from 0,
    BACK    # towards it,
    BEYOND  # and out on its other side


cdef struct Route:
    Leg leg
    int rung
    double stretch  # of the way, relative to the variables' sizes
    double band     # changes in f up to this one count as none
    double leak     # the most that f may rise over the way because that is inexact,
    double near     # how much it did, over the first stride out,
    double bend     # and over the last, for a stride of the way's length
    double last     # the change in f at the stride before, or what may hide there
    bint tail       # whether Newton's step says that f still falls, however little
    bint open       # whether f stayed level all the way out, on one side
    bint walled     # whether it rose suddenly, far out


@cython.final
cdef class Survey(Stored):
    cdef Iterate here
    cdef Route* state

    cdef Request begin(self, const double* way, double leak, double band, bint tail) noexcept nogil
    cdef Request resume(self, const double* way) noexcept nogil
    cdef Request go_on(self, const double* way, bint turning) noexcept nogil
    cdef double excuse(self, double t) noexcept nogil
    cdef double length(self) noexcept nogil
    cdef bint is_clipped(self, const double* way) noexcept nogil
