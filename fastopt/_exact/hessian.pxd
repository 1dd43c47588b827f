cimport cython

from fastopt._exact.iterate cimport Iterate
from fastopt._exact.storage cimport Stored


cdef struct Progress:
    Py_ssize_t column
    double step
    int tries
    bint complete
    bint refined  # whether every weak direction has been measured on its own
    bint confirmed  # whether a second measurement has agreed
    int rounds      # of those, after the spot check
    double discord  # between the last two, on a unit Hessian


@cython.final
cdef class Hessian(Stored):
    cdef Iterate here
    cdef Progress* state
    cdef double* matrix
    cdef double* steps
    cdef double* errors
    cdef double* factor

    cdef bint begin(self) noexcept nogil
    cdef bint resume(self) noexcept nogil
    cdef bint next_column(self) noexcept nogil
    cdef bint probe(self) noexcept nogil
    cdef bint is_faint(self) noexcept nogil
    cdef void symmetrise(self) noexcept nogil
    cdef void correct(self, const double* way, const double* dual, double* product) noexcept nogil
    cdef double error(self) noexcept nogil
    cdef double drift(self) noexcept nogil
    cdef double decompose(self) noexcept nogil
    cdef bint invert(self, double* inverse) noexcept nogil
    cdef bint confirm(self, bint suspect) noexcept nogil
    cdef bint straddle(self) noexcept nogil
    cdef bint resume_confirming(self) noexcept nogil
    cdef bint end_round(self) noexcept nogil
    cdef bint next_straddle(self) noexcept nogil
