"""Is a stationary point a minimum? Derivatives cannot always say, so this looks at values of f."""

cimport cython
from libc.math cimport fabs, isfinite, sqrt
from libc.string cimport memset

from fastopt._exact.iterate cimport scatter
from fastopt._exact.request cimport CONVERGED, EVALUATE, PLATEAU, RUNAWAY, SADDLE, STALLED

cdef double[9] TOWARDS_ZERO = [0.1, 0.25, 0.5, 0.75, 0.9, 0.99, 0.999, 0.999999, 1]
cdef double[14] OUTWARDS = [  # in the variables' sizes
    1e-2, 0.3, 1, 3, 30, 1e3, 1e6, 1e9, 1e12, 1e24, 1e36, 1e60, 1e100, 1e150
]
cdef int RUNGS = 14, NARROW_RUNGS = 10  # of those, and the ones that a float32 has room for
cdef double CROSSING = 1e-3  # of a valley's width


@cython.final
cdef class Lookout(Stored):
    """Walks away from x in lengthening strides, each time until f first changes.

    A fall along the least curvature shows a saddle. Any change along the dead variables shows a
    plateau, since f does depend on them after all; a variable that is unused changes nothing.
    The exception is a flat floor, from which f rises on both sides in each of them.
    """

    def __init__(self, Iterate here):
        self.here = here
        self.state = <Position*>self.reserve(sizeof(Position), 0)

    cdef Request begin(self, double* way, double first, double band) noexcept nogil:
        """`way` is the direction of least curvature, or 0, and is overwritten.

        `first` is the first stride along it, in the variables' own units.
        """
        cdef double reach = 0, stretch = 0
        cdef Py_ssize_t i
        for i in range(self.here.n):
            reach = max(reach, fabs(way[i]) / self.here.unit(i))
            stretch = max(stretch, fabs(way[i]) / self.here.v.size[i])
        self.state[0] = Position(AHEAD, 0, -1, first / reach, 1 / stretch, band, 0, False, False)
        return self.go_on(way)

    cdef Request resume(self, double* way) noexcept nogil:
        """EVALUATE, or a verdict. After SADDLE, the point is lower than x."""
        cdef double f = self.here.value(), change = self.here.value_at_point() - f
        cdef bint changed = fabs(change) > self.state.band
        if self.state.walk <= BEHIND:
            if self.state.lowest or changed and change < 0:
                return self.descend(way, change)
        elif self.state.walk >= UP:
            return self.fence(way, change)
        elif self.state.walk >= ACROSS:
            if changed and change < 0:
                return STALLED
        elif isfinite(change):
            if changed and (change < 0 or not f == 0 < self.here.at.f0):
                return PLATEAU if change < 0 else self.next_fence(way)
            if self.state.walk == INWARD and change:
                if self.here.is_tail(change, self.length()):
                    self.state.faint = True
                if changed and self.state.faint:
                    return RUNAWAY
        self.state.rung += 1
        if changed:
            self.turn(way)
        return self.go_on(way)

    cdef Request descend(self, double* way, double change) noexcept nogil:
        """Stride on while f falls, to get well clear of the saddle, and end at the lowest point."""
        cdef Position* at = self.state
        if at.returning:
            return SADDLE if change < 0 else STALLED
        if change < at.lowest:
            at.lowest = change
            at.rung += 1
            if not self.length():
                return SADDLE
        else:
            at.rung -= 1
            at.returning = True
        self.here.place(way, self.length())
        return EVALUATE

    cdef Request next_fence(self, double* way) noexcept nogil:
        """Set out along the next dead variable, by itself."""
        cdef Position* at = self.state
        cdef Py_ssize_t i
        for i in range(at.variable + 1, self.here.n):
            if self.here.is_dead(i):
                memset(way, 0, self.here.n * sizeof(double))
                at.walk, at.rung, at.variable, way[i] = UP, 0, i, self.here.v.size[i]
                return EVALUATE if self.here.place(way, self.length()) else PLATEAU
        return CONVERGED

    cdef Request fence(self, double* way, double change) noexcept nogil:
        """The first change in f must be a rise, and a convex one, which hides nothing lower."""
        cdef Position* at = self.state
        cdef Py_ssize_t i = at.variable
        cdef double tangent = self.here.v.g_point[i] * (self.here.v.point[i] - self.here.v.x[i])
        if fabs(change) <= at.band:
            at.rung += 1
        elif not 0 < change <= tangent + at.band:
            return PLATEAU
        elif at.walk == DOWN:
            return self.next_fence(way)
        else:
            at.walk, at.rung, way[i] = DOWN, 0, -way[i]
        return EVALUATE if self.here.place(way, self.length()) else PLATEAU

    cdef Request go_on(self, double* way) noexcept nogil:
        while self.state.walk < DONE:
            if not self.length():
                self.turn(way)
            elif self.here.place(way, self.length()):
                return EVALUATE
            else:
                self.state.rung += 1
        return CONVERGED

    cdef double length(self) noexcept nogil:
        """The stride that is due, or 0 at the end of a walk."""
        cdef Position* at = self.state
        cdef double length = at.first
        if ACROSS <= at.walk <= RECROSS:
            return 0 if at.rung else CROSSING
        if at.walk > INWARD:
            if at.rung >= (NARROW_RUNGS if self.here.v.narrow else RUNGS):
                return 0
            return OUTWARDS[at.rung]
        if at.rung >= 9:
            return 0
        if at.walk == INWARD:
            return TOWARDS_ZERO[at.rung]
        for _ in range(at.rung):
            if length >= at.last:
                return 0
            length *= 10
        return min(length, at.last) if isfinite(at.last) else 0

    cdef double crossing(self, Py_ssize_t i) noexcept nogil:
        """The width of a valley so narrow that differences may have lost its slope, or else 0."""
        if self.here.is_idle(i) or not self.here.is_differenced():
            return 0
        cdef double width = sqrt(self.here.height() * self.here.v.diagonal[i])
        return width if width < self.here.probe_share() * self.here.unit(i) else 0

    cdef void turn(self, double* way) noexcept nogil:
        """Set out on the next walk, past any that has nowhere to go."""
        cdef Position* at = self.state
        cdef bint moves = False
        cdef Py_ssize_t i
        at.walk = <Walk>(at.walk + 1)
        for i in range(self.here.n):
            if at.walk == INWARD:
                way[i] = -self.here.v.x[i] * self.here.is_dead(i)
            elif at.walk == OUT:
                way[i] = self.here.v.size[i] * scatter(i, 0) if self.here.is_dead(i) else 0
            elif at.walk == ACROSS:
                way[i] = self.crossing(i) * scatter(i, 0)
            else:
                way[i] = -way[i]
            moves |= way[i] != 0
        at.rung = 0 if moves else RUNGS
