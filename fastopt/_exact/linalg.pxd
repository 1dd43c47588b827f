from fastopt._kernels.passes cimport dot


cdef inline double inner(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    return dot(<double*>a, <double*>b, n, 1)


cdef inline void add_multiple(double* y, double a, const double* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        y[i] += a * x[i]


cdef inline Py_ssize_t triangle(Py_ssize_t n) noexcept nogil:
    """The entries in a lower triangle that is packed by rows, and so where its row n begins."""
    return n * (n + 1) // 2


cdef bint cholesky(const double* a, double* factor, Py_ssize_t n) noexcept nogil
cdef void equilibrate(double* a, double* scales, double* work, Py_ssize_t n) noexcept nogil
cdef void diagonalise(double* a, double* vectors, Py_ssize_t n) noexcept nogil
