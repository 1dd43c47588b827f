"""With few digits, a long valley looks like a symmetry. Values of f along its floor tell which."""

cimport cython
from libc.math cimport INFINITY, copysign, fabs, isfinite, sqrt
from libc.string cimport memcpy

from fastopt._exact.linalg cimport add_multiple
from fastopt._exact.request cimport CONVERGED, EVALUATE, SADDLE, STALLED
from fastopt._kernels.jobs cimport tilt

cdef double LONGEST = 1, SHORTEST = 1e-2, SHORTENING = 8  # of the strides
cdef double FARTHEST = 30  # vertex, in strides
cdef double MARGIN = 100  # once one eigenvalue is lost, any within this factor may be wrong too,
cdef double STIFFEST = 0.5  # up to this one
cdef int CORRECTIONS = 4  # at one station
cdef int MOST_LOST = 8  # eigenvalues; more are taken for symmetries


@cython.final
cdef class Valley(Stored):
    """Profiles f along each eigenvector whose curvature is lost in the Hessian's error.

    No such vector is exact, so a stride climbs the valley's walls, and Newton's steps in the
    stiffer directions bring it back to the floor. The chord between the two sides is conjugate to
    those (Powell, 1964), and joins them. `begin` and `resume` return EVALUATE or a verdict. After
    SADDLE, the point is lower than x.
    """

    def __init__(self, DenseNewton newton):
        cdef Py_ssize_t n = newton.here.n
        self.here, self.newton = newton.here, newton
        self.state = <Trail*>self.reserve(sizeof(Trail), 4 * n + n // 8 + 1)
        self.offset, self.floor = self.take(n), self.take(n)
        self.lowest, self.chord = self.take(n), self.take(n)
        self.kinds = <unsigned char*>self.take(n // 8 + 1)

    cdef Request begin(self, double band) noexcept nogil:
        cdef double least = self.newton.resolution()
        if not self.newton.hessian.state.complete:
            return CONVERGED
        if not 0 < self.sort(least) <= MOST_LOST:
            return CONVERGED
        if self.sort(min(MARGIN * least, STIFFEST)) > MOST_LOST:
            self.sort(least)
        self.state.band, self.state.lowest = band, -band
        return self.next_vector()

    cdef Py_ssize_t sort(self, double least) noexcept nogil:
        """Set the eigenvectors with less curvature than this waiting, and count them."""
        cdef Py_ssize_t k, waiting = 0, n = self.here.n
        for k in range(n):
            self.kinds[k] = STIFF if self.newton.values[k * n + k] >= least else WAITING
            if self.here.is_idle(k):
                self.kinds[k] = LEVEL
            waiting += self.kinds[k] == WAITING
        return waiting

    cdef Request resume(self) noexcept nogil:
        cdef Trail* s = self.state
        cdef double change = self.here.value_at_point() - self.here.value(), gain = s.floor - change
        cdef Py_ssize_t i
        if s.station == LOWEST:
            return SADDLE if change < 0 else STALLED
        if not isfinite(change):
            return self.set_out(s.stride / SHORTENING)
        if s.across >= 0:
            return self.take_probe(change)
        if gain > 0:
            s.floor = change
            for i in range(self.here.n):
                self.floor[i] = self.offset[i] = self.here.v.point[i] - self.here.v.x[i]
        if change < s.lowest:
            s.lowest = change
            memcpy(self.lowest, self.floor, self.here.n * sizeof(double))
        if gain <= s.band or s.corrections == CORRECTIONS:
            return self.leave()
        s.corrections += 1
        self.correct()
        return self.next_probe()

    cdef double* vector(self, Py_ssize_t k) noexcept nogil:
        """If it is STIFF or CURVED, f has a curvature of 1 along it."""
        return self.newton.vectors + k * self.here.n

    cdef Request next_vector(self) noexcept nogil:
        """The stiffest that is left."""
        cdef Trail* s = self.state
        cdef Py_ssize_t k, n = self.here.n
        cdef double stiffest = -INFINITY
        for k in range(n):
            if self.kinds[k] == WAITING and self.newton.values[k * n + k] > stiffest:
                s.vector, stiffest = k, self.newton.values[k * n + k]
        if stiffest > -INFINITY:
            return self.set_out(LONGEST)
        return self.visit(LOWEST, self.lowest, 1) if s.lowest < -s.band else CONVERGED

    cdef Request set_out(self, double stride) noexcept nogil:
        cdef double* vector = self.vector(self.state.vector)
        cdef double stretch = 0
        cdef Py_ssize_t i
        if stride < SHORTEST:
            self.kinds[self.state.vector] = LEVEL
            return self.next_vector()
        for i in range(self.here.n):
            stretch = max(stretch, fabs(vector[i]) / self.here.v.size[i])
        self.state.stride = stride
        return self.visit(NEAR_SIDE, vector, stride / stretch)

    cdef Request visit(self, Station station, const double* way, double length) noexcept nogil:
        cdef Trail* s = self.state
        s.station, s.corrections, s.floor, s.across = station, 0, INFINITY, -1
        self.here.place(way, length)
        return EVALUATE

    cdef void correct(self) noexcept nogil:
        """Add Newton's step to the offset, in the directions in which the gradient can tell it."""
        cdef Py_ssize_t i, k, n = self.here.n
        cdef double slope
        for k in range(n):
            if self.kinds[k] == STIFF or self.kinds[k] == CURVED and not self.here.is_differenced():
                slope = 0
                for i in range(n):
                    slope += self.vector(k)[i] * (self.here.v.g_point[i] + tilt(&self.here.v, i))
                add_multiple(self.offset, -slope, self.vector(k), n)

    cdef Request next_probe(self) noexcept nogil:
        """Differences along the axes lose the slope along a chord, so it needs its own."""
        cdef Trail* s = self.state
        cdef Py_ssize_t k, after = s.across + 1
        s.across, s.probe = -1, sqrt(self.here.probe_share() * self.here.height())
        for k in range(after, self.here.n):
            if self.kinds[k] == CURVED and self.here.is_differenced():
                s.across = k
                add_multiple(self.offset, s.probe, self.vector(k), self.here.n)
                break
        self.here.place(self.offset, 1)
        return EVALUATE

    cdef Request take_probe(self, double change) noexcept nogil:
        cdef Trail* s = self.state
        if s.probe > 0:
            s.ahead, s.probe = change, -s.probe
            add_multiple(self.offset, 2 * s.probe, self.vector(s.across), self.here.n)
            self.here.place(self.offset, 1)
            return EVALUATE
        cdef double slope = (change - s.ahead) / (2 * s.probe)
        add_multiple(self.offset, -s.probe - slope, self.vector(s.across), self.here.n)
        return self.next_probe()

    cdef Request leave(self) noexcept nogil:
        """The station's floor has been found."""
        cdef Trail* s = self.state
        if s.station == NEAR_SIDE:
            s.near = s.floor
            memcpy(self.chord, self.floor, self.here.n * sizeof(double))
            return self.visit(FAR_SIDE, self.chord, -1)
        if s.station == FAR_SIDE:
            return self.weigh()
        if s.floor >= -s.band and s.stride / SHORTENING >= SHORTEST:  # f was no parabola so far out
            self.kinds[s.vector] = WAITING
            return self.set_out(s.stride / SHORTENING)
        return self.next_vector()

    cdef Request weigh(self) noexcept nogil:
        """Go to the parabola's vertex, if that promises a fall."""
        cdef Trail* s = self.state
        cdef double slope = (s.near - s.floor) / 2, bend = s.near + s.floor
        cdef double length = copysign(FARTHEST, -slope)
        cdef bint curved = bend > s.band
        cdef Py_ssize_t i
        if fabs(slope) < FARTHEST * max(bend, s.band):
            length = -slope / max(bend, s.band)
        for i in range(self.here.n):
            self.chord[i] = (self.chord[i] - self.floor[i]) / 2
            if curved:
                self.vector(s.vector)[i] = self.chord[i] / sqrt(bend)
        self.kinds[s.vector] = CURVED if curved else LEVEL
        if length * slope / 2 < -s.band:
            return self.visit(VERTEX, self.chord, length)
        return self.next_vector()
