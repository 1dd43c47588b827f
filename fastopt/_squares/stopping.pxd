from libc.float cimport DBL_EPSILON
from libc.math cimport isfinite, sqrt

from fastopt._exact.verdict cimport Verdict
from fastopt._squares.fit cimport Fit
from fastopt._squares.system cimport System


cdef bint is_stationary(Fit* fit, System system, double before) noexcept nogil
cdef bint has_stalled_near(const Fit* fit, double j_error) noexcept nogil
cdef bint refine_differences(Fit* fit, double j_error, bint stationary) noexcept nogil
cdef bint has_dependent(const Fit* fit) noexcept nogil
cdef Verdict conclude(Fit* fit, double j_error, bint stationary) noexcept nogil


cdef inline double magnitude(const Fit* fit) noexcept nogil:
    """The norm of the terms that make up the model's values, which may cancel."""
    cdef double total = fit.squared_values
    cdef Py_ssize_t j
    for j in range(fit.rules.n):
        if isfinite(fit.v[j].norm):
            total += (fit.v[j].x * fit.v[j].norm) ** 2
    return sqrt(total)


cdef inline double cost_error(const Fit* fit) noexcept nogil:
    return 4 * fit.noise * sqrt(fit.cost) + 8 * DBL_EPSILON * fit.cost


cdef inline bint is_exact(const Fit* fit) noexcept nogil:
    """Whether r is 0 to within its error, which no other x can better."""
    return fit.cost <= 16 * fit.noise * fit.noise
