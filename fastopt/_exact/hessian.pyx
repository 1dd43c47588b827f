"""The Hessian over the variables that are not held, by forward differences of the gradient."""

from libc.math cimport copysign, fabs, isfinite, sqrt
from libc.string cimport memset

from fastopt._exact.linalg cimport factorise, inner, substitute
from fastopt._kernels.jobs cimport highest, lowest

cdef double LENGTHENING = 30  # of a probe that the gradient hardly noticed,
cdef double LONGEST = 1e-2    # up to this share of the variable's size
cdef int TRIES = 8            # for one column


cdef class Hessian(Stored):
    """`begin` and `resume` return whether an evaluation is wanted. Both use `direction` up."""

    def __init__(self, Iterate here):
        self.here = here
        self.state = <Progress*>self.reserve(sizeof(Progress), (here.n + 2) * here.n)
        self.steps, self.errors = self.take(here.n), self.take(here.n)
        self.matrix = self.take(here.n * here.n)

    cdef bint begin(self) noexcept nogil:
        memset(self.matrix, 0, self.here.n * self.here.n * sizeof(double))
        memset(self.here.v.direction, 0, self.here.n * sizeof(double))
        self.state.column, self.state.complete, self.state.refined = -1, False, False
        return self.next_column()

    cdef bint next_column(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.state.column + 1, self.here.n):
            if not self.here.v.held[i]:
                self.state.column, self.state.tries = i, 0
                self.state.step = self.here.probe_share() * self.here.unit(i)
                return self.probe()
        self.symmetrise()
        self.state.complete = True
        return False

    cdef bint probe(self) noexcept nogil:
        """Step to the other side if a bound leaves more room there."""
        cdef Py_ssize_t i = self.state.column
        cdef double x = self.here.v.x[i], step = self.state.step
        cdef double above = highest(&self.here.v, i) - x, below = x - lowest(&self.here.v, i)
        step = copysign(max(fabs(step), 4 * self.here.precision() * fabs(x)), step)
        if min(above, below) < fabs(step):
            step = copysign(step, above - below)
        self.state.step, self.here.v.direction[i] = step, 1
        self.state.tries += 1
        self.here.place(self.here.v.direction, step)
        self.here.v.direction[i] = 0
        return True

    cdef bint resume(self) noexcept nogil:
        cdef Py_ssize_t j, i = self.state.column, n = self.here.n
        cdef double step = self.here.v.point[i] - self.here.v.x[i]
        cdef bint may_retry = self.state.tries < TRIES
        if not (isfinite(self.here.at.f_point) and step):
            self.state.step *= -1 if self.state.tries % 2 else -1e-6
            return may_retry and self.probe()
        self.steps[i] = fabs(step)
        for j in range(n):
            if not self.here.v.held[j]:
                self.matrix[i * n + j] = (self.here.v.g_point[j] - self.here.v.g[j]) / step
        self.state.step *= LENGTHENING
        may_retry &= fabs(self.state.step) <= LONGEST * self.here.v.size[i]
        return self.probe() if may_retry and self.is_faint() else self.next_column()

    cdef bint is_faint(self) noexcept nogil:
        """Whether the gradient's own entry changed by little more than its error."""
        cdef Py_ssize_t j, i = self.state.column, n = self.here.n
        cdef double accuracy = self.here.accuracy(), error = 0
        for j in range(n):
            error += fabs(self.matrix[i * n + j] * self.here.v.x[j])
        error = self.here.rounding() * error + accuracy * fabs(self.here.v.g[i])
        if self.here.at.gradient_error > self.here.at.precision:  # differences inherit f's rounding
            error += accuracy * fabs(self.here.at.f) / self.here.unit(i)
        # A probe of the usual length leaves a relative error near the root of the accuracy.
        cdef double change = fabs(self.matrix[i * n + i]) * self.steps[i]
        return error >= change * sqrt(sqrt(accuracy) * sqrt(sqrt(accuracy)))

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

    cdef void correct(self, const double* way, const double* dual, double* product) noexcept nogil:
        """Make the matrix take `way` to `product`, by Powell's symmetric Broyden update.

        `dual`·`way` is 1, and `product` is overwritten.
        """
        cdef Py_ssize_t i, j, n = self.here.n
        for i in range(n):
            product[i] -= inner(self.matrix + i * n, way, n)
            product[i] *= not self.here.v.held[i]
        cdef double along = inner(product, way, n) / 2
        for i in range(n):
            product[i] -= along * dual[i]
        for i in range(n):
            for j in range(n):
                self.matrix[i * n + j] += product[i] * dual[j] + dual[i] * product[j]

    cdef double error(self) noexcept nogil:
        """Of a small eigenvalue, on a unit diagonal."""
        cdef double error = sqrt(self.here.accuracy())
        return error * sqrt(sqrt(error)) if self.state.refined else error

    cdef double drift(self) noexcept nogil:
        """The curvature, on a unit diagonal, that the slope at x lends to a curved symmetry."""
        cdef double largest = 0, bend
        cdef Py_ssize_t i
        for i in range(self.here.n):
            bend = fabs(self.matrix[i * self.here.n + i]) * self.here.span(i)
            if bend:
                largest = max(largest, fabs(self.here.v.slope[i]) / bend)
        return largest

    cdef bint invert(self, double* inverse, double* work) noexcept nogil:
        """Write the inverse, with zeros for held variables. `work` is another n × n matrix.

        False if the Hessian is not positive definite by more than the error of its measurement.
        """
        cdef Py_ssize_t i, j, n = self.here.n
        cdef double* scales = self.errors
        cdef unsigned char* held = self.here.v.held
        if not self.state.complete:
            return False
        for i in range(n):
            if not (held[i] or self.matrix[i * n + i] > 0):
                return False
            scales[i] = 0 if held[i] else 1 / sqrt(self.matrix[i * n + i])
            for j in range(i):
                work[i * n + j] = self.matrix[i * n + j] * scales[i] * scales[j]
            work[i * n + i] = 1
        cdef double error = self.here.probe_share() if self.here.at.coarse else self.error()
        if not factorise(work, n, 4 * (error + self.drift())):
            return False
        memset(inverse, 0, n * n * sizeof(double))
        for i in range(n):
            inverse[i * n + i] = scales[i]
            substitute(work, inverse + i * n, n)
            for j in range(i + 1):
                inverse[i * n + j] *= scales[j]
                inverse[j * n + i] = inverse[i * n + j]
        return True
