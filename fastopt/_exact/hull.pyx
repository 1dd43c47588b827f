"""Stationarity at a kink: is 0 in the convex hull of nearby gradients? (Lewis and Overton, 2013)

The line searches have usually met nearly enough of them. The rest are sampled along the steepest
way down that the hull leaves open, as in Wolfe's (1975) method of conjugate subgradients.
"""

cimport cython
from libc.float cimport DBL_EPSILON, DBL_MIN
from libc.math cimport fabs, isfinite, sqrt
from libc.string cimport memcpy, memset

from fastopt._exact.iterate cimport DEAD, LIVE
from fastopt._exact.linalg cimport add_multiple, factorise, inner, substitute
from fastopt._exact.request cimport CONVERGED, EVALUATE, STALLED
from fastopt._kernels.jobs cimport tilt

cdef double NEAR_ZERO = 1e-6  # as a share of the gradients at x, or of 100 times the level


@cython.final
cdef class Hull(Stored):
    """`begin` and `resume` return EVALUATE, CONVERGED if 0 is in the hull, or STALLED."""

    def __init__(self, Iterate here):
        cdef Py_ssize_t n = here.n, m = 2 * n + 10
        self.here, self.capacity = here, m
        self.state = <Bundle*>self.reserve(sizeof(Bundle), 3 * m * n + 2 * m * m + 2 * m + n)
        self.points, self.gradients = self.take(m * n), self.take(m * n)
        self.rows, self.gram, self.factor = self.take(m * n), self.take(m * m), self.take(m * m)
        self.weights, self.target, self.nearest = self.take(m), self.take(m), self.take(n)

    cdef void record(self) noexcept nogil:
        """Keep the point and its gradient."""
        cdef Py_ssize_t n = self.here.n, at = self.state.records % self.capacity * n
        memcpy(self.points + at, self.here.v.point, n * sizeof(double))
        memcpy(self.gradients + at, self.here.v.g_point, n * sizeof(double))
        self.state.records += 1

    cdef Request begin(self, double radius) noexcept nogil:
        """Gather the gradients within `radius` of x, in the variables' scales."""
        cdef Bundle* s = self.state
        cdef Py_ssize_t i, k, n = self.here.n
        s.count, s.samples, s.radius, s.largest = 0, self.capacity, radius, 0
        for i in range(n):
            self.here.influence[i] = LIVE if self.here.v.held[i] else DEAD
            s.largest = max(s.largest, fabs(self.here.v.slope[i]) * self.here.v.size[i])
        if not s.largest:
            return STALLED
        self.add(0, self.here.v.g)
        for k in range(min(s.records, self.capacity)):
            for i in range(n):
                if fabs(self.points[k * n + i] - self.here.v.x[i]) > radius * self.extent(i):
                    break
            else:
                if s.count < self.capacity:
                    self.add(s.count, self.gradients + k * n)
        memset(self.weights, 0, self.capacity * sizeof(double))
        self.approach(0)
        return self.sample()

    cdef Request resume(self) noexcept nogil:
        cdef Bundle* s = self.state
        cdef Py_ssize_t k = s.count, n = self.here.n
        cdef double before = s.square
        if not isfinite(self.here.at.f_point):
            return STALLED
        while k == self.capacity or k and self.weights[k]:  # a row that takes no part makes room
            k -= 1
        self.add(k, self.here.v.g_point)
        if not inner(self.nearest, self.rows + k * n, n) < before / 2:  # that way is downhill
            return STALLED
        self.approach(k)
        return self.sample() if s.square < before else STALLED

    cdef Request sample(self) noexcept nogil:
        cdef Bundle* s = self.state
        cdef double* way = self.target
        cdef double reach = 0
        cdef Py_ssize_t i
        if sqrt(s.square) <= NEAR_ZERO * min(1, 100 * self.here.level() / s.largest):
            return CONVERGED
        for i in range(self.here.n):
            way[i] = -self.nearest[i] * self.here.v.size[i]
            reach = max(reach, fabs(way[i]) / self.extent(i))
        s.samples -= 1
        return EVALUATE if s.samples and self.here.place(way, s.radius / reach) else STALLED

    cdef double extent(self, Py_ssize_t i) noexcept nogil:
        """`Iterate.scale`, without the model's widths, which collapse at a kink."""
        return max(fabs(self.here.v.x[i]), min(self.here.v.size[i], 1))

    cdef void add(self, Py_ssize_t k, const double* gradient) noexcept nogil:
        """Make row k a gradient, as the changes in f over each variable's size."""
        cdef Py_ssize_t i, j, n = self.here.n, m = self.capacity
        cdef double* row = self.rows + k * n
        for i in range(n):
            row[i] = 0 if self.here.v.held[i] else gradient[i] + tilt(&self.here.v, i)
            row[i] *= self.here.v.size[i] / self.state.largest
            if row[i]:
                self.here.influence[i] = LIVE
        self.state.count = max(self.state.count, k + 1)
        for j in range(self.state.count):
            self.gram[k * m + j] = self.gram[j * m + k] = 1 + inner(row, self.rows + j * n, n)

    cdef void approach(self, Py_ssize_t entering) noexcept nogil:
        """Find the hull's nearest point to 0, by Wolfe's (1976) algorithm."""
        cdef Py_ssize_t k, n = self.here.n
        cdef double least, product
        for _ in range(2 * self.capacity):
            self.weights[entering] = DBL_MIN
            if not self.settle():
                self.weights[entering] = 0
                return
            memset(self.nearest, 0, n * sizeof(double))
            for k in range(self.state.count):
                add_multiple(self.nearest, self.weights[k], self.rows + k * n, n)
            least = self.state.square = inner(self.nearest, self.nearest, n)
            for k in range(self.state.count):
                product = inner(self.nearest, self.rows + k * n, n)
                if product < least and not self.weights[k]:
                    least, entering = product, k
            if least == self.state.square or self.state.square < NEAR_ZERO ** 4:
                return

    cdef bint settle(self) noexcept nogil:
        """Move the weights towards their targets, dropping each row whose weight reaches 0."""
        cdef double* weights = self.weights
        cdef Py_ssize_t k, leaving
        cdef double share
        while self.solve_face():
            share, leaving = 1, -1
            for k in range(self.state.count):
                if self.target[k] < 0 and weights[k] < share * (weights[k] - self.target[k]):
                    share, leaving = weights[k] / (weights[k] - self.target[k]), k
            for k in range(self.state.count):
                weights[k] = max(weights[k] + share * (self.target[k] - weights[k]), 0)
            if leaving < 0:
                return True
            weights[leaving] = 0
        return False

    cdef bint solve_face(self) noexcept nogil:
        """Target the nearest point in the plane of the weighted rows. False if it is degenerate."""
        cdef Py_ssize_t j, k, size = 0, filled = 0, count = self.state.count
        cdef double total = 0
        for k in range(count):
            if self.weights[k]:
                self.target[size] = 1
                size += 1
                for j in range(count):
                    if self.weights[j]:
                        self.factor[filled] = self.gram[k * self.capacity + j]
                        filled += 1
        if not (size and factorise(self.factor, size, DBL_EPSILON)):
            return False
        substitute(self.factor, self.target, size)
        for j in range(size):
            total += self.target[j]
        for k in range(count - 1, -1, -1):
            size -= self.weights[k] > 0
            self.target[k] = self.target[size] / total if self.weights[k] else 0
        return True
