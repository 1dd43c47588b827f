from fastopt._run.descent cimport Alarm, Descent
from fastopt._run.records cimport Tally


cdef class Stochastic(Descent):
    cdef readonly Tally window
    cdef readonly object x0
    cdef public bint forgiving, spoiled
    cdef public object observer

    cdef void count(self, double f, double rate) noexcept nogil
    cdef void refuse(self, Alarm alarm) noexcept nogil
