cimport cython

from fastopt._exact.model cimport Model


@cython.final
cdef class LimitedBFGS(Model):
    cdef int memory
    cdef double* products
    cdef double* alpha

    cdef double* product(self, int older, int newer) noexcept nogil
    cdef void overlap(self, const double* slope) noexcept nogil
