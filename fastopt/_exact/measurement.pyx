"""Newton's step on measured curvature: from the whole Hessian, or by conjugate gradients.

What is measured also mends the model, so that a test that fails has still done useful work.
"""

cimport cython
from libc.math cimport INFINITY, fabs, isfinite, sqrt
from libc.string cimport memcpy, memset

from fastopt._exact.iterate cimport DEAD, FAINT, LIVE, Aim, scatter
from fastopt._exact.linalg cimport add_multiple, diagonalise, equilibrate, inner
from fastopt._kernels.jobs cimport highest, is_constrained, lowest, tilt

cdef double LEAST_EIGENVALUE = 1e-15  # of an equilibrated Hessian
cdef double WEAK = 1e3  # an eigenvalue within this factor of its error is measured again,
cdef int MOST_WEAK = 8  # unless there are more of them
cdef double SOLVED = 1e-2  # the squared residual left, relative to one variable's share of it
cdef double SEARCHED = 1e-4  # the same, of a random one, whose entries may cancel in any direction
cdef double LONG = 100  # times a negligible step
cdef double SLIVER = 1e-9  # of a flat direction that x has no part in
cdef int MOST_SEARCHED = 200  # products, for negative curvature
cdef int SKETCHES = 2  # random products that gauge the Hessian's rows


cdef class Newton(Stored):
    """`begin` and `resume` return whether an evaluation is wanted.

    At the end, `direction` holds the step, the model's first spare vector holds a direction of
    least curvature, and `influence` is set for each variable.
    """

    cdef bint begin(self, Goal goal) noexcept nogil:
        return False

    cdef bint resume(self) noexcept nogil:
        return False

    cdef void note(self, Py_ssize_t i, double curvature, bint blank) noexcept nogil:
        """Add one variable to the findings. It is `blank` if its row of the Hessian is 0."""
        cdef double slope = fabs(self.here.v.slope[i]), size = self.here.v.size[i]
        cdef double rounding = self.here.precision() * self.here.v.x[i]
        self.here.influence[i] = LIVE
        if self.here.v.held[i]:
            return
        self.found.grain += curvature * rounding * rounding
        if (slope + curvature * size) * size <= self.found.goal.most_fall:
            self.here.influence[i] = DEAD if blank and slope == 0 else FAINT

    cdef double persistence(self) noexcept nogil:
        """The share of the way downhill at x that is still downhill at the point.

        Each variable counts by its own scale, so one with a faint slope is not drowned.
        """
        cdef double shared = 0, total = 0, weight, slope, later
        cdef Py_ssize_t i
        for i in range(self.here.n):
            slope = self.here.v.slope[i]
            if slope:
                weight = self.here.v.diagonal[i] / self.here.scale(i)
                later = self.here.v.g_point[i] + tilt(&self.here.v, i)
                shared += weight * slope * (weight * later)
                total += weight * slope * (weight * slope)
        return shared / total

    cdef double find_flat(self, double* way) noexcept nogil:
        """Write the part of x in which no curvature was found.

        Returns the curvature along it that the measurement may have missed, or 0 if there is none.
        """
        return 0

    cdef bint is_long(self) noexcept nogil:
        """Whether the step is far from negligible in length, as it is down an asymptote."""
        return self.here.aim(self.here.v.direction).reach > LONG * self.found.goal.reach


@cython.final
cdef class DenseNewton(Newton):
    """The Hessian, with its eigenvalues made positive (Greenstadt, 1967), replaces the model."""

    def __init__(self, DenseBFGS model):
        cdef Py_ssize_t n = model.here.n
        self.here, self.model, self.hessian = model.here, model, Hessian(model.here)
        self.found = <Findings*>self.reserve(sizeof(Findings), 2 * (n + 1) * n)
        self.values, self.vectors = self.take(n * n), self.take(n * n)
        self.scales, self.weights = self.take(n), self.take(n)

    cdef bint begin(self, Goal goal) noexcept nogil:
        self.found.goal, self.found.vector, self.found.products = goal, -1, 0
        return self.hessian.begin() or self.refine()

    cdef bint resume(self) noexcept nogil:
        if self.found.vector < 0:
            return self.hessian.resume() or self.refine()
        cdef double* way = self.here.v.direction
        cdef Py_ssize_t i
        if not isfinite(self.here.at.f_point):
            self.hessian.state.refined = False
        elif self.found.length > 0:
            for i in range(self.here.n):
                self.weights[i] = self.here.v.g_point[i]
            self.found.length = -self.found.length
            self.here.place(way, self.found.length)
            return True
        else:
            self.compare()
        return self.refine()

    cdef void forget(self) noexcept nogil:
        """At a kink there is no Hessian, and no direction of least curvature."""
        self.hessian.state.complete = self.found.shaky = False
        self.found.grain = 0
        memset(self.model.spare(), 0, self.here.n * sizeof(double))

    cdef bint refine(self) noexcept nogil:
        """Small eigenvalues drown in the columns' errors. Difference along their own vectors."""
        cdef Py_ssize_t i, k, weak = 0, n = self.here.n
        cdef double* way = self.here.v.direction
        cdef double accuracy = self.here.accuracy(), limit = min(WEAK * sqrt(accuracy), 1e-2), room
        cdef double share = max(sqrt(accuracy / limit), self.here.probe_share())
        cdef bint fits
        self.found.complete = self.hessian.state.complete
        if not self.found.complete:
            return False
        if self.found.vector < 0:
            self.decompose()
            for k in range(n):
                weak += fabs(self.values[k * n + k]) < limit
            self.hessian.state.refined = weak <= MOST_WEAK
            if weak > MOST_WEAK:
                return self.finish()
        for k in range(self.found.vector + 1, n):
            if not fabs(self.values[k * n + k]) < limit:
                continue
            room = 0
            for i in range(n):
                way[i] = self.vectors[k * n + i] * self.scales[i]
                room = max(room, fabs(way[i]) / self.here.unit(i))
            self.found.vector, self.found.length, fits = k, share / room, True
            for i in range(n):
                room = min(
                    self.here.v.x[i] - lowest(&self.here.v, i),
                    highest(&self.here.v, i) - self.here.v.x[i],
                )
                fits &= fabs(self.found.length * way[i]) <= room
            if fits and self.here.place(way, self.found.length):
                return True
            self.hessian.state.refined = False
        if self.found.products:
            self.decompose()
        return self.finish()

    cdef void compare(self) noexcept nogil:
        """Correct the Hessian by the central difference that has just been completed."""
        cdef Py_ssize_t i, n = self.here.n
        cdef double* dual = self.model.spare()
        cdef double* way = self.here.v.direction
        for i in range(n):
            self.weights[i] = (self.here.v.g_point[i] - self.weights[i]) / (2 * self.found.length)
            dual[i] = self.vectors[self.found.vector * n + i] / self.scales[i]
            way[i] = (self.here.v.point[i] - self.here.v.x[i]) / self.found.length  # as rounded
        self.hessian.correct(way, dual, self.weights)
        self.found.products += 1

    cdef bint finish(self) noexcept nogil:
        cdef Py_ssize_t k, n = self.here.n
        cdef double drift = self.hessian.drift()
        self.found.shaky = False
        for k in range(n):
            self.found.shaky |= self.values[k * n + k] < WEAK * drift
        self.find_weakest()
        self.adopt((<DenseBFGS>self.model).inverse)
        (<DenseBFGS>self.model).publish()
        self.model.state.fresh, self.model.state.decay = False, 1
        self.model.solve(self.here.v.slope, self.here.v.direction)
        return False

    cdef void decompose(self) noexcept nogil:
        cdef Py_ssize_t i, j, n = self.here.n
        cdef double* hessian = self.hessian.matrix
        cdef double slope
        cdef bint blank
        self.found.grain = 0
        for i in range(n):
            self.scales[i] = self.here.unit(i)
        for i in range(n):
            blank, slope = True, fabs(self.here.v.slope[i])
            for j in range(n):
                blank &= hessian[i * n + j] == 0
                self.values[i * n + j] = hessian[i * n + j] * (self.scales[i] * self.scales[j])
            self.note(i, fabs(hessian[i * n + i]), blank)
            if blank:  # along a constant slope, try a step of the variable's size
                slope = slope / self.here.v.size[i] or 1 / self.here.v.diagonal[i]
                self.values[i * n + i] = slope * self.scales[i] * self.scales[i]
        equilibrate(self.values, self.scales, self.weights, n)
        diagonalise(self.values, self.vectors, n)

    cdef double flatness(self) noexcept nogil:
        """An eigenvalue below this may belong to a symmetry."""
        return min(self.hessian.error() + 10 * self.hessian.drift(), 1e-3)

    cdef double resolution(self) noexcept nogil:
        """An eigenvalue below this may be nothing but the measurement's error."""
        return max(self.flatness(), self.here.probe_share())

    cdef void find_weakest(self) noexcept nogil:
        """The eigenvector with the least curvature over a move of the variables' sizes."""
        cdef Py_ssize_t i, k, n = self.here.n
        cdef double* weakest = self.model.spare()
        cdef double move, stretch, curvature, least = INFINITY, flat = self.flatness()
        self.found.negative = False
        memset(weakest, 0, n * sizeof(double))
        for k in range(n):
            stretch = 0
            for i in range(n):
                move = fabs(self.vectors[k * n + i]) * self.scales[i]
                stretch = max(stretch, move / self.here.v.size[i])
            curvature = self.values[k * n + k] / (stretch * stretch)
            if curvature < least and not self.here.is_idle(k):
                least, self.found.negative = curvature, self.values[k * n + k] < -flat
                for i in range(n):
                    weakest[i] = self.vectors[k * n + i] * self.scales[i]

    cdef double find_flat(self, double* way) noexcept nogil:
        cdef Py_ssize_t i, k, n = self.here.n
        cdef double flat = self.resolution()
        cdef double entry, square, share, total = 0
        if not self.hessian.state.complete:
            return 0
        memset(way, 0, n * sizeof(double))
        for k in range(n):
            if self.values[k * n + k] < flat:
                square = share = 0
                for i in range(n):
                    entry = self.vectors[k * n + i] / self.scales[i]
                    square += entry * entry
                    share += entry * self.here.v.x[i] / self.scales[i]
                share = share / square or SLIVER
                add_multiple(way, share, self.vectors + k * n, n)
                total += share * share * square
        return flat * total

    cdef void adopt(self, double* inverse) noexcept nogil:
        """Where curvature and slope are both lost in rounding, as along a symmetry, stay put."""
        cdef Py_ssize_t i, k, n = self.here.n
        cdef double accuracy = self.here.accuracy(), value, slope, error, steepest = 0
        cdef double flat = self.flatness(), leak = max(sqrt(accuracy), flat)
        cdef double* vector
        for i in range(n):
            steepest = max(steepest, fabs(self.scales[i] * self.here.v.slope[i]))
            error = max(self.here.rounding() * fabs(self.here.v.x[i]), accuracy * self.here.unit(i))
            self.weights[i] = 8 * error / self.scales[i]
        memset(inverse, 0, n * n * sizeof(double))
        for k in range(n):
            vector, value = self.vectors + k * n, fabs(self.values[k * n + k])
            slope, error = 0, leak * steepest
            for i in range(n):
                error += fabs(vector[i]) * self.weights[i]
                vector[i] *= self.scales[i]
                slope += vector[i] * self.here.v.slope[i]
            if value < flat and fabs(slope) <= error:
                value = 1
            value = 1 / sqrt(max(value, LEAST_EIGENVALUE))
            for i in range(n):
                vector[i] *= value
            for i in range(n):
                add_multiple(inverse + i * n, vector[i], vector, n)

    cdef double persistence(self) noexcept nogil:
        """The share of Newton's step at x that the same Hessian would take again at the point."""
        cdef double* again = self.model.spare() + self.here.v.stride
        cdef double shared = 0, total = 0, step
        cdef Py_ssize_t i
        for i in range(self.here.n):
            self.weights[i] = self.here.v.g_point[i] + tilt(&self.here.v, i)
        self.model.solve(self.weights, again)
        for i in range(self.here.n):
            if self.here.v.direction[i]:
                step = self.here.v.direction[i] / self.here.scale(i)
                shared += step * again[i] / self.here.scale(i)
                total += step * step
        return shared / total


cdef class KrylovNewton(Newton):
    """Conjugate gradients on differences of the gradient, preconditioned by the model.

    A second run, on a random residual, is Lanczos's search for negative curvature that the
    gradient has no part in: it cannot converge without meeting it (Royer, O'Neill and Wright,
    2020). The search direction and the residual are the model's spare vectors.
    """

    def __init__(self, Model model):
        self.here, self.model = model.here, model
        self.found = <Findings*>self.reserve(sizeof(Findings), 0)

    cdef bint begin(self, Goal goal) noexcept nogil:
        self.found.goal, self.found.products = goal, -SKETCHES
        self.found.complete = self.found.negative = self.found.searching = self.found.flat = False
        memset(self.model.spare() + self.here.v.stride, 0, self.here.n * sizeof(double))
        return self.sketch()

    cdef bint resume(self) noexcept nogil:
        cdef double* product = self.here.v.g_point
        cdef double* rows = self.model.spare() + self.here.v.stride
        cdef Py_ssize_t i
        if not isfinite(self.here.at.f_point):
            return False
        for i in range(self.here.n):
            product[i] = (product[i] - self.here.v.g[i]) / self.found.length
        self.found.products += 1
        if self.found.products > 0:
            return self.iterate()
        for i in range(self.here.n):
            rows[i] = max(rows[i], fabs(product[i]))
        if self.found.products < 0:
            return self.sketch()
        self.mend_diagonal()
        return self.start()

    cdef bint is_pinned(self, Py_ssize_t i) noexcept nogil:
        """Whether x[i] is too near a bound to be probed both ways."""
        if not is_constrained(&self.here.v):
            return False
        cdef double x = self.here.v.x[i]
        cdef double room = min(x - lowest(&self.here.v, i), highest(&self.here.v, i) - x)
        return room <= self.here.probe_share() * self.here.span(i)

    cdef bint sketch(self) noexcept nogil:
        """Move all the variables at random."""
        cdef double* way = self.model.spare()
        cdef double x
        cdef Py_ssize_t i
        for i in range(self.here.n):
            way[i] = self.here.span(i) * scatter(i, self.found.products + SKETCHES)
            if self.is_pinned(i):
                x = self.here.v.x[i]
                way[i] = 0 if self.here.v.held[i] else fabs(way[i])
                if x - lowest(&self.here.v, i) > highest(&self.here.v, i) - x:
                    way[i] = -way[i]
        return self.multiply(way)

    cdef void mend_diagonal(self) noexcept nogil:
        """No curvature exceeds its row's norm, though the model may not have seen how low it is."""
        cdef double* rows = self.model.spare() + self.here.v.stride
        cdef double* diagonal = self.here.v.diagonal
        cdef double span, least
        cdef Py_ssize_t i
        self.found.grain = 0
        for i in range(self.here.n):
            span = self.here.span(i)
            self.note(i, rows[i] / span, rows[i] == 0)
            if not self.here.is_idle(i):
                least = span / max(rows[i], fabs(self.here.v.slope[i]))
                diagonal[i] = least if self.model.state.fresh else max(diagonal[i], least / 10)

    cdef bint start(self) noexcept nogil:
        """Begin a run: first for Newton's step, and then in search of negative curvature."""
        cdef double* way = self.model.spare()
        cdef double* residual = way + self.here.v.stride
        cdef Py_ssize_t i
        for i in range(self.here.n):
            if self.found.searching:
                residual[i] = scatter(i, SKETCHES) / sqrt(self.here.v.diagonal[i])
            else:
                residual[i], self.here.v.direction[i] = self.here.v.slope[i], 0
            way[i] = 0
        self.found.products, self.found.square = 0, 0
        return self.turn()

    cdef bint multiply(self, const double* way) noexcept nogil:
        self.found.length = self.here.probe_length(way) or 1
        self.here.place(way, self.found.length)
        return True

    cdef bint iterate(self) noexcept nogil:
        """Step along the search direction, whose product with the Hessian is in `g_point`."""
        cdef Findings* found = self.found
        cdef Py_ssize_t n = self.here.n
        cdef double* way = self.model.spare()
        cdef double curvature = inner(way, self.here.v.g_point, n)
        cdef double flat = sqrt(self.here.accuracy()) * found.square if found.searching else 0
        if not curvature > flat:
            found.negative = curvature < -flat
            found.flat = fabs(curvature) <= sqrt(self.here.accuracy()) * found.square
            if not found.searching:  # the fall has no end this way: take the model's length
                add_multiple(self.here.v.direction, 1, way, n)
            return self.finish(True)
        add_multiple(way + self.here.v.stride, found.residual / curvature, self.here.v.g_point, n)
        if found.searching:
            return self.turn()
        add_multiple(self.here.v.direction, found.residual / curvature, way, n)
        cdef Aim aim = self.here.aim(self.here.v.direction)
        if -aim.slope / 2 > found.goal.most_fall or aim.reach > found.goal.most_reach:
            return self.finish(True)
        return self.turn()

    cdef bint turn(self) noexcept nogil:
        """Find the next search direction, unless this run is over."""
        cdef Findings* found = self.found
        cdef Py_ssize_t i, n = self.here.n
        cdef double* way = self.model.spare()
        cdef double* residual = way + self.here.v.stride
        cdef double* descent = self.here.v.g_point
        cdef double last = found.residual
        self.confine(residual)
        self.model.solve(residual, descent)
        found.residual = -inner(residual, descent, n)
        if not found.products:
            found.first_residual = last = found.residual
        cdef Py_ssize_t most = found.goal.products
        cdef double solved = SOLVED
        if found.searching:
            most, solved = min(most, MOST_SEARCHED), SEARCHED
        if found.products < most and found.residual > found.first_residual * solved / n:
            last = found.residual / last
            found.square = found.residual + last * last * found.square
            for i in range(n):
                way[i] = last * way[i] + descent[i]
            self.confine(way)
            return self.multiply(way)
        if found.searching:
            return self.finish(False)
        self.complete_step()
        found.searching = True
        return self.start()

    cdef void confine(self, double* vector) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.here.n):
            if self.here.is_dead(i) or self.is_pinned(i):
                vector[i] = 0

    cdef void complete_step(self) noexcept nogil:
        """The diagonal speaks for pinned variables, and for those too faint to have been heard."""
        cdef double* residual = self.model.spare() + self.here.v.stride
        cdef double* step = self.here.v.direction
        cdef double rest, unheard = self.found.goal.fall / self.here.n
        cdef Py_ssize_t i
        for i in range(self.here.n):
            rest = -self.here.v.diagonal[i] * residual[i]
            if self.is_pinned(i):
                step[i] = -self.here.v.diagonal[i] * self.here.v.slope[i]
            elif fabs(rest) > self.found.goal.reach / 10 * self.here.scale(i):
                step[i] += rest if fabs(rest * residual[i]) <= unheard else 0

    cdef bint finish(self, bint aimed) noexcept nogil:
        """Unless the search direction is `aimed` at low curvature, take the faintest variables."""
        cdef double* weakest = self.model.spare()
        cdef Py_ssize_t i
        if not self.found.searching:
            self.complete_step()
        if self.found.flat:  # the residual is no longer needed
            memcpy(weakest + self.here.v.stride, weakest, self.here.n * sizeof(double))
        if not aimed:
            for i in range(self.here.n):
                weakest[i] = self.here.v.diagonal[i] / self.here.v.size[i] * scatter(i, 0)
                weakest[i] *= not self.here.is_idle(i)
        self.found.complete = True
        return False

    cdef double find_flat(self, double* way) noexcept nogil:
        """A flat line that the model has learned hides from the search, but makes the step long."""
        cdef double* line = self.model.spare() + self.here.v.stride
        cdef double square = 0, share = 0, curvature = self.here.probe_share() * self.found.square
        cdef Py_ssize_t i
        if self.is_long():
            line = self.here.v.direction
            curvature = 2 * fabs(inner(line, self.here.v.slope, self.here.n))
        elif not self.found.flat:
            return 0
        for i in range(self.here.n):
            square += line[i] / self.here.v.diagonal[i] * line[i]
            share += line[i] / self.here.v.diagonal[i] * self.here.v.x[i]
        share = share / square or SLIVER
        for i in range(self.here.n):
            way[i] = share * line[i]
        return max(curvature, self.here.probe_share() * square) * share * share
