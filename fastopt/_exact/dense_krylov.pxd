cimport cython

from fastopt._exact.krylov cimport Krylov


cdef enum:
    CHEAP = 20  # free variables, up to which the whole Hessian costs no more than these products


@cython.final
cdef class DenseKrylov(Krylov):
    cdef double[::1] factor  # Cholesky's, of the model

    cdef Py_ssize_t budget(self) noexcept nogil
    cdef bint is_worth_trying(self) noexcept nogil
    cdef bint give_up(self) noexcept nogil
    cdef double* softest(self) noexcept nogil
    cdef bint is_well_conditioned(self) noexcept nogil
