"""A linear model's loss and gradient on some rows, with no Python in between."""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals

from fastopt._kernels.passes cimport dot
from fastopt._kernels.address cimport address
from fastopt._kernels.scalars cimport real
from fastopt._linear cimport losses
from fastopt._linear.blocks cimport Block, backward, finish_row, forward, gather, row_at
from fastopt._linear.storage cimport Sparse
from fastopt._objective.strided cimport strided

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


cdef double add_block(Model m, real* w, real* g, Block b) noexcept nogil:
    """Add a block's share to `g`, and return its share of the loss."""
    cdef Task p = m.p
    cdef real* z = <real*>m.margins
    cdef real* X = gather(&p, b, <real*>m.gathered)
    cdef const real* bias = w + p.features * p.classes
    cdef double f = 0, share = 1.0 / m.count
    cdef Py_ssize_t i
    forward(&p, b, X, w, z)
    for i in range(b.count):
        f += finish_row(&p, row_at(b, i), z + i * p.classes, bias, share)
    backward(&p, b, X, z, g)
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
        m.f += add_block(m, w, g, Block(m.rows, first, min(m.block, m.count - first), m.count))
        first += m.block
        blocks += 1
        if blocks % BLOCKS_PER_SIGNAL == 0:
            with gil:
                PyErr_CheckSignals()
    return 0


cdef class Model(Rowwise):
    """A `Linear` objective, bound to checked arrays.

    `gram` is the mean Gram matrix of its rows less a shift, and that shift, if a run formed it.
    """

    def __init__(self, spec, X, y, weights, double mean_weight, layout, feed):
        super().__init__(layout, feed, PASS_ROWS)
        self.spec, self.X, self.deterministic = spec, X, True
        cdef bint is_sparse = not isinstance(X, np.ndarray)
        self.total, self.p.features = X.shape
        self.p.classes = layout.size // (self.p.features + spec.intercept)
        self.p.loss, self.p.l2, self.p.delta = LOSSES[spec.loss], spec.l2, spec.delta
        self.p.intercept, self.p.mean_weight = spec.intercept, mean_weight
        self.p.y = strided(y)
        if weights is not None:
            self.p.weights = strided(weights)
        if is_sparse:
            self.p.sparse = Sparse(
                address(X.data), address(X.indices), address(X.indptr), X.data.size,
                X.data.itemsize == 8, X.indices.itemsize == 8,
            )
            self.block = SPARSE_BLOCK
        else:
            self.p.dense = strided(X)
            self.block = max(BLOCK_BYTES // (self.p.features * layout.dtype.itemsize), 1)
        self.block = min(self.block, max(self.total, 1), SPARSE_BLOCK)
        self.held = [y, weights]

    cdef int allocate(self) except -1:
        """Newton's finish never needs this room."""
        cdef Py_ssize_t margins = self.block * self.p.classes
        cdef Py_ssize_t gathered = self.block * self.p.features * (self.p.dense.data != NULL)
        self.held.append(room := np.empty(margins + gathered, self.layout.dtype))
        self.margins = address(room)
        self.gathered = self.margins + margins * <Py_ssize_t>room.itemsize
        return 0

    def save(self):
        return {**super().save(), "mean_weight": self.p.mean_weight}

    def load(self, saved):
        """A run keeps the divisor that it began with. Format 1 had none."""
        super().load(saved)
        self.p.mean_weight = saved.get("mean_weight", 1.0)

    cdef int evaluate(self, const char* x) except -1 nogil:
        self.prepare()
        if self.margins == NULL:
            with gil:
                self.allocate()
        if self.wide:
            add_up(self, <double*>x, <double*>self.g)
        else:
            add_up(self, <float*>x, <float*>self.g)
        self.tally()
        return 0
