from fastopt._exact.iterate cimport Iterate, Secant, Step
from fastopt._exact.storage cimport Stored


cdef struct Memory:
    int oldest, count  # of the pairs in the ring
    double decay       # of the curvature along the path, since the reset
    double softest     # the least curvature s·y/s·s of any step so far, or 0 before the first
    bint fresh         # whether no curvature has been seen since the reset
    bint stale         # whether the newest pair's products with the others are still to be found


cdef class Model(Stored):
    cdef Iterate here
    cdef Memory* state

    cdef void reset(self) noexcept nogil
    cdef void restart(self) noexcept nogil
    cdef void assume(self, const double* inverse) noexcept nogil
    cdef void set_diagonal(self, Py_ssize_t i, double value) noexcept nogil
    cdef bint is_outdated(self, Step step) noexcept nogil
    cdef double* borrow_pair(self) noexcept nogil
    cdef double advance(self, double length) noexcept nogil
    cdef void update(self, Secant secant, double length) noexcept nogil
    cdef void solve(self, const double* slope, double* step) noexcept nogil
