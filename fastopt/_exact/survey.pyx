"""Where the Hessian is singular, is that a symmetry, a plateau, or the tail of an asymptote?"""

cimport cython
from libc.float cimport FLT_EPSILON
from libc.math cimport INFINITY, fabs, isfinite

from fastopt._exact.request cimport CONVERGED, EVALUATE, PLATEAU, RUNAWAY, SADDLE

cdef double[6] TOWARDS_ZERO = [0.25, 0.5, 0.75, 0.9, 0.99, 0.9999]  # shares of the way
cdef double[3] OUTWARDS = [1, 3, 30]  # in the variables' sizes
cdef double SUDDEN = 1e5  # no low power of the distance grows so much from one stride to the next


@cython.final
cdef class Survey(Stored):
    """Walks far along a line on which f has no curvature, and which need not be an axis.

    Along a symmetry f stays level, or curves up, both ways. If it stays level outwards but rises
    inwards, x has run away. On a plateau it falls somewhere, or rises far off on one side only.
    """

    def __init__(self, Iterate here):
        self.here = here
        self.state = <Route*>self.reserve(sizeof(Route), 0)

    cdef Request begin(self, const double* way, double leak, double band, bint tail) noexcept nogil:
        """`way` is the part of x in which f has no curvature."""
        cdef double stretch = 0
        cdef Py_ssize_t i
        for i in range(self.here.n):
            stretch = max(stretch, fabs(way[i]) / self.here.v.size[i])
        self.state[0] = Route(AWAY, -1, stretch, band, leak, 0, 0, 0, tail, False, False)
        return self.go_on(way, False)

    cdef Request resume(self, const double* way) noexcept nogil:
        """EVALUATE, or a verdict. After SADDLE, the point is lower than x."""
        cdef Route* at = self.state
        cdef double f = self.here.value(), change = self.here.value_at_point() - f
        cdef double t = self.length(), band = at.band * max(1, t * at.stretch * t * at.stretch)
        cdef bint hinged
        if change < -band:
            return SADDLE
        if not isfinite(change):
            return self.go_on(way, True)
        cdef bint risen = change > band + at.leak * t * t
        cdef bint vanished = fabs(f) < self.here.tail() and not at.tail
        if at.leg == AWAY:
            at.near, at.bend = at.near if at.rung else fabs(change), fabs(change) / (t * t)
        if at.leg == BACK:
            if at.open and change > band + 4 * self.excuse(t):
                hinged = vanished and not self.here.is_tail(change, -t)
                return CONVERGED if hinged else RUNAWAY
            return CONVERGED if risen and not at.open else self.go_on(way, False)
        if risen:
            at.walled |= at.rung > 0 and not vanished and change > SUDDEN * at.last
        else:
            at.open |= at.rung == 2
        at.last = fabs(change) + band
        return PLATEAU if at.open and at.walled else self.go_on(way, risen)

    cdef Request go_on(self, const double* way, bint turning) noexcept nogil:
        """Take the next stride, or if `turning` the first of the next leg."""
        cdef Route* at = self.state
        while True:
            at.rung += 1
            if turning or at.rung == (6 if at.leg == BACK else 3):
                if at.leg == BEYOND:
                    return CONVERGED
                at.leg, at.rung = <Leg>(at.leg + 1), 0
            turning = not self.here.place(way, self.length()) or self.is_clipped(way)
            if not turning:
                return EVALUATE

    cdef double excuse(self, double t) noexcept nogil:
        """The rise at t that an error in the way explains, to judge by the rises outwards.

        It grows as t², or if f ignores the length of x, as (t / (1 + t))², which soars near 0.
        """
        cdef Route* at = self.state
        cdef double first = OUTWARDS[0] / at.stretch, lever = t / (1 + t) * (1 + first) / first
        cdef double rest = max(fabs(at.near - at.bend * first * first), at.near / 20)
        if at.near * lever * lever > self.here.level():  # the line misses 0 by more than is left
            return INFINITY
        return at.bend * t * t + (rest + self.here.blur()) * lever * lever

    cdef double length(self) noexcept nogil:
        cdef Route* at = self.state
        if at.leg == BACK:
            return -TOWARDS_ZERO[at.rung]
        cdef double length = OUTWARDS[at.rung] / at.stretch
        return length if at.leg == AWAY else -1 - length

    cdef bint is_clipped(self, const double* way) noexcept nogil:
        """Whether a bound has pushed the point off the line."""
        cdef double t = self.length(), wanted
        cdef Py_ssize_t i
        for i in range(self.here.n):
            wanted = self.here.v.x[i] + t * way[i]
            if fabs(self.here.v.point[i] - wanted) > FLT_EPSILON * fabs(wanted):
                return True
        return False
