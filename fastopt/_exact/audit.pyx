"""The last check before a success: is `fun` repeatable, and is the gradient really its own?"""

from libc.math cimport fabs, isfinite

from fastopt._exact.iterate cimport scatter
from fastopt._exact.request cimport CONVERGED, EVALUATE, STALLED
from fastopt._kernels.jobs cimport tilt

cdef double REPEATABLE = 1e-6  # how far f may differ at one x, as a float32 sum in any order does
cdef double FIRST = 1e-6, LAST = 1e-2, LENGTHENING = 30  # of the strides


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
        self.state[0] = Ledger(0 if repeat else FIRST, 0)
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
        cdef double mismatch = fabs(change - (first + last) / 2)
        if mismatch <= fabs(last - first) / 2 + 2 * self.here.noise():
            return CONVERGED
        if s.mismatch and mismatch > max(s.mismatch * LENGTHENING / 3, self.here.suspicion()):
            return STALLED
        if s.stride > LAST:
            return CONVERGED
        s.stride, s.mismatch = s.stride * LENGTHENING, mismatch
        self.here.place(way, s.stride)
        return EVALUATE
