"""Runs one of the generators in `doubts/` on the driver's point, an evaluation at a time."""

cimport cython
from libc.math cimport INFINITY, isfinite

from fastopt._exact.certificate cimport BENT, KINK
from fastopt._exact.curvature cimport DEAD, FAINT, Curvature
from fastopt._exact.evaluation cimport GRADIENT, VALUE
from fastopt._exact.iterate cimport address
from fastopt._kernels.jobs cimport highest, is_constrained, l1_slope, lowest

import numpy as np

from fastopt._exact.doubts import settle
from fastopt._exact.doubts.site import Site
from fastopt._input.box import Box
from fastopt._probes.protocol import Value


@cython.final
cdef class Inquiry:
    """It changes nothing but the trial point. So one that was interrupted can begin again."""

    def __init__(self, Certificate certificate, Evaluation evaluation, int doubts):
        self.here, self.evaluation = certificate.here, evaluation
        self.generator = settle(self.site(certificate, doubts), doubts)

    cdef object site(self, Certificate certificate, int doubts):
        cdef Iterate here = self.here
        cdef Curvature curvature = certificate.curvature
        cdef bint measured = certificate.state.measured and not doubts & KINK
        cdef double[:, ::1] numbers = np.empty((4, here.n))
        cdef unsigned char[:, ::1] flags = np.zeros((3, here.n), np.uint8)
        cdef Py_ssize_t i
        for i in range(here.n):
            numbers[0, i], numbers[1, i] = lowest(&here.v, i), highest(&here.v, i)
            numbers[2, i] = here.extent(i)
            numbers[3, i] = curvature.stiffness[i] if measured else 0
            flags[0, i] = not here.v.held[i]
            if measured:
                flags[1, i] = curvature.influence[i] == DEAD
                flags[2, i] = curvature.influence[i] == FAINT
        lower, upper, extent, stiffness = numbers.base
        free, dead, faint = flags.base.view(bool)
        stiff, flat = curvature.split(doubts & BENT) if measured else (None, numbers.base[:0])
        return Site(
            x=here.view(here.v.x), f=here.value(), slope=here.view(here.v.slope), f0=here.at.f0,
            has_vanished=here.has_vanished(),
            box=Box(lower, upper) if is_constrained(&here.v) else None, free=free, extent=extent,
            level=here.level(), noise=here.noise(), roughness=here.at.roughness,
            precision=here.precision(), single=here.is_single(), accuracy=here.at.accuracy,
            differenced=here.differenced, radius=certificate.state.tolerance.reach,
            negligible=certificate.state.tolerance.slight + certificate.grain(),
            step=here.view(here.v.direction), fall=certificate.state.fall,
            diagonal=here.view(here.v.diagonal), stiffness=stiffness, dead=dead, faint=faint,
            stiff=stiff, flat=flat,
        )

    cdef object advance(self, bint first):
        """Give the generator its evaluation. Returns its `Finding`, or None if it wants another."""
        cdef Iterate here = self.here
        cdef double f = self.evaluation.f + here.at.penalty_point
        cdef double[::1] g = None
        cdef Py_ssize_t i
        if self.evaluation.g and not first:
            g = np.empty(here.n)
            for i in range(here.n):
                g[i] = 0 if here.v.held[i] else self.evaluation.g[i] + l1_slope(&here.v, i)
                f += 0 * g[i]
        try:
            answer = f if isfinite(f) else INFINITY, None if g is None else g.base
            wanted = self.generator.send(None if first else answer)
        except StopIteration as stop:
            return stop.value
        cdef bint value = type(wanted) is Value
        go_to(here, wanted.x if value else wanted)
        self.evaluation.begin(VALUE if value else GRADIENT)
        return None


cdef int go_to(Iterate here, point) except -1:
    cdef const double* wanted = address(point, here.n)
    cdef Py_ssize_t i
    for i in range(here.n):
        here.v.g_point[i] = wanted[i] - here.v.x[i]
    return here.place(here.v.g_point, 1)
