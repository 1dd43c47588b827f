"""Stationarity at a kink: is 0 in the convex hull of nearby gradients? (Lewis and Overton, 2013)"""

from libc.float cimport DBL_EPSILON, DBL_MIN
from libc.math cimport fabs, sqrt
from libc.string cimport memcpy, memset

from fastopt._exact.linalg cimport add_multiple, factorise, inner, substitute
from fastopt._kernels.jobs cimport tilt

cdef double NEAR_ZERO = 1e-6  # as a share of the largest gradient


cdef class Hull(Stored):
    """Keeps the latest evaluations."""

    def __init__(self, Iterate here):
        cdef Py_ssize_t n = here.n, m = 3 * n + 20
        self.here, self.capacity = here, m
        self.state = <Records*>self.reserve(sizeof(Records), 3 * m * n + 2 * m * m + 2 * m + n)
        self.points, self.gradients, self.rows = self.take(m * n), self.take(m * n), self.take(m * n)
        self.gram, self.factor = self.take(m * m), self.take(m * m)
        self.weights, self.trial, self.nearest = self.take(m), self.take(m), self.take(n)

    cdef void record(self) noexcept nogil:
        """Keep the point and its gradient."""
        cdef Py_ssize_t n = self.here.n, at = self.state.count % self.capacity * n
        memcpy(self.points + at, self.here.v.point, n * sizeof(double))
        memcpy(self.gradients + at, self.here.v.g_point, n * sizeof(double))
        self.state.count += 1

    cdef bint contains_zero(self, double radius) noexcept nogil:
        """Whether it does for the gradients within `radius` of x, in the variables' scales."""
        cdef Py_ssize_t k, n = self.here.n, count = self.gather(radius)
        cdef double largest = 0
        for k in range(count * n):
            largest = max(largest, fabs(self.rows[k]))
        if not largest:
            return False
        for k in range(count * n):
            self.rows[k] /= largest
        return self.distance(count) <= NEAR_ZERO * min(1, 100 * self.here.level() / largest)

    cdef Py_ssize_t gather(self, double radius) noexcept nogil:
        """Fill `rows` with those gradients, as changes in f over each variable's size."""
        cdef Py_ssize_t i, k, n = self.here.n, count = 0
        cdef double* size = self.here.v.size
        cdef double slope
        cdef bint near
        for i in range(n):
            self.here.dead[i] = not self.here.v.held[i]
        for k in range(min(self.state.count, self.capacity)):
            near = True
            for i in range(n):
                near &= fabs(self.points[k * n + i] - self.here.v.x[i]) <= radius * size[i]
            if near:
                for i in range(n):
                    slope = self.gradients[k * n + i] + tilt(&self.here.v, i)
                    self.rows[count * n + i] = 0 if self.here.v.held[i] else slope * size[i]
                    self.here.dead[i] = self.here.dead[i] and slope == 0
                count += 1
        return count

    cdef double distance(self, Py_ssize_t count) noexcept nogil:
        """From 0 to the convex hull of the rows, by Wolfe's (1976) algorithm."""
        cdef Py_ssize_t j, k, entering = 0, n = self.here.n
        cdef double square = 1, least, product
        for k in range(count):
            for j in range(k + 1):
                self.gram[k * count + j] = 1 + inner(self.rows + k * n, self.rows + j * n, n)
        memset(self.weights, 0, count * sizeof(double))
        for _ in range(2 * count):
            if not self.settle(count, entering):
                break
            memset(self.nearest, 0, n * sizeof(double))
            for k in range(count):
                add_multiple(self.nearest, self.weights[k], self.rows + k * n, n)
            least = square = inner(self.nearest, self.nearest, n)
            entering = -1
            for k in range(count):
                product = inner(self.nearest, self.rows + k * n, n)
                if product < least and not self.weights[k]:
                    least, entering = product, k
            if entering < 0:
                break
        return sqrt(square)

    cdef bint settle(self, Py_ssize_t count, Py_ssize_t entering) noexcept nogil:
        """Move the weights to the nearest point on a face. False if its rows are dependent."""
        cdef double* weights = self.weights
        cdef Py_ssize_t j, k, size, filled, leaving
        cdef double total, share, target
        weights[entering] = DBL_MIN
        while True:
            size = 0
            for k in range(count):
                size += weights[k] > 0
            filled = 0
            for k in range(count):
                if weights[k] > 0:
                    leaving = filled * size
                    for j in range(k + 1):
                        if weights[j] > 0:
                            self.factor[leaving] = self.gram[k * count + j]
                            leaving += 1
                    self.trial[filled] = 1
                    filled += 1
            if not (size and factorise(self.factor, size, DBL_EPSILON)):
                return False
            substitute(self.factor, self.trial, size)
            total = 0
            for j in range(size):
                total += self.trial[j]

            share, leaving, j = 1, -1, 0
            for k in range(count):
                if weights[k] > 0:
                    target = self.trial[j] / total
                    if target < 0 and weights[k] / (weights[k] - target) < share:
                        share, leaving = weights[k] / (weights[k] - target), k
                    j += 1
            j = 0
            for k in range(count):
                if weights[k] > 0:
                    weights[k] = max(weights[k] + share * (self.trial[j] / total - weights[k]), 0)
                    j += 1
            if leaving < 0:
                return True
            weights[leaving] = 0
