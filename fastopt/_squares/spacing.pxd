from libc.math cimport fabs, sqrt

from fastopt._squares.fit cimport Fit, Variable


cdef void begin(Fit* fit) noexcept nogil
cdef void place(Fit* fit) noexcept nogil
cdef bint adapt(Fit* fit, double magnitude, double tolerated) noexcept nogil
cdef bint are_long(const Fit* fit) noexcept nogil
cdef void turn_central(Fit* fit) noexcept nogil


cdef inline bint is_curved(const Fit* fit, const Variable* v) noexcept nogil:
    """Whether central differences at x have shown a second derivative, above r's error."""
    return v.bend * (v.ahead - v.x) * (v.ahead - v.x) > 100 * fit.noise


cdef inline void forward_column(
    const Variable* v, const double* here, const double* ahead, double* column, Py_ssize_t m
) noexcept nogil:
    """Write the slopes of m values, from the trial point to its probe."""
    cdef double gain = 1 / (v.ahead - v.trial)
    cdef Py_ssize_t i
    for i in range(m):
        column[i] = (ahead[i] - here[i]) * gain


cdef inline void central_column(
    Variable* v, const double* here, const double* behind, const double* weights, double* column,
    Py_ssize_t m
) noexcept nogil:
    """Make forward slopes those of the parabola through the second probe, and find its `bend`."""
    cdef double a = v.ahead - v.trial, b = v.behind - v.trial, gain = 1 / b, share = a / (a - b)
    cdef double gap, total = 0
    cdef Py_ssize_t i
    for i in range(m):
        gap = (behind[i] - here[i]) * gain - column[i]
        column[i] += share * gap
        total += (gap * weights[i]) ** 2 if weights else gap * gap
    v.bend = 2 * sqrt(total) / fabs(a - b)
