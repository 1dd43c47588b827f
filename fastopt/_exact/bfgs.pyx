"""Yuan's (1991) BFGS on a dense inverse, with self-scaling (Oren and Spedicato, 1976)."""

cimport cython
from libc.float cimport DBL_MAX
from libc.math cimport sqrt
from libc.string cimport memcpy, memset

from fastopt._exact.iterate cimport Iterate, Secant
from fastopt._exact.linalg cimport add_multiple, inner, triangle
from fastopt._exact.model cimport Memory

cdef double SOFTENING = 4  # the most that one update scales the inverse up by
cdef double TREND = 10  # the most that values of f may correct a measured curvature by
cdef double WALL = 1e-3  # the share of the level that a step down a steep wall gains, at least


@cython.final
cdef class DenseBFGS(Model):
    def __init__(self, Iterate here):
        cdef Py_ssize_t stride = here.v.stride
        self.here = here
        self.state = <Memory*>self.reserve(sizeof(Memory), 4 * stride + triangle(here.n))
        self.vectors, self.decoupled = self.take(3 * stride), self.take(stride)
        self.inverse = self.take(triangle(here.n))

    cdef double* entry(self, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
        return self.inverse + triangle(max(i, j)) + min(i, j)

    cdef void restart(self) noexcept nogil:
        cdef Py_ssize_t i
        Model.restart(self)
        memset(self.inverse, 0, triangle(self.here.n) * sizeof(double))
        for i in range(self.here.n):
            self.entry(i, i)[0] = self.here.v.diagonal[i]

    cdef void assume(self, const double* inverse) noexcept nogil:
        cdef Py_ssize_t i, n = self.here.n
        for i in range(n):
            memcpy(self.entry(i, 0), inverse + i * n, (i + 1) * sizeof(double))
        memset(self.decoupled, 0, n * sizeof(double))
        self.publish()

    cdef void set_diagonal(self, Py_ssize_t i, double value) noexcept nogil:
        Model.set_diagonal(self, i, value)
        self.entry(i, i)[0] = self.here.v.diagonal[i]

    cdef void adopt(self, const double* basis, const double* curvatures) noexcept nogil:
        """Become the inverse of a Hessian that has these curvatures along conjugate directions."""
        cdef Py_ssize_t i, k, n = self.here.n
        cdef const double* vector
        memset(self.inverse, 0, triangle(n) * sizeof(double))
        for k in range(n):
            vector = basis + k * n
            for i in range(n):
                add_multiple(self.entry(i, 0), vector[i] / curvatures[k], vector, i + 1)
        self.state.fresh, self.state.decay = False, 1
        self.publish()

    cdef double* borrow_pair(self) noexcept nogil:
        return self.vectors

    cdef void update(self, Secant secant, double length) noexcept nogil:
        cdef Py_ssize_t i, n = self.here.n
        cdef double* s = self.vectors
        cdef double* y = s + self.here.v.stride
        cdef double* u = y + self.here.v.stride
        self.here.tasks.multiply(self.inverse, y, u, n)
        cdef double softness = inner(u, y, n) / secant.sy  # yᵀHy / sᵀy
        cdef double stiffness = -length * secant.descent / secant.sy  # sᵀBs / sᵀy
        # BFGS is slow to correct a curvature that is too high, so the whole model is softened.
        cdef double factor = sqrt(stiffness / softness)
        factor = min(factor, SOFTENING) if factor > 1 else 1
        # s·y is the mean curvature along the step. The fall tells how that changed by its end.
        cdef double trend = 1
        if secant.sy > 1e3 * self.here.noise():
            trend = 2 * (secant.fall + secant.descent + secant.sy) / secant.sy
            trend = min(max(trend, 1 / TREND), TREND)
        if secant.fall > WALL * self.here.level():  # among kinks, the trend is only noise
            self.state.decay *= trend
        cdef double along = (1 / trend + factor * softness) / 2
        for i in range(n):
            u[i] = (along * s[i] - factor * u[i]) / secant.sy
        self.here.tasks.update(self.inverse, factor, s, u, n)
        self.publish()

    cdef void learn(self, const double* s, const double* y) noexcept nogil:
        """The plain update, as if the step had ended at the minimum along its line."""
        cdef Py_ssize_t n = self.here.n
        cdef double sy = inner(s, y, n)
        memcpy(self.vectors, s, n * sizeof(double))
        memcpy(self.vectors + self.here.v.stride, y, n * sizeof(double))
        self.update(Secant(sy, 0, 0, 0, -sy, sy / 2), 0)

    cdef void solve(self, const double* slope, double* step) noexcept nogil:
        cdef Py_ssize_t i, n = self.here.n
        for i in range(n):
            if self.here.v.held[i] and not self.decoupled[i]:
                self.decouple(i)
            self.decoupled[i] = self.here.v.held[i]
        self.here.tasks.multiply(self.inverse, slope, step, n)
        for i in range(n):
            step[i] = -step[i]

    cdef void decouple(self, Py_ssize_t k) noexcept nogil:
        """With x[k] held, the inverse over the other variables is a Schur complement."""
        cdef double* column = self.vectors + 2 * self.here.v.stride
        cdef double pivot = self.entry(k, k)[0]
        cdef Py_ssize_t i
        for i in range(self.here.n):
            column[i], self.entry(i, k)[0] = self.entry(i, k)[0], 0
        column[k], self.entry(k, k)[0] = 0, pivot
        for i in range(self.here.n):
            if column[i] and pivot > 0:
                add_multiple(self.entry(i, 0), -column[i] / pivot, column, i + 1)
        self.publish()

    cdef void publish(self) noexcept nogil:
        """Copy out the diagonal, except where rounding has ruined it."""
        cdef Py_ssize_t i
        for i in range(self.here.n):
            if 0 < self.entry(i, i)[0] <= DBL_MAX:
                self.here.v.diagonal[i] = self.entry(i, i)[0]
