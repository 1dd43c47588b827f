from libc.math cimport sqrt

from fastopt._squares.fit cimport FREE, DEPENDENT, Fit
from fastopt._squares.system cimport System


cdef void open_region(Fit* fit) noexcept nogil
cdef void rescale(Fit* fit) noexcept nogil
cdef void resize_region(Fit* fit, double cost, double ratio) noexcept nogil
cdef void accelerate(Fit* fit, double before) noexcept nogil
cdef int within_region(Fit* fit, System system, bint solved) except -1 nogil
cdef int project(Fit* fit, System system) except -1 nogil
cdef bint shift(Fit* fit) noexcept nogil
cdef bint nudge(Fit* fit) noexcept nogil


cdef inline double length_of(const Fit* fit, bint only_free) noexcept nogil:
    """The step's, in the trust region's norm."""
    cdef double total = 0
    cdef Py_ssize_t j
    for j in range(fit.rules.n):
        if not (only_free and fit.v[j].hold):
            total += (fit.v[j].scale * fit.v[j].step) ** 2
    return sqrt(total)


cdef inline void release(Fit* fit, int most) noexcept nogil:
    """Free the `DEPENDENT` variables, or the `CUT` too."""
    cdef Py_ssize_t j
    for j in range(fit.rules.n):
        if DEPENDENT <= fit.v[j].hold <= most:
            fit.v[j].hold = FREE
