cimport numpy as cnp

from fastopt._squares.fit cimport Fit
from fastopt._squares.residuals cimport Point, Residuals, data, vector
from fastopt._squares.system cimport System


cdef class Jacobian:
    cdef Residuals residuals
    cdef object given
    cdef System system
    cdef readonly object matrix

    cdef Py_ssize_t room(self, Py_ssize_t n) noexcept
    cdef int measure(self, Fit* fit, Point here) except -1
    cdef int pull_remainder(self, Fit* fit, Point here, Point trial) except -1
    cdef object invert(self, Fit* fit, Point here, cnp.ndarray weights)


cdef inline cnp.ndarray trial_point(const Fit* fit):
    cdef cnp.ndarray x = vector(fit.rules.n)
    cdef Py_ssize_t j
    for j in range(fit.rules.n):
        data(x)[j] = fit.v[j].trial
    return x
