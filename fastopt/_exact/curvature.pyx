"""Quasi-Newton models of the inverse Hessian: dense BFGS, and limited-memory BFGS."""

cimport cython
from libc.float cimport DBL_EPSILON, DBL_MAX, DBL_MIN
from libc.math cimport fabs, isfinite, sqrt
from libc.string cimport memset

from fastopt._exact.iterate cimport address
from fastopt._exact.linalg cimport add_multiple, inner
from fastopt._kernels.jobs cimport PEAKS, pair

import numpy as np

cdef double FIRST_STEP = 0.5  # of the variables' sizes: a whole one would land a variable on 0
cdef double WARY = 0.1  # the same, once the run has progress to lose, or with limited memory
cdef double SOFTENING = 4  # the most that one update scales the dense inverse up by
cdef double TREND = 10  # the most that values of f may correct a measured curvature by
cdef double ABSURD = 1e4  # a step, in the variables' sizes, that only a plateau just left explains
cdef double WALL = 1e-3  # the share of the level that a step down a steep wall gains, at least
cdef double OUTDATED = 0.1  # how far the curvature may decay before the model's memory misleads


cdef class Model(Stored):
    """An inverse Hessian over the variables that are not held. It keeps `diagonal` up to date."""

    cdef void reset(self) noexcept nogil:
        """Forget all curvature: start diagonal in the variables' sizes."""
        cdef double* size = self.here.v.size
        cdef double steepest = 0
        cdef Py_ssize_t i
        for i in range(self.here.n):
            steepest = max(steepest, fabs(self.here.v.slope[i]) * size[i])
        cdef double share = WARY if self.here.fallen() or self.here.n > DENSE else FIRST_STEP
        share /= steepest or self.here.height() or 1
        for i in range(self.here.n):
            self.here.v.diagonal[i] = min(max(share * size[i] * size[i], DBL_MIN), DBL_MAX)
        self.state[0] = Memory(0, 0, 1, True, False)

    cdef bint is_outdated(self, Aim aim) noexcept nogil:
        """Whether to restart, and not take this step.

        After a steep wall, a dense model stays far too stiff in most directions. It then makes up
        for that with long steps in the others, which fling apart a cluster of atoms.
        """
        cdef double longest = WARY if self.state.decay < OUTDATED else ABSURD
        return aim.stretch > longest and not self.state.fresh

    cdef double* spare(self) noexcept nogil:
        """Two vectors, a stride apart, that are free to use until the next `advance`."""
        return NULL

    cdef double advance(self, double step) noexcept nogil:
        """Move the iterate to its point, and learn from that. Returns the distance moved.

        `step` is the multiple of the model's own step that led there, or 0.
        """
        cdef double* s = self.spare()
        cdef Secant secant = self.here.accept(s, s + self.here.v.stride)
        cdef bint finite = isfinite(secant.yDy / secant.sy) and isfinite(1 / secant.sBs)
        if finite and secant.yDy > 0 and secant.sy > DBL_EPSILON * fabs(secant.descent):
            self.update(secant, step)
            self.state.fresh = False
        return sqrt(secant.ss)

    cdef void update(self, Secant secant, double step) noexcept nogil:
        """Learn from the pair in the spare vectors."""

    cdef void solve(self, const double* slope, double* step) noexcept nogil:
        """step = −H·slope."""

    def begin(self, x, double f, g):
        """Stand at an evaluated x, with no curvature. Returns the diagonal."""
        cdef Py_ssize_t n = self.here.n
        self.here.load(address(x, n), f, address(g, n), f, address(x, n))
        self.reset()
        return self.here.view(self.here.v.diagonal)

    def move(self, x, double f, g, double step=0):
        """Move to an evaluated x."""
        self.here.view(self.here.v.point)[:] = x
        self.here.receive(f, address(g, self.here.n))
        self.advance(step)

    def step(self, slope):
        """−H·slope."""
        result = np.empty(self.here.n)
        self.solve(address(slope, self.here.n), <double*>address(result, self.here.n))
        return result


@cython.final
cdef class DenseBFGS(Model):
    """Yuan's (1991) BFGS, with restricted self-scaling (Oren and Spedicato, 1976)."""

    def __init__(self, Iterate here):
        cdef Py_ssize_t n = here.n, stride = here.v.stride
        self.here = here
        self.state = <Memory*>self.reserve(sizeof(Memory), 4 * stride + n * n)
        self.vectors, self.decoupled = self.take(3 * stride), self.take(stride)
        self.inverse = self.take(n * n)

    cdef void reset(self) noexcept nogil:
        cdef Py_ssize_t i, n = self.here.n
        Model.reset(self)
        memset(self.inverse, 0, n * n * sizeof(double))
        for i in range(n):
            self.inverse[i * n + i] = self.here.v.diagonal[i]

    cdef double* spare(self) noexcept nogil:
        return self.vectors

    cdef void update(self, Secant secant, double step) noexcept nogil:
        cdef Py_ssize_t i, j, n = self.here.n
        cdef double* s = self.vectors
        cdef double* y = s + self.here.v.stride
        cdef double* u = y + self.here.v.stride
        for i in range(n):
            u[i] = inner(self.inverse + i * n, y, n) / secant.sy
        cdef double softness = inner(u, y, n)
        # BFGS is slow to correct a curvature that is too high, so the whole model is softened.
        cdef double factor = sqrt(-step * secant.descent / secant.sy / softness)
        factor = min(factor, SOFTENING) if factor > 1 else 1
        # s·y is the mean curvature along the step. The fall tells how that changed by its end.
        cdef double trend = 1
        if secant.sy > 1e3 * self.here.noise():
            trend = 2 * (secant.fall + secant.descent + secant.sy) / secant.sy
            trend = min(max(trend, 1 / TREND), TREND)
        if secant.fall > WALL * self.here.level():  # among kinks, the trend is only noise
            self.state.decay *= trend
        cdef double along = (1 / trend + factor * softness) / secant.sy / 2
        for i in range(n):
            u[i] = along * s[i] - factor * u[i]
        for i in range(n):
            for j in range(n):
                self.inverse[i * n + j] *= factor
                self.inverse[i * n + j] += s[i] * u[j] + u[i] * s[j]
        self.publish()

    cdef void solve(self, const double* slope, double* step) noexcept nogil:
        cdef Py_ssize_t i, n = self.here.n
        for i in range(n):
            if self.here.v.held[i] and not self.decoupled[i]:
                self.decouple(i)
            self.decoupled[i] = self.here.v.held[i]
        for i in range(n):
            step[i] = -inner(self.inverse + i * n, slope, n)

    cdef void decouple(self, Py_ssize_t k) noexcept nogil:
        """With x[k] held, the inverse over the other variables is a Schur complement."""
        cdef Py_ssize_t i, n = self.here.n
        cdef double* row = self.inverse + k * n
        for i in range(n):
            if i != k and row[k] > 0:
                add_multiple(self.inverse + i * n, -row[i] / row[k], row, n)
        for i in range(n):
            if i != k:
                row[i] = self.inverse[i * n + k] = 0
        self.publish()

    cdef void publish(self) noexcept nogil:
        """Copy out the diagonal, except where rounding has ruined it."""
        cdef Py_ssize_t i, n = self.here.n
        for i in range(n):
            if 0 < self.inverse[i * n + i] <= DBL_MAX:
                self.here.v.diagonal[i] = self.inverse[i * n + i]


cdef class LimitedBFGS(Model):
    """L-BFGS (Nocedal, 1980) on a diagonal that is updated as by Gilbert and Lemaréchal (1989).

    The two loops of the recursion run on the pairs' inner products, which are kept, so a solve
    is three passes over memory however many pairs there are.
    """

    def __init__(self, Iterate here, int memory):
        cdef int slots = max(memory, 1)
        cdef Py_ssize_t ring = 2 * slots * here.v.stride
        self.here, self.memory, here.v.slots = here, memory, slots
        self.state = <Memory*>self.reserve(sizeof(Memory), ring + (slots + <Py_ssize_t>2) * slots)
        here.v.pairs, here.v.weights = self.take(ring), self.take(slots)
        self.alpha, self.products = self.take(slots), self.take(<Py_ssize_t>slots * slots)

    cdef double* spare(self) noexcept nogil:
        """The next pair's place in the ring. When that is full, it costs the oldest pair."""
        if self.state.stale:
            self.overlap(self.here.v.slope)
        if self.state.count == self.here.v.slots:
            self.state.oldest = (self.state.oldest + 1) % self.here.v.slots
            self.state.count -= 1
        self.here.v.oldest = self.state.oldest
        return pair(&self.here.v, self.state.count)

    cdef void update(self, Secant secant, double step) noexcept nogil:
        self.here.v.a, self.here.v.b = secant.yDy / secant.sy, 1 / secant.sy
        self.here.v.c = 1 / secant.sBs
        self.here.run(self.here.tasks.rescale, 0)
        if self.memory:
            self.state.count += 1
            self.state.stale = True

    cdef double* product(self, int older, int newer) noexcept nogil:
        """Where s·y is kept, for one pair's s and the y of that pair or a newer one."""
        cdef Py_ssize_t slots = self.here.v.slots, oldest = self.state.oldest
        return self.products + (oldest + older) % slots * slots + (oldest + newer) % slots

    cdef void overlap(self, const double* slope) noexcept nogil:
        """Set `alpha` to each s·slope. The same pass finds the newest pair's products."""
        cdef int k, count = self.state.count
        self.here.v.source, self.here.v.oldest, self.here.v.count = slope, self.state.oldest, count
        if count:
            self.here.run(self.here.tasks.overlap, 2 * count)
        for k in range(count):
            self.alpha[k] = self.here.sums[PEAKS + 2 * k]
            self.product(k, count - 1)[0] = self.here.sums[PEAKS + 2 * k + 1]
        self.state.stale = False

    cdef void solve(self, const double* slope, double* step) noexcept nogil:
        cdef double* weights = self.here.v.weights
        cdef double beta
        cdef int j, k, count = self.state.count
        self.overlap(slope)
        for k in range(count - 1, -1, -1):
            for j in range(k + 1, count):
                self.alpha[k] -= self.alpha[j] * self.product(k, j)[0]
            self.alpha[k] /= self.product(k, k)[0]
            weights[k] = self.alpha[k]
        self.here.v.target = step
        self.here.run(self.here.tasks.precondition, count)
        for k in range(count):
            beta = self.here.sums[PEAKS + k]
            for j in range(k):
                beta += weights[j] * self.product(j, k)[0]
            weights[k] = -self.alpha[k] - beta / self.product(k, k)[0]
        if count:
            self.here.run(self.here.tasks.correct, 0)
