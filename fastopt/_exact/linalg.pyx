"""Symmetric n × n matrices, stored by rows. Unlike LAPACK's, these give the same bits anywhere."""

from libc.float cimport DBL_EPSILON
from libc.math cimport copysign, fabs, sqrt

cdef int SWEEPS = 30  # either iteration needs about 10


cdef bint cholesky(const double* a, double* factor, Py_ssize_t n) noexcept nogil:
    """Both are packed lower triangles. Returns whether `a` is positive definite."""
    cdef Py_ssize_t i, j
    cdef double* row
    for i in range(n):
        row = factor + triangle(i)
        for j in range(i + 1):
            row[j] = a[triangle(i) + j] - inner(row, factor + triangle(j), j)
            if j < i:
                row[j] /= factor[triangle(j) + j]
        if not row[i] > 0:
            return False
        row[i] = sqrt(row[i])
    return True


cdef void equilibrate(double* a, double* scales, double* work, Py_ssize_t n) noexcept nogil:
    """Scale rows and columns alike until each peaks near 1 (Ruiz, 2001), and `scales` with them."""
    cdef Py_ssize_t i, j
    cdef double largest
    cdef bint balanced
    for _ in range(SWEEPS):
        balanced = True
        for i in range(n):
            largest = 0
            for j in range(n):
                largest = max(largest, fabs(a[i * n + j]))
            work[i] = 1 / sqrt(largest) if largest else 1
            balanced &= 0.9 < work[i] < 1.1
        if balanced:
            return
        for i in range(n):
            scales[i] *= work[i]
            for j in range(n):
                a[i * n + j] = a[i * n + j] * work[min(i, j)] * work[max(i, j)]


cdef inline void rotate(double* p, double* q, double c, double s, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        p[i], q[i] = c * p[i] - s * q[i], s * p[i] + c * q[i]


cdef void diagonalise(double* a, double* vectors, Py_ssize_t n) noexcept nogil:
    """Jacobi's method, for an equilibrated matrix.

    It leaves the eigenvalues on the diagonal of `a`. The rows of `vectors` are the basis in which
    `a` is given, and they are rotated into its eigenvectors.
    """
    cdef Py_ssize_t i, p, q
    cdef double off, first, second, theta, t, c
    cdef bint rotated
    for _ in range(SWEEPS):
        rotated = False
        for p in range(n):
            for q in range(p + 1, n):
                off, first, second = a[p * n + q], a[p * n + p], a[q * n + q]
                if not fabs(off) > DBL_EPSILON + 1e-10 * sqrt(fabs(first * second)):
                    continue
                theta = (second - first) / (2 * off)
                t = copysign(1, theta) / (fabs(theta) + sqrt(theta * theta + 1))
                c, rotated = 1 / sqrt(t * t + 1), True
                rotate(a + p * n, a + q * n, c, t * c, n)
                rotate(vectors + p * n, vectors + q * n, c, t * c, n)
                a[p * n + p], a[q * n + q] = first - t * off, second + t * off
                a[p * n + q] = a[q * n + p] = 0
                for i in range(n):
                    a[i * n + p], a[i * n + q] = a[p * n + i], a[q * n + i]
        if not rotated:
            return
