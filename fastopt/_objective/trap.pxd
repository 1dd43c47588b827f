cimport cython
from libc.math cimport NAN

from fastopt._objective.lowlevel cimport LowLevel


cdef extern from "Python.h":
    unsigned long PyThread_get_thread_ident() noexcept nogil


@cython.final
cdef class Trap:
    cdef LowLevel fun
    cdef unsigned long thread  # the one that has armed it, or 0
    cdef bint sprung
    cdef object error

    cdef inline void arm(self, bint armed) noexcept nogil:
        """While it is armed, it takes this thread's exceptions for those of `fun`."""
        self.thread = PyThread_get_thread_ident() if armed else 0

    cdef inline double call(
        self, Py_ssize_t n, double* x, double* grad, double* row
    ) noexcept nogil:
        """The value, or NaN if `sprung`."""
        cdef double f = self.fun.function(n, x, grad, row, self.fun.user_data)
        return NAN if self.sprung else f

    cdef object take(self)
