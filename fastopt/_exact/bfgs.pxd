cimport cython

from fastopt._exact.model cimport Model


@cython.final
cdef class DenseBFGS(Model):
    cdef double* inverse  # its lower triangle, packed by rows
    cdef double* vectors
    cdef double* decoupled

    cdef double* entry(self, Py_ssize_t i, Py_ssize_t j) noexcept nogil
    cdef void adopt(self, const double* basis, const double* curvatures) noexcept nogil
    cdef void learn(self, const double* s, const double* y) noexcept nogil
    cdef void decouple(self, Py_ssize_t k) noexcept nogil
    cdef void publish(self) noexcept nogil
