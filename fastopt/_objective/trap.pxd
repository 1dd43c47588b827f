cimport cython
from libc.math cimport NAN

from fastopt._objective.lowlevel cimport LowLevel


cdef extern from "Python.h":
    unsigned long PyThread_get_thread_ident() noexcept nogil


@cython.final
cdef class Trap:
    cdef LowLevel fun
    cdef unsigned long thread  # the one that is inside `fun`, or 0
    cdef bint sprung
    cdef object error

    cdef inline double call(
        self, Py_ssize_t n, double* x, double* grad, double* row
    ) noexcept nogil:
        """The value, or NaN if `sprung`."""
        self.thread = PyThread_get_thread_ident()
        cdef double f = self.fun.function(n, x, grad, row, self.fun.user_data)
        self.thread = 0
        return NAN if self.sprung else f

    cdef object take(self)
