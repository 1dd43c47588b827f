cimport cython

from fastopt._exact.curvature cimport Tolerance
from fastopt._exact.iterate cimport Iterate, Step
from fastopt._exact.storage cimport Stored


cdef struct Record:
    Py_ssize_t steps
    Py_ssize_t idle                # steps since the last that made progress
    double milestones[2]           # f at the last two steps whose numbers were powers of 2
    double mark, least_fall        # f and the predicted fall, when either last made progress
    double steepness, steep_fall   # the gradient when it last shrank, and the predicted fall then
    bint kinked
    double caution                 # how far the model's predictions are distrusted
    double f, fall, reach          # at the last test that failed: the value, and Newton's step


@cython.final
cdef class Progress(Stored):
    cdef Iterate here
    cdef Record* state
    cdef double tol
    cdef bint endless

    cdef void reset(self) noexcept nogil
    cdef double negligible(self, double least) noexcept nogil
    cdef double radius(self) noexcept nogil
    cdef double allowance(self) noexcept nogil
    cdef double least_gain(self) noexcept nogil
    cdef Tolerance tolerance(self, bint stalled) noexcept nogil
    cdef void observe(self, Step step) noexcept nogil
    cdef bint is_stuck(self, Step step) noexcept nogil
    cdef bint is_slow(self) noexcept nogil
    cdef bint has_crawled(self) noexcept nogil
    cdef bint is_due(self, Step step) noexcept nogil
    cdef bint has_improved(self, double fall, double reach, double negligible) noexcept nogil
