cimport cython

from fastopt._exact.iterate cimport Iterate
from fastopt._exact.request cimport Request
from fastopt._exact.storage cimport Stored


cdef enum Walk:
    AHEAD     # along the least curvature,
    BEHIND    # both ways
    INWARD    # the dead variables, towards 0,
    OUT       # along a random direction,
    OPPOSITE  # both ways
    ACROSS    # the valleys that differences have stepped over,
    RECROSS   # both ways
    DONE
    UP        # one dead variable,
    DOWN      # both ways


cdef struct Position:
    Walk walk
    int rung
    Py_ssize_t variable  # that walks alone
    double first, last  # lengths along the least curvature
    double band         # changes in f up to this one count as none
    double lowest       # change in f, once it has fallen
    bint returning      # to where that was
    bint faint          # whether f rose from 0 only faintly, or only far from x


@cython.final
cdef class Lookout(Stored):
    cdef Iterate here
    cdef Position* state

    cdef Request begin(self, double* way, double first, double band) noexcept nogil
    cdef Request resume(self, double* way) noexcept nogil
    cdef Request descend(self, double* way, double change) noexcept nogil
    cdef Request fence(self, double* way, double change) noexcept nogil
    cdef Request next_fence(self, double* way) noexcept nogil
    cdef Request go_on(self, double* way) noexcept nogil
    cdef double length(self) noexcept nogil
    cdef double crossing(self, Py_ssize_t i) noexcept nogil
    cdef void turn(self, double* way) noexcept nogil
