cimport cython

from fastopt._exact.iterate cimport Aim, Iterate, Secant
from fastopt._exact.storage cimport Stored

cdef enum:
    DENSE = 200  # up to this many variables, whole matrices are kept


cdef struct Memory:
    int oldest, count  # of the pairs in the ring
    double decay       # of the curvature along the path, since the reset
    bint fresh         # whether no curvature has been seen since the reset
    bint stale         # whether the newest pair's products with the others are still to be found


cdef class Model(Stored):
    cdef Iterate here
    cdef Memory* state

    cdef void reset(self) noexcept nogil
    cdef bint is_outdated(self, Aim aim) noexcept nogil
    cdef double* spare(self) noexcept nogil
    cdef double advance(self, double step) noexcept nogil
    cdef void update(self, Secant secant, double step) noexcept nogil
    cdef void solve(self, const double* slope, double* step) noexcept nogil


@cython.final
cdef class DenseBFGS(Model):
    cdef double* inverse
    cdef double* vectors
    cdef double* decoupled

    cdef void decouple(self, Py_ssize_t k) noexcept nogil
    cdef void publish(self) noexcept nogil


cdef class LimitedBFGS(Model):
    cdef int memory
    cdef double* products
    cdef double* alpha

    cdef double* product(self, int older, int newer) noexcept nogil
    cdef void overlap(self, const double* slope) noexcept nogil
