"""The whole Hessian of a small problem, by differences of the gradient, and its eigenvectors.

Forward differences along the axes keep half of the gradient's digits, and a small eigenvalue is
lost in their error. So each of those is measured again, centrally, along its own eigenvector. The
result replaces the model, so that a test that fails has still done useful work.
"""

cimport cython
from libc.math cimport INFINITY, cbrt, copysign, fabs, isfinite, sqrt
from libc.string cimport memcpy, memset

from fastopt._exact.bfgs cimport DenseBFGS
from fastopt._exact.curvature cimport FAINT, Tolerance
from fastopt._exact.iterate cimport Step
from fastopt._exact.linalg cimport add_multiple, diagonalise, equilibrate, inner
from fastopt._kernels.jobs cimport inward, room
from fastopt._objective.rounding cimport DEVIATIONS

import numpy as np

cdef double LENGTHENING = 30  # of a probe that the gradient hardly noticed,
cdef double LONGEST = 1e-2    # up to this share of the variable's extent
cdef int TRIES = 8            # for one column
cdef double FLAT = 10         # an eigenvalue within this factor of its error may be 0,
cdef double WEAK = 1e3        # and one within this is measured again,
cdef double NEAR = 1e-6       # of the level: the Hessian is as good as constant over such a fall
cdef int MOST_WEAK = 8        # unless there are more of them


@cython.final
cdef class Hessian(Curvature):
    """Once it is decomposed, `matrix` is the Hessian in the `basis`, and so is diagonal.

    The rows of `basis` are the eigenvectors of the equilibrated Hessian, in the units of x. Row i
    is the i-th axis if that variable is idle. `errors` has each eigenvalue's.
    """

    def __init__(self, DenseBFGS model):
        cdef Py_ssize_t n = model.here.n
        self.here, self.model = model.here, model
        self.state = <Probing*>self.allocate(sizeof(Probing), 2 * n * n + 3 * n)
        self.found = &self.state.found
        self.steps, self.errors, self.work = self.take(n), self.take(n), self.take(n)
        self.matrix, self.basis = self.take(n * n), self.take(n * n)

    cdef bint measure(self, Tolerance tolerance) noexcept nogil:
        memset(self.matrix, 0, self.here.n * self.here.n * sizeof(double))
        memset(self.here.v.direction, 0, self.here.n * sizeof(double))
        self.state.found = Measured(tolerance, False, False, False, 0, 0)
        self.state.index, self.state.refining = -1, False
        return self.next_column()

    cdef bint resume(self) noexcept nogil:
        return self.take_eigenvector() if self.state.refining else self.take_column()

    # The columns.

    cdef bint next_column(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.state.index + 1, self.here.n):
            if not self.here.v.held[i]:
                self.state.index, self.state.tries = i, 0
                self.state.step = self.here.probe_share() * self.here.unit(i)
                return self.probe_column()
        self.symmetrise()
        self.decompose()
        return self.next_eigenvector()

    cdef bint probe_column(self) noexcept nogil:
        cdef Py_ssize_t i = self.state.index
        cdef double step = self.state.step, least = 4 * self.here.precision() * self.here.v.x[i]
        self.state.step = inward(&self.here.v, i, copysign(max(fabs(step), fabs(least)), step))
        self.state.tries += 1
        self.here.v.direction[i] = 1
        self.here.place(self.here.v.direction, self.state.step)
        self.here.v.direction[i] = 0
        return True

    cdef bint take_column(self) noexcept nogil:
        cdef Py_ssize_t j, i = self.state.index, n = self.here.n
        cdef double step = self.here.v.point[i] - self.here.v.x[i]
        cdef bint may_retry = self.state.tries < TRIES
        if not (isfinite(self.here.at.f_point) and step):
            self.state.step *= -1 if self.state.tries % 2 else -1e-6
            return may_retry and self.probe_column()
        self.steps[i] = fabs(step)
        for j in range(n):
            if not self.here.v.held[j]:
                self.matrix[i * n + j] = (self.here.v.g_point[j] - self.here.v.g[j]) / step
        self.state.step *= LENGTHENING
        may_retry &= fabs(self.state.step) <= LONGEST * self.here.extent(i)
        if may_retry and self.is_lost_in_rounding():
            return self.probe_column()
        return self.next_column()

    cdef bint is_lost_in_rounding(self) noexcept nogil:
        """Whether the gradient's own entry changed by little more than its error."""
        cdef Py_ssize_t j, i = self.state.index, n = self.here.n
        cdef double accuracy = self.here.at.accuracy, error = 0
        for j in range(n):
            error += fabs(self.matrix[i * n + j] * self.here.v.x[j])
        error = self.here.input_precision() * error + accuracy * fabs(self.here.v.g[i])
        error += self.difference_error(i)
        # A probe of the usual length leaves a relative error near the root of the accuracy.
        cdef double change = fabs(self.matrix[i * n + i]) * self.steps[i]
        return error >= change * sqrt(sqrt(accuracy) * sqrt(sqrt(accuracy)))

    cdef bint is_unresolved(self, Py_ssize_t i) noexcept nogil:
        """Whether the slope and its change may be only errors of f, too small to hide much."""
        cdef double change = fabs(self.matrix[i * self.here.n + i]) * self.steps[i]
        cdef double error = DEVIATIONS * self.difference_error(i)
        cdef bint is_small = error * self.here.extent(i) < NEAR * self.here.level()
        return is_small and max(fabs(self.here.v.slope[i]), change) < error

    cdef double difference_error(self, Py_ssize_t i) noexcept nogil:
        """What a slope inherits from the errors of f, if it is a difference."""
        cdef double error = self.here.at.accuracy * fabs(self.here.at.f) / self.here.unit(i)
        return error if self.here.differenced else 0

    cdef void symmetrise(self) noexcept nogil:
        """Each mixed derivative was measured twice. Weigh the two by their rounding errors."""
        cdef Py_ssize_t i, j, n = self.here.n
        cdef double* a = self.matrix
        cdef double mine, theirs, weight
        for j in range(n):
            self.errors[j] = fabs(self.here.v.g[j])
        for i in range(n):
            mine = max(fabs(self.here.v.x[i]), self.steps[i])
            for j in range(n):
                self.errors[j] += fabs(a[i * n + j]) * mine
        for i in range(n):
            for j in range(i):
                if a[i * n + j] != a[j * n + i]:
                    mine, theirs = self.errors[j] * self.steps[j], self.errors[i] * self.steps[i]
                    weight = 1 / (1 + (mine / theirs) * (mine / theirs)) if theirs else 0
                    a[i * n + j] = weight * a[i * n + j] + (1 - weight) * a[j * n + i]
                    a[j * n + i] = a[i * n + j]

    # The eigenvectors.

    cdef void decompose(self) noexcept nogil:
        cdef Py_ssize_t i, j, weak = 0, n = self.here.n
        cdef double* a = self.matrix
        cdef double* scales = self.steps
        cdef double slope
        cdef bint blank
        self.state.drift = 0
        for i in range(n):
            blank = True
            for j in range(n):
                blank &= a[i * n + j] == 0
            self.classify(i, a[i * n + i], blank)
            if not self.is_idle(i) and self.is_unresolved(i):
                self.influence[i], self.found.idle = FAINT, True
            self.work[i], scales[i] = blank, self.here.unit(i)
        for i in range(n):
            slope = fabs(self.here.v.slope[i])
            for j in range(n):
                a[i * n + j] *= 0 if self.is_idle(i) or self.is_idle(j) else scales[i] * scales[j]
            if self.is_idle(i):
                a[i * n + i] = scales[i] / self.here.v.diagonal[i] * scales[i]
            elif self.work[i]:  # along a constant slope, try a step of the variable's size
                a[i * n + i] = slope / self.here.v.size[i] * scales[i] * scales[i]
            elif self.stiffness[i]:
                slope /= self.stiffness[i] * self.here.span(i)
                self.state.drift = max(self.state.drift, slope)
        equilibrate(a, scales, self.work, n)
        memset(self.basis, 0, n * n * sizeof(double))
        for i in range(n):
            self.basis[i * n + i], self.errors[i] = scales[i], self.here.probe_share()
        diagonalise(a, self.basis, n)
        for i in range(n):
            weak += fabs(self.value(i)) < min(WEAK * self.errors[i], 1e-2)
        self.state.index, self.state.refining = -1 if weak <= MOST_WEAK else n, True
        self.state.tries = 0

    cdef bint next_eigenvector(self) noexcept nogil:
        cdef Py_ssize_t i, k, n = self.here.n
        cdef double* way
        cdef double longest, fits
        for k in range(self.state.index + 1, n):
            if not fabs(self.value(k)) < min(WEAK * self.errors[k], 1e-2):
                continue
            way, longest, fits = self.basis + k * n, 0, INFINITY
            for i in range(n):
                if way[i]:
                    longest = max(longest, fabs(way[i]) / self.here.unit(i))
                    fits = min(fits, room(&self.here.v, i) / fabs(way[i]))
            self.state.index, self.state.step = k, cbrt(self.here.at.accuracy) / longest
            if self.state.step <= fits and self.here.place(way, self.state.step):
                return True
        if self.state.tries:
            diagonalise(self.matrix, self.basis, n)
        self.conclude()
        return False

    cdef bint take_eigenvector(self) noexcept nogil:
        """Take one side of the central difference, which gives a row of the matrix."""
        cdef Py_ssize_t j, k = self.state.index, n = self.here.n
        if not isfinite(self.here.at.f_point):
            return self.next_eigenvector()
        if self.state.step > 0:
            memcpy(self.work, self.here.v.g_point, n * sizeof(double))
            self.state.step = -self.state.step
            self.here.place(self.basis + k * n, self.state.step)
            return True
        for j in range(n):
            self.work[j] = (self.here.v.g_point[j] - self.work[j]) / (2 * self.state.step)
        for j in range(n):
            if not self.is_idle(j):
                self.matrix[k * n + j] = inner(self.basis + j * n, self.work, n)
                self.matrix[j * n + k] = self.matrix[k * n + j]
        self.errors[k] = cbrt(self.here.at.accuracy) ** 2
        self.state.tries += 1
        return self.next_eigenvector()

    cdef void conclude(self) noexcept nogil:
        """The model takes each eigenvalue's size (Greenstadt, 1967), but no less than its error."""
        cdef Py_ssize_t k
        for k in range(self.here.n):
            self.work[k] = max(fabs(self.value(k)), FLAT * self.errors[k])
            self.found.flat |= self.value(k) < FLAT * self.errors[k]
        (<DenseBFGS>self.model).adopt(self.basis, self.work)
        self.found.complete = True
        self.step_again()

    cdef double value(self, Py_ssize_t k) noexcept nogil:
        return self.matrix[k * self.here.n + k]

    cdef bint is_flat(self, Py_ssize_t k) noexcept nogil:
        return fabs(self.value(k)) < min(FLAT * self.errors[k], 0.1)

    # What the certificate asks.

    cdef bint holds_over(self, Step step) noexcept nogil:
        return -step.slope <= NEAR * self.here.level()

    cdef void step_again(self) noexcept nogil:
        cdef Py_ssize_t k, n = self.here.n
        cdef double slope
        memset(self.here.v.direction, 0, n * sizeof(double))
        for k in range(n):
            if not (self.is_idle(k) or self.is_flat(k)):
                slope = inner(self.basis + k * n, self.here.v.slope, n) / fabs(self.value(k))
                add_multiple(self.here.v.direction, -slope, self.basis + k * n, n)

    cdef bint find_weakest(self) noexcept nogil:
        """It is the eigenvector with the least curvature over a move of the variables' extents."""
        cdef Py_ssize_t i, k, n = self.here.n
        cdef double stretch, least = INFINITY
        memset(self.weakest(), 0, n * sizeof(double))
        for k in range(n):
            stretch = 0
            for i in range(n):
                stretch = max(stretch, fabs(self.basis[k * n + i]) / self.here.extent(i))
            if self.value(k) / stretch / stretch < least and not self.is_idle(k):
                least, self.found.least = self.value(k) / stretch / stretch, self.value(k)
                self.state.index = k
                memcpy(self.weakest(), self.basis + k * n, n * sizeof(double))
        return False

    cdef tuple split(self, bint distrusted):
        cdef Py_ssize_t k, n = self.here.n
        cdef double least = min(FLAT * self.state.drift, 1e-3)
        basis, stiff, flat = self.array(self.basis, n * n).reshape(n, n), [], []
        for k in range(n):
            if self.is_idle(k):
                continue
            if self.is_flat(k) or self.value(k) < least or distrusted and k == self.state.index:
                flat.append((self.value(k), k))
            else:
                stiff.append(k)
        values = self.array(self.matrix, n * n)[::n + 1]
        flat = [k for _, k in sorted(flat)]
        return basis[stiff] / np.sqrt(values[stiff])[:, None], basis[flat]

    cdef bint is_accurate(self, double share) noexcept nogil:
        """Whether no eigenvalue's error is above this share of it."""
        cdef Py_ssize_t k
        for k in range(self.here.n):
            if not self.errors[k] <= share * self.value(k):
                return False
        return True

    cdef void invert(self, double* inverse) noexcept nogil:
        """Write the inverse, with zeros for the variables that are held."""
        cdef Py_ssize_t i, j, k, n = self.here.n
        cdef double* vector
        memset(inverse, 0, n * n * sizeof(double))
        for k in range(n):
            vector = self.basis + k * n
            for i in range(0 if self.is_idle(k) else n):
                for j in range(n):
                    inverse[i * n + j] += vector[i] * vector[j] / self.value(k)
