"""A method's steps in the variables of a `Basis`: x = matrix·y, and y = scale·z."""

from fastopt._kernels.address cimport address
from fastopt._kernels.scalars cimport real

import numpy as np


cdef class Whitening:
    """The direction scales its own steps. Where a bound or l1 acts, y is x, so it minds those too.

    A step leaves its starting point in `z`, and the penalised gradient there in `slope`.
    """

    def __init__(self, Direction direction, basis):
        dtype = direction.parameters.vector.dtype
        self.direction, self.size = direction, len(basis.scale)
        self.rows, self.columns = basis.matrix.copy(), basis.matrix.T.copy()
        self.inverse_columns = basis.inverse.T.copy()
        self.scale, self.decay = basis.scale, direction.regulariser.decay_weights()
        self.sums, self.vectors = np.empty(self.size), np.empty((3, self.size), dtype)
        self.z, self.slope = address(self.vectors[0]), address(self.vectors[1])
        self.work = address(self.vectors[2])
        direction.precondition(basis.scale.astype(dtype))

    cdef int propose(self, char* x, char* g, char* out, double rate) except -1 nogil:
        """As `Direction.propose`."""
        if self.direction.parameters.own.wide:
            return step(self, <double*>x, <double*>g, <double*>out, rate)
        return step(self, <float*>x, <float*>g, <float*>out, rate)


cdef inline int step(Whitening self, real* x, real* g, real* out, double rate) except -1 nogil:
    cdef real* y = <real*>self.z
    cdef real* slope = <real*>self.slope
    cdef real* work = <real*>self.work
    cdef Py_ssize_t i
    multiply(self, &self.inverse_columns[0, 0], x, y)
    # Weight decay acts on x. The direction will add it as if it acted on y.
    for i in range(self.size):
        work[i] = g[i] + <real>self.decay[i] * x[i]
    multiply(self, &self.rows[0, 0], work, slope)
    for i in range(self.size):
        slope[i] -= <real>self.decay[i] * y[i]
    self.direction.propose(<char*>y, <char*>slope, <char*>work, rate)
    multiply(self, &self.columns[0, 0], work, out)
    self.direction.regulariser.write_residual(<char*>y, <char*>slope, <char*>work, False)
    for i in range(self.size):
        y[i], slope[i] = y[i] / <real>self.scale[i], work[i] * <real>self.scale[i]
    return 0


cdef inline void multiply(Whitening self, const double* columns, real* v, real* out) noexcept nogil:
    """out = Σ v[j]·columns[j]. Unlike BLAS, it sums in the same order on every machine."""
    cdef Py_ssize_t i, j, n = self.size
    cdef double* sums = &self.sums[0]
    cdef double weight
    for i in range(n):
        sums[i] = 0
    for j in range(n):
        weight = v[j]
        for i in range(n):
            sums[i] += weight * columns[j * n + i]
    for i in range(n):
        out[i] = <real>sums[i]
