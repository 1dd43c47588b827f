"""Takes a block of rows into the triangular factor of one QR factorisation."""

from libc.math cimport sqrt
from scipy.linalg.cython_blas cimport daxpy, ddot
from scipy.linalg.cython_lapack cimport dtpqrt

cdef int PANEL = 32  # columns that LAPACK takes at a time. Its set-up pays only for several panels.
cdef int ONE = 1


cdef Py_ssize_t room(int width) noexcept nogil:
    """The entries that `upper` needs: the triangle's, and work space."""
    return <Py_ssize_t>width * (width + 2 * PANEL)


cdef void update(double* upper, double* block, int rows, int width) noexcept nogil:
    """Both are stored by columns, and the block is overwritten. The last pivot is not wanted."""
    cdef int info, zero = 0
    cdef double* work = upper + <Py_ssize_t>width * width
    if width <= PANEL:
        reflect(upper, block, rows, width)
    else:
        dtpqrt(
            &rows, &width, &zero, &PANEL, upper, &width, block, &rows, work, &PANEL,
            work + PANEL * width, &info,
        )


cdef void reflect(double* upper, double* block, int rows, int width) noexcept nogil:
    """Householder's reflections, a column at a time. The pivots stay positive."""
    cdef int j, k
    cdef double old, new, square, product, entry, share
    cdef double* column
    for j in range(width - 1):
        column, old = block + j * rows, upper[j * width + j]
        square = ddot(&rows, column, &ONE, column, &ONE)
        if not square:
            continue
        new = upper[j * width + j] = sqrt(old * old + square)
        for k in range(j + 1, width):
            entry, product = upper[k * width + j], ddot(&rows, column, &ONE, block + k * rows, &ONE)
            upper[k * width + j] = (old * entry + product) / new
            share = -(entry + upper[k * width + j]) / (old + new)
            if j < width - 2:
                daxpy(&rows, &share, column, &ONE, block + k * rows, &ONE)
