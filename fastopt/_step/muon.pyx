"""Muon's direction: each matrix's momentum, orthogonalised. Other arrays step by Adam.

A matrix takes the usual `update` pass twice, so clipping, decay, `l1`, bounds and units act as
they do for any rule. The first pass advances the momentum and leaves the raw direction in a
scratch matrix. The second, after the Newton–Schulz iteration, moves along what is there.
"""

from libc.math cimport isfinite, sqrt

from fastopt._kernels.address cimport address
from fastopt._kernels.passes cimport pulled, stepped
from fastopt._kernels.rules cimport Rule, average
from fastopt._kernels.scalars cimport real
from fastopt._kernels.spans cimport Affine, Kernel, Pass, Span, Step
from fastopt._step.elementwise cimport Elementwise
from fastopt._step.parameters cimport Parameters
from fastopt._step.regulariser cimport Regulariser

import contextvars

import numpy as np

from fastopt._input.checks import Default

cdef double ADAMS_RMS = 0.2       # of a typical step of Adam's, in units of the rate
cdef double SHRINK = 2.0 ** -600  # brings any square of a double into range
cdef double TINY = 1e-30          # the least divisor, whose inverse is finite in float32


cdef inline void accumulate(
    const Rule* r, const Affine* affine, real* x, real* g, real* m, real* d, Py_ssize_t n
) noexcept nogil:
    """`m_gain` is the momentum's share of the direction: all of it, unless Nesterov's."""
    cdef Affine a = affine[0]
    cdef double momentum = r.beta1, share = r.m_gain
    cdef real slope
    cdef Py_ssize_t i
    for i in range(n):
        slope = pulled(&a, x[i], g[i])
        m[i] = average(m[i], slope, momentum)
        d[i] = average(m[i], slope, share)


cdef inline void move(
    const Affine* affine, real* x, real* out, real* d, Py_ssize_t n
) noexcept nogil:
    cdef Affine a = affine[0]
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = stepped(&a, x[i], d[i])


cdef void accumulate_float(
    const Rule* r, const Affine* a, void* x, void* out, void* g, void* m, void* d, void* unused,
    Py_ssize_t n
) noexcept nogil:
    accumulate(r, a, <float*>(x if x else out), <float*>g, <float*>m, <float*>d, n)


cdef void accumulate_double(
    const Rule* r, const Affine* a, void* x, void* out, void* g, void* m, void* d, void* unused,
    Py_ssize_t n
) noexcept nogil:
    accumulate(r, a, <double*>(x if x else out), <double*>g, <double*>m, <double*>d, n)


cdef void move_float(
    const Rule* r, const Affine* a, void* x, void* out, void* g, void* m, void* d, void* unused,
    Py_ssize_t n
) noexcept nogil:
    move(a, <float*>(x if x else out), <float*>out, <float*>d, n)


cdef void move_double(
    const Rule* r, const Affine* a, void* x, void* out, void* g, void* m, void* d, void* unused,
    Py_ssize_t n
) noexcept nogil:
    move(a, <double*>(x if x else out), <double*>out, <double*>d, n)


cdef Kernel ACCUMULATE, MOVE
ACCUMULATE.sweep[0], ACCUMULATE.sweep[1] = accumulate_float, accumulate_double
MOVE.sweep[0], MOVE.sweep[1] = move_float, move_double


def is_matrix(leaf):
    return len(leaf.shape) == 2 and 0 not in leaf.shape


cdef class Matrix:
    """One matrix's views of the scratch memory, which all the matrices share.

    The iteration commutes with transposing, so it takes the memory in whichever order it lies.
    """

    cdef object X, Y, gram, polynomial, diagonal
    cdef bint tall, is_complex
    cdef double gain

    def __init__(self, shape, dtype, scratch):
        side = min(shape)
        self.X, self.Y, self.gram, self.polynomial = [
            np.ndarray(form, dtype, memory)
            for form, memory in zip([shape, shape, (side, side), (side, side)], scratch)
        ]
        self.diagonal = self.polynomial.reshape(-1)[::side + 1]
        self.tall, self.is_complex = shape[0] > shape[1], dtype.kind == "c"
        self.gain = ADAMS_RMS * sqrt(max(shape))

    def orthogonalise(self, double norm, coefficients, int steps):
        """Newton–Schulz: `X ← (a + b·A + c·A²)·X` with `A = X·Xᴴ`, taken on the shorter side.

        The result is left in `X`. NumPy's BLAS is used, as SciPy's would be a second pool of
        threads to compete with `fun`'s. A real array times its own transpose costs it half.
        """
        a, b, c = coefficients
        A, P = self.gram, self.polynomial
        X, Y = (self.Y, self.X) if steps % 2 else (self.X, self.Y)
        np.multiply(self.X, 1 / norm, X)
        for k in range(steps):
            gain = self.gain if k == steps - 1 else 1.0
            adjoint = (np.conjugate(X, Y) if self.is_complex else X).T
            if self.tall:
                np.matmul(adjoint, X, A)
            else:
                np.matmul(X, adjoint, A)
            np.matmul(A, A if self.is_complex else A.T, P)
            P *= gain * c
            A *= gain * b
            P += A
            self.diagonal += gain * a
            if self.tall:
                np.matmul(X, P, Y)
            else:
                np.matmul(P, X, Y)
            X, Y = Y, X


cdef class Orthogonalised(Elementwise):
    """Adam's state, in which a matrix keeps its momentum as `m` and leaves `v` alone.

    Each leaf must be a span of its own. A step allocates no array and runs no Python code, so
    nothing can interrupt it half done.
    """

    cdef list matrices
    cdef object method, quietly
    cdef Rule averaging

    def __init__(self, method, Regulariser regulariser, double clip_norm):
        super().__init__(method.rule(), regulariser, clip_norm)
        cdef Parameters p = self.parameters
        kinds = []
        for k, leaf in enumerate(p.leaves):
            if is_matrix(leaf):
                p.own[k].slots[1] = NULL  # this marks the span, wherever it is copied
                dtype = np.result_type(leaf.dtype, "d" if p.own[k].wide else "f")
                kinds.append((leaf.shape[::-1 if leaf.order == "F" else 1], dtype))
        whole = max([rows * cols * dtype.itemsize for (rows, cols), dtype in kinds], default=0)
        square = max([min(shape) ** 2 * dtype.itemsize for shape, dtype in kinds], default=0)
        scratch = [np.zeros(size, np.uint8) for size in (whole, whole, square, square)]
        self.matrices = [Matrix(shape, dtype, scratch) for shape, dtype in kinds]
        self.method = method
        self.averaging.beta1 = method.momentum
        self.averaging.m_gain = method.momentum if method.nesterov else 1
        if kinds:
            self.memory = method.momentum
        with np.errstate(all="ignore"):
            self.quietly = contextvars.copy_context().run

    cdef void apply(self, double rate) noexcept nogil:
        self.prepare(rate)
        with gil:
            self.update()
        self.parameters.team.end_turn()

    cdef int update(self) except -1:
        cdef Parameters p = self.parameters
        cdef Span span
        cdef Py_ssize_t k
        matrices = iter(self.matrices)
        for k in range(p.count):
            span = p.spans[k]
            span.offset = 0
            matrix = next(matrices) if span.slots[0] and span.slots[1] == NULL else None
            if span.size and matrix is not None:
                self.update_matrix(matrix, span)
            else:
                self.run(p.passes.update, &self.step, &span)
        return 0

    cdef int update_matrix(self, Matrix matrix, Span span) except -1:
        cdef Pass update = self.parameters.passes.update
        cdef Step step = self.step
        span.slots[1] = address(matrix.X)
        cdef Span first = span
        first.out = address(matrix.Y)  # x is not to move yet
        first.out_copy = first.g_copy = NULL
        step.kernel, step.rule = &ACCUMULATE, self.averaging
        self.run(update, &step, &first)

        method = self.method
        cdef double eps = method.eps * (1 if isinstance(method.eps, Default) else step.unit)
        norm = max(self.norm(span), eps, TINY)
        self.quietly(matrix.orthogonalise, norm, method.ns_coefficients, method.ns_steps)
        step.kernel = &MOVE
        self.run(update, &step, &span)
        return 0

    cdef double norm(self, Span span) noexcept:
        """The Frobenius norm of the raw direction."""
        cdef Step step
        span.g, step.clip, step.spares = span.slots[1], 1, False
        cdef double squares = self.run(self.parameters.passes.squares, &step, &span)
        if not isfinite(squares):
            step.clip = SHRINK
            squares = self.run(self.parameters.passes.squares, &step, &span)
        return sqrt(squares) / step.clip

    cdef double run(self, Pass work, const Step* step, const Span* span) noexcept:
        cdef Parameters p = self.parameters
        p.team.run(work, work != p.passes.update, step, span, 1, p.sums)
        return p.sums[0]
