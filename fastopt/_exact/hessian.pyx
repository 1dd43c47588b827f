"""The Hessian over the variables that are not held, by forward differences of the gradient."""

cimport cython
from libc.math cimport INFINITY, copysign, fabs, isfinite, sqrt
from libc.string cimport memcpy, memset

from fastopt._exact.iterate cimport scatter
from fastopt._exact.linalg cimport (
    add_multiple, factorise, inner, substitute, substitute_back, substitute_forward,
)
from fastopt._kernels.jobs cimport highest, lowest

cdef double LENGTHENING = 30  # of a probe that the gradient hardly noticed,
cdef double LONGEST = 1e-2    # up to this share of the variable's size
cdef int TRIES = 8            # for one column
cdef double AGREEMENT = 2e-3  # of two measurements, which is 1e-3 in a standard error
cdef int ROUNDS = 3           # of measuring again,
cdef double[4] STRIDES = [1, 1, 0.5, 0.2]  # each at its own length, so that no artefact repeats


@cython.final
cdef class Hessian(Stored):
    """`begin` and `resume` return whether an evaluation is wanted. Both use `direction` up."""

    def __init__(self, Iterate here):
        self.here = here
        self.state = <Progress*>self.reserve(sizeof(Progress), 2 * (here.n + 1) * here.n)
        self.steps, self.errors = self.take(here.n), self.take(here.n)
        self.matrix, self.factor = self.take(here.n * here.n), self.take(here.n * here.n)

    cdef bint begin(self) noexcept nogil:
        memset(self.matrix, 0, self.here.n * self.here.n * sizeof(double))
        memset(self.here.v.direction, 0, self.here.n * sizeof(double))
        self.state.column, self.state.complete, self.state.refined = -1, False, False
        self.state.confirmed = False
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
        if self.here.is_differenced():  # differences inherit f's rounding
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

    cdef double decompose(self) noexcept nogil:
        """Factorise the matrix on a unit diagonal, with the scales that give that in `errors`.

        Returns the least pivot, or 0 unless all are positive by more than the measurement's error.
        """
        cdef Py_ssize_t i, j, n = self.here.n
        cdef double* scales = self.errors
        cdef unsigned char* held = self.here.v.held
        cdef double least = 1
        if not self.state.complete:
            return 0
        for i in range(n):
            if not (held[i] or self.matrix[i * n + i] > 0):
                return 0
            scales[i] = 0 if held[i] else 1 / sqrt(self.matrix[i * n + i])
            for j in range(i):
                self.factor[i * n + j] = self.matrix[i * n + j] * scales[i] * scales[j]
            self.factor[i * n + i] = 1
        cdef double error = self.here.probe_share() if self.here.at.coarse else self.error()
        if not factorise(self.factor, n, 4 * (error + self.drift())):
            return 0
        for i in range(n):
            least = min(least, self.factor[i * n + i])
        return least * least

    cdef bint invert(self, double* inverse) noexcept nogil:
        """Write the inverse, with zeros for held variables. False if there is none."""
        cdef Py_ssize_t i, j, n = self.here.n
        cdef double* scales = self.errors
        if not self.decompose():
            return False
        memset(inverse, 0, n * n * sizeof(double))
        for i in range(n):
            inverse[i * n + i] = scales[i]
            substitute(self.factor, inverse + i * n, n)
            for j in range(i + 1):
                inverse[i * n + j] *= scales[j]
                inverse[j * n + i] = inverse[i * n + j]
        return True

    cdef bint confirm(self, bint suspect) noexcept nogil:
        """Begin to check a matrix that is `suspect`, or too inaccurate for its condition.

        Central differences are taken in the coordinates that make it the identity, where their
        error does not grow with the condition number. One along a random direction comes first.
        If that disagrees, the whole is measured so until two measurements agree, or is given up.
        """
        cdef double pivot = 0 if self.state.confirmed else self.decompose()
        if not pivot or not suspect and self.here.probe_share() < pivot * AGREEMENT / 10:
            return False
        self.state.column, self.state.rounds, self.state.discord = -1, 0, 0
        return self.straddle()

    cdef bint straddle(self) noexcept nogil:
        """Probe one side of x along the direction of unit curvature that is due."""
        cdef Py_ssize_t i, n = self.here.n, k = self.state.column
        cdef double* way = self.here.v.direction
        cdef double share = sqrt(self.here.probe_share()), reach = 0, longest = INFINITY, x, room
        for i in range(n):
            way[i] = scatter(i, 0) if k < 0 else <double>(i == k)
        substitute_back(self.factor, way, n)
        for i in range(n):
            way[i] *= self.errors[i]
            if way[i]:
                x = self.here.v.x[i]
                room = min(x - lowest(&self.here.v, i), highest(&self.here.v, i) - x)
                if self.here.v.l1 and self.here.v.l1[i]:
                    room = min(room, fabs(x))
                longest = min(longest, min(room, self.here.v.size[i]) / 2 / fabs(way[i]))
                reach = max(reach, fabs(way[i]) / self.here.unit(i))
        if not (reach and longest) and k < 0:  # no free variable, or one with no room
            return False
        self.state.step = min(share * max(sqrt(self.here.height()), 1 / reach), longest)
        self.state.step *= STRIDES[self.state.rounds]
        self.here.place(way, self.state.step)
        return True

    cdef bint resume_confirming(self) noexcept nogil:
        cdef Progress* s = self.state
        cdef Py_ssize_t i, n = self.here.n, k = s.column
        cdef double* product = self.steps
        cdef double weight
        if not (isfinite(self.here.at.f_point) and s.step):
            s.complete = False
            return False
        if s.step > 0:
            memcpy(product, self.here.v.g_point, n * sizeof(double))
            s.step = -s.step
            self.here.place(self.here.v.direction, s.step)
            return True
        for i in range(n):
            product[i] = (self.here.v.g_point[i] - product[i]) / (2 * s.step)
        for i in range(k if k >= 0 else n, n):
            weight = self.factor[i * n + k] / self.errors[i] if self.errors[i] else 0
            add_multiple(self.matrix + i * n, weight, product, n)
        for i in range(n):
            product[i] *= self.errors[i]
        substitute_forward(self.factor, product, n)
        for i in range(n):
            if self.errors[i]:
                product[i] -= scatter(i, 0) if k < 0 else <double>(i == k)
                s.discord = max(s.discord, fabs(product[i]))
        if k < 0:
            return self.end_round()
        return self.next_straddle() or self.end_round()

    cdef bint next_straddle(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.state.column + 1, self.here.n):
            if self.errors[i]:
                self.state.column = i
                return self.straddle()
        return False

    cdef bint end_round(self) noexcept nogil:
        cdef Progress* s = self.state
        cdef Py_ssize_t i, j, n = self.here.n
        cdef double* a = self.matrix
        cdef double allowed = max(AGREEMENT, 4 * self.here.probe_share())
        for i in range(n):
            for j in range(i):
                a[i * n + j] = a[j * n + i] = (a[i * n + j] + a[j * n + i]) / 2
        s.confirmed = s.discord <= (allowed if s.rounds else allowed / 4)
        if s.confirmed:
            return False
        if s.rounds == ROUNDS or not self.decompose():
            s.complete = False
            return False
        memset(a, 0, n * n * sizeof(double))
        s.column, s.rounds, s.discord = -1, s.rounds + 1, 0
        return self.next_straddle()
