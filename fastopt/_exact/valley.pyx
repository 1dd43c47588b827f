"""With few digits, a long valley looks like a symmetry. Values of f along its floor tell which."""

cimport cython
from libc.math cimport INFINITY, copysign, fabs, isfinite, sqrt

from fastopt._exact.linalg cimport add_multiple
from fastopt._exact.request cimport CONVERGED, EVALUATE, SADDLE
from fastopt._kernels.jobs cimport tilt

cdef double LONGEST = 1, SHORTEST = 1e-2, SHORTENING = 8  # of the strides
cdef double FARTHEST = 30  # vertex, in strides
cdef int CORRECTIONS = 6  # at one station


@cython.final
cdef class Valley(Stored):
    """Profiles f along each eigenvector whose curvature is lost in the Hessian's error.

    No such vector is exact, so a stride climbs the valley's walls, and Newton's steps in the
    stiffer directions bring it back to the floor. The chord between the two sides is conjugate to
    those (Powell, 1964), and joins them. `begin` and `resume` return EVALUATE, CONVERGED, or SADDLE
    if the point is lower than x.
    """

    def __init__(self, DenseNewton newton):
        cdef Py_ssize_t n = newton.here.n
        self.here, self.newton = newton.here, newton
        self.state = <Trail*>self.reserve(sizeof(Trail), 3 * n)
        self.offset, self.chord, self.known = self.take(n), self.take(n), self.take(n)

    cdef Request begin(self, double band) noexcept nogil:
        cdef Py_ssize_t k, n = self.here.n
        cdef double lost = self.newton.resolution()
        if not self.newton.hessian.state.complete:
            return CONVERGED
        for k in range(n):
            self.known[k] = -1 if self.here.is_idle(k) else self.newton.values[k * n + k] >= lost
        self.state.band = band
        return self.next_vector()

    cdef Request next_vector(self) noexcept nogil:
        """The stiffest that is left."""
        cdef Py_ssize_t k, n = self.here.n
        cdef double stiffest = -INFINITY
        for k in range(n):
            if not self.known[k] and self.newton.values[k * n + k] > stiffest:
                self.state.vector, stiffest = k, self.newton.values[k * n + k]
        if stiffest == -INFINITY:
            return CONVERGED
        self.known[self.state.vector] = -1
        return self.set_out(LONGEST)

    cdef Request set_out(self, double stride) noexcept nogil:
        cdef double* vector = self.newton.vectors + self.state.vector * self.here.n
        cdef double stretch = 0
        cdef Py_ssize_t i
        if stride < SHORTEST:
            return self.next_vector()
        for i in range(self.here.n):
            stretch = max(stretch, fabs(vector[i]) / self.here.v.size[i])
        for i in range(self.here.n):
            self.chord[i] = vector[i] * (stride / stretch)
        self.state.stride = stride
        return self.visit(NEAR_SIDE, self.chord, 1)

    cdef Request visit(self, Station station, const double* way, double length) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.here.n):
            self.offset[i] = length * way[i]
        self.state.station, self.state.corrections, self.state.last = station, 0, INFINITY
        self.here.place(self.offset, 1)
        return EVALUATE

    cdef Request resume(self) noexcept nogil:
        cdef Trail* s = self.state
        cdef double change = self.here.value_at_point() - self.here.value()
        cdef Py_ssize_t i
        if not (isfinite(change) and change < s.last + s.band):  # f is no quadratic this far out
            return self.set_out(s.stride / SHORTENING)
        if s.corrections < CORRECTIONS and self.correct() > max(s.band, fabs(change) / 100):
            s.corrections, s.last = s.corrections + 1, change
            self.here.place(self.offset, 1)
            return EVALUATE
        if s.station == VERTEX:
            return SADDLE if change < -s.band else self.set_out(s.stride / SHORTENING)
        for i in range(self.here.n):
            self.chord[i] = self.offset[i] if s.station == NEAR_SIDE else (
                (self.chord[i] - self.offset[i]) / 2
            )
        if s.station == FAR_SIDE:
            return self.weigh(change)
        s.first = change
        return self.visit(FAR_SIDE, self.chord, -1)

    cdef double correct(self) noexcept nogil:
        """Add Newton's step in the known directions to the offset. The fall that it promises."""
        cdef Py_ssize_t i, k, n = self.here.n
        cdef double* vector
        cdef double slope, fall = 0
        for i in range(n):
            self.offset[i] = self.here.v.point[i] - self.here.v.x[i]
        for k in range(n):
            if self.known[k] > 0:
                vector, slope = self.newton.vectors + k * n, 0
                for i in range(n):
                    slope += vector[i] * (self.here.v.g_point[i] + tilt(&self.here.v, i))
                add_multiple(self.offset, -slope, vector, n)
                fall += slope * slope / 2
        return fall

    cdef Request weigh(self, double change) noexcept nogil:
        """Go to the parabola's vertex, if that promises a fall."""
        cdef Trail* s = self.state
        cdef Py_ssize_t i, n = self.here.n
        cdef double slope = (s.first - change) / 2, bend = s.first + change
        cdef double length = copysign(1, -slope)
        if bend > s.band:
            length *= min(fabs(slope) / bend, FARTHEST)
            self.known[s.vector] = 1
            for i in range(n):
                self.newton.vectors[s.vector * n + i] = self.chord[i] / sqrt(bend)
        if length * (slope + length * bend / 2) < -s.band:
            self.known[s.vector] = -1
            return self.visit(VERTEX, self.chord, length)
        return self.next_vector()
