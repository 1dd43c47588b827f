from fastopt._run.descent cimport Alarm, Descent
from fastopt._run.records cimport Tally
from fastopt._step.distance cimport Distance
from fastopt._stochastic.sums cimport Sums
from fastopt._stochastic.whitening cimport Whitening


cdef class Stochastic(Descent):
    cdef readonly Tally window
    cdef readonly object x0
    cdef public Distance distance
    cdef public Whitening whitening
    cdef public bint spoiled, was_exact
    cdef public Sums sums

    cdef int move(self, double factor, bint ahead) except -1 nogil
    cdef void count(self, double f, double factor) noexcept nogil
    cdef void refuse(self, Alarm alarm) noexcept nogil
