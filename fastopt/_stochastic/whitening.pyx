"""A method's steps in the variables of a `Basis`: x = matrix·y, and y = scale·z."""

from libc.string cimport memcpy

from fastopt._kernels.address cimport address
from fastopt._kernels.scalars cimport real

import numpy as np

from fastopt._stochastic.scaling import Standardising

cdef enum Way:
    COORDINATES  # from x to y
    PUSH         # from y to x
    PULL         # from a gradient in x to one in y


cdef class Whitening:
    """The direction scales its own steps. Where a bound or l1 acts, y is x, so it minds those too.

    A step leaves its starting point in `z`, and the penalised gradient there in `slope`.
    """

    def __init__(self, Direction direction, basis):
        dtype = direction.parameters.vector.dtype
        self.direction, self.size = direction, len(basis.scale)
        self.shifts = isinstance(basis, Standardising)
        if self.shifts:
            self.means = basis.means
        else:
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
    convert(self, COORDINATES, x, y)
    # Weight decay acts on x. The direction will add it as if it acted on y.
    for i in range(self.size):
        work[i] = g[i] + <real>self.decay[i] * x[i]
    convert(self, PULL, work, slope)
    for i in range(self.size):
        slope[i] -= <real>self.decay[i] * y[i]
    self.direction.propose(<char*>y, <char*>slope, <char*>work, rate)
    convert(self, PUSH, work, out)
    self.direction.regulariser.write_residual(<char*>y, <char*>slope, <char*>work, False)
    for i in range(self.size):
        y[i], slope[i] = y[i] / <real>self.scale[i], work[i] * <real>self.scale[i]
    return 0


cdef inline void convert(Whitening self, Way way, real* v, real* out) noexcept nogil:
    if self.shifts:
        shift(self, way, v, out)
    elif way == COORDINATES:
        multiply(self, &self.inverse_columns[0, 0], v, out)
    else:
        multiply(self, &self.rows[0, 0] if way == PULL else &self.columns[0, 0], v, out)


cdef inline void shift(Whitening self, Way way, real* v, real* out) noexcept nogil:
    """Only the last row, the intercepts, is mixed with the others."""
    cdef Py_ssize_t j, c, width = self.means.shape[0], k = self.size // width, last = self.size - k
    cdef double total
    memcpy(out, v, self.size * sizeof(real))
    for c in range(k):
        if way == PULL:
            for j in range(width):
                out[j * k + c] = <real>(v[j * k + c] - self.means[j] * v[last + c])
            continue
        total = 0
        for j in range(width):
            total += self.means[j] * v[j * k + c]
        out[last + c] = <real>(v[last + c] + (total if way == COORDINATES else -total))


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
