"""The curvature of a large problem, by conjugate gradients on differences of the gradient.

The model preconditions them. A second run, on a random residual, is Lanczos's search for flat or
negative curvature that the gradient has no part in: it cannot converge without meeting it (Royer,
O'Neill and Wright, 2020).
"""

from libc.math cimport fabs, isfinite, pow, sqrt
from libc.string cimport memset

from fastopt._exact.curvature cimport Tolerance
from fastopt._exact.iterate cimport Step, scatter
from fastopt._exact.linalg cimport add_multiple, inner
from fastopt._exact.model cimport Model
from fastopt._kernels.jobs cimport inward, is_constrained, room

cdef double SOLVED = 1e-2  # the squared residual left, relative to one variable's share of it
cdef double SEARCHED = 1e-8  # the same, of a random one, whose entries may cancel in any direction
cdef int MOST_SEARCHED = 200  # products
cdef double FLAT = 30  # a curvature within this factor of its error may be 0
cdef double FAR_OUT = 1.25  # a power of the precision
cdef int SKETCHES = 2


cdef class Krylov(Curvature):
    """The search direction and the residual are a pair that is borrowed from the model."""

    def __init__(self, Model model):
        self.here, self.model = model.here, model
        self.state = <Iteration*>self.allocate(sizeof(Iteration), 0)
        self.found = &self.state.found

    cdef bint measure(self, Tolerance tolerance) noexcept nogil:
        self.state.found = Measured(tolerance, False, False, False, 0, 0)
        self.state.run, self.state.products, self.state.falling = SKETCHING, 0, 0
        memset(self.stiffness, 0, self.here.n * sizeof(double))
        return self.sketch()

    cdef bint find_weakest(self) noexcept nogil:
        """The search leaves out the pinned variables, which only the sketches move."""
        if not self.state.falling:
            return self.start(SEARCHING)
        self.draw(self.state.falling - 1)
        self.found.flat = True
        return False

    cdef bint resume(self) noexcept nogil:
        """The product with the Hessian is left in `g_point`."""
        cdef double* product = self.here.v.g_point
        cdef Py_ssize_t i
        if not isfinite(self.here.at.f_point):
            self.found.complete = False
            return False
        for i in range(self.here.n):
            product[i] = (product[i] - self.here.v.g[i]) / self.state.length
        self.state.products += 1
        return self.take_sketch() if self.state.run == SKETCHING else self.iterate()

    cdef void step_again(self) noexcept nogil:
        """Another solve would cost as much as the first, which has left a negligible residual."""
        memset(self.here.v.direction, 0, self.here.n * sizeof(double))

    cdef bint is_pinned(self, Py_ssize_t i) noexcept nogil:
        """Whether x[i] is too near a bound to be probed both ways."""
        if not is_constrained(&self.here.v):
            return False
        return room(&self.here.v, i) <= self.here.probe_share() * self.here.span(i)

    cdef bint multiply(self, const double* way) noexcept nogil:
        self.state.length = self.here.probe_length(way) or 1
        self.here.place(way, self.state.length)
        return True

    cdef bint sketch(self) noexcept nogil:
        return self.multiply(self.draw(self.state.products))

    cdef double* draw(self, Py_ssize_t number) noexcept nogil:
        """A move of all the variables at random."""
        cdef double* way = self.model.borrow_pair()
        cdef double share = self.here.probe_share()
        cdef Py_ssize_t i
        for i in range(self.here.n):
            way[i] = share * self.here.span(i) * scatter(i, number)
            way[i] = 0 if self.here.v.held[i] else inward(&self.here.v, i, way[i]) / share
        return way

    cdef bint take_sketch(self) noexcept nogil:
        """No curvature exceeds its row's norm, though the model may not have seen how low it is."""
        cdef double* rows = self.stiffness
        cdef double span, least
        cdef Py_ssize_t i
        cdef double* way = self.model.borrow_pair()
        cdef bint curves_down = inner(way, self.here.v.g_point, self.here.n) < 0
        for i in range(self.here.n):
            rows[i] = max(rows[i], fabs(self.here.v.g_point[i]))
            if curves_down and way[i] and self.is_pinned(i):
                self.state.falling = self.state.products
        if self.state.products < SKETCHES:
            return self.sketch()
        for i in range(self.here.n):
            span = self.here.span(i)
            least = span / max(rows[i], fabs(self.here.v.slope[i]))
            self.classify(i, rows[i] / span, rows[i] == 0)
            if not self.is_idle(i):
                self.model.set_diagonal(i, least if self.model.state.fresh else least / 10)
        return self.start(SOLVING)

    cdef bint start(self, Run run) noexcept nogil:
        cdef double* way = self.model.borrow_pair()
        cdef double* residual = way + self.here.v.stride
        cdef Py_ssize_t i
        memset(way, 0, self.here.n * sizeof(double))
        if run == SEARCHING:
            self.draw_residual(residual)
        for i in range(self.here.n if run == SOLVING else 0):
            residual[i], self.here.v.direction[i] = self.here.v.slope[i], 0
        self.state.run, self.state.products = run, 0
        return self.turn()

    cdef void draw_residual(self, double* residual) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.here.n):
            residual[i] = scatter(i, SKETCHES) / sqrt(self.here.v.diagonal[i])

    cdef bint iterate(self) noexcept nogil:
        """Step along the search direction."""
        cdef Iteration* s = self.state
        cdef Py_ssize_t n = self.here.n
        cdef double* way = self.model.borrow_pair()
        cdef double curvature = inner(way, self.here.v.g_point, n)
        cdef double least = min(FLAT * self.here.probe_share(), 1e-2)
        if s.run == SEARCHING and not curvature > least * self.square(way):
            self.found.flat = True
            return self.end_search()
        if not curvature > 0:  # the fall has no end this way: take the model's length
            add_multiple(self.here.v.direction, 1, way, n)
            return self.complete_step()
        add_multiple(way + self.here.v.stride, s.residual / curvature, self.here.v.g_point, n)
        if s.run == SEARCHING:
            return self.turn()
        add_multiple(self.here.v.direction, s.residual / curvature, way, n)
        cdef Step step = self.here.aim(self.here.v.direction)
        cdef Tolerance tolerance = self.found.tolerance
        cdef double most = 2 * max(tolerance.fall, tolerance.stalled_fall)
        if -step.slope / 2 > most or step.reach > tolerance.stalled_reach:
            return self.complete_step()
        return self.turn()

    cdef double square(self, const double* way) noexcept nogil:
        """The curvature along it if the variables were uncoupled. The model may know it is flat."""
        cdef double total = 0
        cdef Py_ssize_t i
        for i in range(self.here.n):
            total += way[i] * self.stiffness[i] * way[i]
        return total

    cdef bint turn(self) noexcept nogil:
        """Find the next search direction, unless this run is over."""
        cdef Iteration* s = self.state
        cdef Py_ssize_t i, n = self.here.n, most = self.found.tolerance.products
        cdef double* way = self.model.borrow_pair()
        cdef double* residual = way + self.here.v.stride
        cdef double* descent = self.here.v.g_point
        cdef double last = s.residual, solved = SOLVED
        self.confine(residual)
        self.model.solve(residual, descent)
        s.residual = -inner(residual, descent, n)
        if not s.products:
            s.first_residual = last = s.residual
        if s.run == SEARCHING:
            most, solved = min(most, MOST_SEARCHED), SEARCHED
        if not (s.products < most and s.residual > s.first_residual * solved / n):
            return self.end_search() if s.run == SEARCHING else self.complete_step()
        last = s.residual / last
        for i in range(n):
            way[i] = last * way[i] + descent[i]
        self.confine(way)
        return self.multiply(way)

    cdef void confine(self, double* vector) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.here.n):
            if self.is_idle(i) or self.is_pinned(i):
                vector[i] = 0

    cdef bint complete_step(self) noexcept nogil:
        """The diagonal gives the step of each variable that is pinned, or left unresolved."""
        cdef double* residual = self.model.borrow_pair() + self.here.v.stride
        cdef double* step = self.here.v.direction
        cdef double rest, unresolved = self.found.tolerance.fall / self.here.n
        cdef Py_ssize_t i
        for i in range(self.here.n):
            rest = -self.here.v.diagonal[i] * residual[i]
            if self.is_pinned(i) and not self.is_idle(i):
                step[i] = -self.here.v.diagonal[i] * self.here.v.slope[i]
            elif fabs(rest) > self.found.tolerance.reach / 10 * self.here.scale(i):
                step[i] += rest if fabs(rest * residual[i]) <= unresolved else 0
        self.found.complete = True
        return False

    cdef bint end_search(self) noexcept nogil:
        """If it found nothing, the variables that the model takes to be softest are the weakest.

        But an x that is many valley widths from 0 has probably come there along a flat direction,
        and its rounding then hides that from the products.
        """
        cdef double* weakest = self.weakest()
        cdef Py_ssize_t i
        if self.found.flat:
            return False
        cdef double most = pow(self.here.precision(), FAR_OUT) * self.here.height()
        self.found.flat = self.found.grain > most
        for i in range(self.here.n):
            weakest[i] = self.here.v.diagonal[i] / self.here.extent(i) * scatter(i, 0)
            weakest[i] = self.here.v.x[i] if self.found.flat else weakest[i]
        self.confine(weakest)
        return False

    cdef tuple split(self, bint distrusted):
        weakest = self.model.array(self.weakest(), self.here.n)
        return None, weakest.reshape(1, -1)[:self.found.flat or distrusted].copy()
