"""The arrays of the result, which the problems fill in as they end."""

cimport numpy as cnp

import numpy as np

cnp.import_array()


cdef class Answers:
    """Takes over `x`, a new contiguous array. A problem's row of it is its start until it ends."""

    def __init__(self, x, bint hess_inv):
        self.x, self.jac, self.narrow = x, np.full_like(x, np.nan), x.dtype != float
        self.k, self.n = x.shape
        self.xs, self.jacs = cnp.PyArray_BYTES(self.x), cnp.PyArray_BYTES(self.jac)
        self.fun, self.verdicts = np.full(self.k, np.nan), np.zeros(self.k, np.uint8)
        self.nit, self.nfev, self.njev = [np.zeros(self.k, np.int64) for _ in range(3)]
        if hess_inv:
            self.hess_inv = np.full((self.k, self.n, self.n), np.nan)
            self.inverses = <double*>cnp.PyArray_DATA(self.hess_inv)

    cdef void read(self, Py_ssize_t problem, double* x) noexcept nogil:
        cdef Py_ssize_t i, at = problem * self.n
        for i in range(self.n):
            x[i] = (<float*>self.xs)[at + i] if self.narrow else (<double*>self.xs)[at + i]

    cdef void write(self, Py_ssize_t problem, const double* x, const double* g) noexcept nogil:
        cdef Py_ssize_t i, at = problem * self.n
        for i in range(self.n):
            if self.narrow:
                (<float*>self.xs)[at + i], (<float*>self.jacs)[at + i] = <float>x[i], <float>g[i]
            else:
                (<double*>self.xs)[at + i], (<double*>self.jacs)[at + i] = x[i], g[i]
