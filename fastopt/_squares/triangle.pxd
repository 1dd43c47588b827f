from fastopt._squares.fit cimport Fit
from fastopt._squares.system cimport System


cdef class Triangle(System):
    cdef void read_gradient(self, Fit* fit) noexcept nogil
    cdef bint write_inverse(self, Fit* fit, double* inverse) noexcept nogil
