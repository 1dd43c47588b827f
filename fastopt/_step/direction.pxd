from fastopt._step.parameters cimport Parameters
from fastopt._step.regulariser cimport Regulariser


cdef class Direction:
    cdef readonly Regulariser regulariser
    cdef readonly Parameters parameters
    cdef readonly long long t
    cdef readonly double memory

    cdef bint admit(self, char* g) except -1 nogil
    cdef int propose(self, char* x, char* g, char* out, double rate) except -1 nogil
    cdef void halt(self) noexcept nogil
