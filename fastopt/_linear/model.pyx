"""A linear model's loss and gradient on some rows, with no Python in between."""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from scipy.linalg.cython_blas cimport dgemm, dgemv, sgemm, sgemv

from fastopt._kernels.passes cimport dot
from fastopt._kernels.address cimport address
from fastopt._linear cimport losses
from fastopt._linear.storage cimport add_outer, fetch_row, look_ahead, row_times
from fastopt._objective.strided cimport copy_row, strided

import numpy as np

cnp.import_array()

LOSSES = {
    "squared": losses.SQUARED,
    "huber": losses.HUBER,
    "logistic": losses.LOGISTIC,
    "softmax": losses.SOFTMAX,
    "poisson": losses.POISSON,
    "squared_hinge": losses.SQUARED_HINGE,
}

cdef enum:
    BLOCK_BYTES = 1 << 18    # dense rows are gathered into a block that stays in the cache
    SPARSE_BLOCK = 1 << 10
    BLOCKS_PER_SIGNAL = 64
    PASS_ROWS = 1 << 13      # in one evaluation of a pass over the data


cdef void multiply(
    bint back, real* X, int rows, int features, real* w, int classes, real* z
) noexcept nogil:
    """z = X @ w, or with `back`, w += X.T @ z. BLAS sees each array transposed."""
    cdef real one = 1, keep = back
    cdef int step = 1
    cdef real* source = z if back else w
    cdef real* target = w if back else z
    cdef int* wide = &features if back else &rows
    cdef int* inner = &rows if back else &features
    cdef char plain = b"N", of_vector = b"N" if back else b"T", of_matrix = b"T" if back else b"N"
    if real is float:
        gemv, gemm = sgemv, sgemm
    else:
        gemv, gemm = dgemv, dgemm
    if classes == 1:
        gemv(&of_vector, &features, &rows, &one, X, &features, source, &step, &keep, target, &step)
    else:
        gemm(
            &plain, &of_matrix, &classes, wide, inner,
            &one, source, &classes, X, &features, &keep, target, &classes,
        )


cdef inline Py_ssize_t row_at(Model m, Py_ssize_t k) noexcept nogil:
    return m.rows[k] if m.rows else k


cdef double add_block(Model m, real* w, real* g, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
    """Add the share of `n` of the batch's rows to `g`, and return their share of the loss."""
    cdef Task p = m.p
    cdef Py_ssize_t i, c, k = p.classes, size = p.features * k
    cdef real* z = <real*>m.margins
    cdef real* X = <real*>m.gathered
    cdef double f = 0, share = 1.0 / m.count
    if m.is_sparse:
        for i in range(n):
            if m.rows:
                look_ahead(p.sparse, &p.y, m.rows + first + i, m.count - first - i)
            row_times(p.sparse, row_at(m, first + i), <const real*>w, k, z + i * k)
    else:
        for i in range(n):
            if m.rows and first + i + 6 < m.count:
                fetch_row(&p.dense, &p.y, m.rows[first + i + 6], p.features)
            copy_row(&p.dense, row_at(m, first + i), X + i * p.features, p.features)
        multiply(False, X, n, p.features, w, k, z)
    for i in range(n):
        f += finish_row(&p, row_at(m, first + i), z + i * k, <const real*>w + size, share)
    if m.is_sparse:
        for i in range(n):
            add_outer(p.sparse, row_at(m, first + i), <const real*>z + i * k, k, g)
    else:
        multiply(True, X, n, p.features, g, k, z)
    if p.intercept:
        for i in range(n):
            for c in range(k):
                g[size + c] += z[i * k + c]
    return f


cdef int add_up(Model m, real* w, real* g) except -1 nogil:
    cdef Py_ssize_t j, first = 0, blocks = 0, size = m.p.features * m.p.classes
    cdef real l2 = <real>m.p.l2
    for j in range(size):
        g[j] = l2 * w[j]
    for j in range(m.p.intercept * m.p.classes):
        g[size + j] = 0
    m.f = dot(g, w, size, 1) / 2 if l2 else 0
    while first < m.count:
        m.f += add_block(m, w, g, first, min(m.block, m.count - first))
        first += m.block
        blocks += 1
        if blocks % BLOCKS_PER_SIGNAL == 0:
            with gil:
                PyErr_CheckSignals()
    return 0


cdef class Model(Rowwise):
    """A `Linear` objective, bound to checked arrays."""

    def __init__(self, spec, X, y, weights, layout, feed):
        super().__init__(layout, feed, PASS_ROWS)
        self.deterministic = True
        self.is_sparse = not isinstance(X, np.ndarray)
        self.total, self.p.features = X.shape
        self.p.classes = layout.size // (self.p.features + spec.intercept)
        self.p.loss, self.p.l2, self.p.delta = LOSSES[spec.loss], spec.l2, spec.delta
        self.p.intercept = spec.intercept
        self.p.y = strided(y)
        if weights is not None:
            self.p.weights = strided(weights)
        if self.is_sparse:
            self.p.sparse = Sparse(
                address(X.data), address(X.indices), address(X.indptr),
                X.data.itemsize == 8, X.indices.itemsize == 8,
            )
            self.block = SPARSE_BLOCK
        else:
            self.p.dense = strided(X)
            self.block = max(BLOCK_BYTES // (self.p.features * layout.dtype.itemsize), 1)
        self.block = min(self.block, max(self.total, 1), SPARSE_BLOCK)
        margins = np.empty(self.block * self.p.classes, layout.dtype)
        gathered = np.empty(self.block * self.p.features * (not self.is_sparse), layout.dtype)
        self.margins, self.gathered = address(margins), address(gathered)
        self.held = [X, y, weights, margins, gathered]

    cdef int evaluate(self, const char* x) except -1 nogil:
        self.prepare()
        if self.wide:
            add_up(self, <double*>x, <double*>self.g)
        else:
            add_up(self, <float*>x, <float*>self.g)
        self.tally()
        return 0
