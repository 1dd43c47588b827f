from fastopt._objective.objective cimport Objective
from fastopt._objective.sampler cimport Sampler


cdef class Rowwise(Objective):
    cdef bint wide
    cdef Sampler sampler
    cdef Py_ssize_t total, count
    cdef const Py_ssize_t* rows

    cdef int prepare(self) except -1 nogil
    cdef void tally(self) noexcept nogil
