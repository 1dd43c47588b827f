from libc.stdint cimport int64_t


cdef class Answers:
    cdef readonly object x, jac, hess_inv
    cdef readonly double[::1] fun
    cdef readonly int64_t[::1] nit, nfev, njev
    cdef readonly unsigned char[::1] verdicts
    cdef readonly Py_ssize_t k, n
    cdef bint narrow
    cdef char* xs
    cdef char* jacs
    cdef double* inverses

    cdef void read(self, Py_ssize_t problem, double* x) noexcept nogil
    cdef void write(self, Py_ssize_t problem, const double* x, const double* g) noexcept nogil
