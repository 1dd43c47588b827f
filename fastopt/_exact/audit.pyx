"""The last check before a success: is `fun` repeatable, and is the gradient really its own?"""

cimport cython
from libc.math cimport fabs, isfinite

from fastopt._exact.iterate cimport ROUNDINGS, scatter
from fastopt._exact.request cimport CONVERGED, EVALUATE, STALLED
from fastopt._kernels.jobs cimport tilt

cdef double REPEATABLE = 1e-6  # how far f may differ at one x, as a float32 sum in any order does
cdef double FIRST = 1e-6, LAST = 1e-2, LENGTHENING = 30  # of the strides
cdef double SMOOTH = 1e-11  # of the level: the mismatch of a smooth f, over the first stride
cdef int HALVINGS = 16  # of the stretch in which f starts to change
cdef double HIDDEN = 1e-9  # the fall, as a share of the level, that an inexact gradient may hide


@cython.final
cdef class Audit(Stored):
    """Over a short stride in a random direction, f must change as the slopes at its ends allow.

    If it does not, the stride is lengthened: noise then stays as it is, but the effect of a wrong
    gradient grows. `begin` and `resume` return EVALUATE, CONVERGED or STALLED.
    """

    def __init__(self, Iterate here):
        self.here = here
        self.state = <Ledger*>self.reserve(sizeof(Ledger), 0)

    cdef Request begin(self, double* way, bint repeat) noexcept nogil:
        """`way` is overwritten. With `repeat`, x is first evaluated again."""
        cdef Py_ssize_t i
        for i in range(self.here.n):
            way[i] = 0 if self.here.v.held[i] else self.here.span(i) * scatter(i, 3)
        self.state[0] = Ledger(0 if repeat else FIRST, 0, 0, 0, 0, 0, False)
        return EVALUATE if self.here.place(way, self.state.stride) or repeat else CONVERGED

    cdef Request resume(self, double* way) noexcept nogil:
        cdef Ledger* s = self.state
        cdef double change = self.here.value_at_point() - self.here.value()
        cdef double step, first = 0, last = 0
        cdef Py_ssize_t i
        if not s.stride:
            if fabs(change) <= REPEATABLE * self.here.height():
                return self.begin(way, False)
            return STALLED
        if not isfinite(change):
            return CONVERGED
        for i in range(self.here.n):
            step = self.here.v.point[i] - self.here.v.x[i]
            first += step * self.here.v.slope[i]
            last += step * (self.here.v.g_point[i] + tilt(&self.here.v, i))
        cdef double mismatch = change - (first + last) / 2, bend = fabs(last - first) / 2
        cdef double rounding = ROUNDINGS * self.here.precision() * self.here.height()
        if s.stride == FIRST:  # slopes that are made of noise have a bend that excuses anything
            s.doubtful = fabs(mismatch) > rounding + self.here.jitter() + SMOOTH * self.here.level()
        if s.inner or s.outer or self.is_blind(first, change):
            return self.find_edge(way, change)
        cdef double expected = s.mismatch * LENGTHENING
        # The bend soon outgrows a wrong slope's effect, but that stays in proportion to the stride.
        cdef bint steady = fabs(mismatch - expected) < fabs(expected) / 10
        steady &= mismatch * mismatch > 4 * bend * HIDDEN * self.here.level()
        if fabs(mismatch) <= (0 if steady else bend) + 2 * self.here.noise():
            return CONVERGED
        if expected and fabs(mismatch) > max(fabs(expected) / 3, self.here.suspicion()):
            return STALLED
        if s.stride > LAST:
            return CONVERGED
        s.stride, s.mismatch = s.stride * LENGTHENING, mismatch
        self.here.place(way, s.stride)
        return EVALUATE

    cdef bint is_blind(self, double slope, double change) noexcept nogil:
        """Whether x may be on a tread of a rounded f. A loss that has come down to 0 may stay."""
        if not self.here.is_differenced() or self.here.value() == 0 < self.here.at.f0:
            return False
        return self.state.stride == FIRST and not (slope and change or self.here.at.roughness)

    cdef Request find_edge(self, double* way, double change) noexcept nogil:
        """Differences found no slope. Close in on where f starts to change: by a step, or not?"""
        cdef Ledger* s = self.state
        cdef double slight = max(self.here.suspicion(), HIDDEN * self.here.level())
        if fabs(change) <= max(slight, 10 * self.here.precision() * fabs(self.here.value())):
            if change:
                return CONVERGED
            s.inner = s.stride
        elif change == s.step:
            return STALLED
        else:
            s.outer, s.step = s.stride, change
        s.halvings += s.outer > 0
        if s.halvings > HALVINGS or s.inner > LAST:
            return CONVERGED
        s.stride = (s.inner + s.outer) / 2 if s.outer else s.stride * LENGTHENING
        self.here.place(way, s.stride)
        return EVALUATE
