cimport cython

from fastopt._exact.driver cimport Driver
from fastopt._many.answers cimport Answers


@cython.final
cdef class Lane:
    cdef Driver driver
    cdef Answers answers
    cdef const double[:, :] lowers, uppers
    cdef double[::1] lower, upper, x0
    cdef bint bounded
    cdef Py_ssize_t problem  # or -1
    cdef double* point       # where an evaluation is wanted
    cdef bint inverting      # whether the inverse Hessian has been asked for

    cdef bint admit(self, Py_ssize_t problem) noexcept nogil
    cdef bint tell(self, double f, const double* g) noexcept nogil
    cdef bint settle(self) except -1
    cdef bint go_on(self) noexcept nogil
    cdef bint has_started(self) noexcept nogil
    cdef void close(self) noexcept nogil
