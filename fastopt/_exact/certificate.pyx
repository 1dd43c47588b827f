"""The test of a minimum: a fixed sequence, in the order of this file.

1. The curvature is measured.
2. Newton's step must be short against each variable's scale, and promise a negligible fall.
3. Well beyond that step's end, the slope must have turned.
4. A probe to each side, along the least curvature, must find that curvature again.
5. Over a stride in a random direction, f must change as the gradient says.
6. No direction may be flat, and no variable idle, unless f has vanished whatever its value.

If 2 or 3 fails, the run continues. What else is amiss is a doubt, which `doubts/` settles.
"""

cimport cython
from libc.math cimport INFINITY, cbrt, copysign, fabs, isfinite, sqrt

from fastopt._exact.curvature cimport DEAD, LIVE, Measured
from fastopt._exact.iterate cimport Step, scatter
from fastopt._kernels.jobs cimport inward, l1_slope
from fastopt._kernels cimport swap  # no-cython-lint

cdef extern from *:
    void swap_curvatures "swap_owners"(Curvature, Curvature) nogil

cdef double BEYOND = 30  # the multiple of Newton's step at which the slope must have turned
cdef double CONTRACTION = 1e-2  # of the promised fall over one step, where Newton's method works
cdef double RISE = 1e-8  # of f over the stride, as a share of the level,
cdef double SIGNAL = 300  # or as a multiple of its noise
cdef double TRAPEZOID = 0.02  # the error of that rule over the stride, as a share of the rise


@cython.final
cdef class Certificate(Stored):
    """It may have a `spare` way to measure the curvature."""

    def __init__(self, Curvature curvature, Curvature spare=None):
        self.here, self.curvature, self.spare = curvature.here, curvature, spare
        self.state = <Evidence*>self.reserve(sizeof(Evidence), 0)

    cdef void exchange(self) noexcept nogil:
        swap_curvatures(self.curvature, self.spare)

    cdef bint has_checked_gradient(self) noexcept nogil:
        """Whether the last test found f to follow the gradient over its stride, with no doubt."""
        return self.state.followed and not self.state.doubts

    cdef void follow_step(self) noexcept nogil:
        """x has moved. Only a closing step is so short that the measurement still holds."""
        self.state.measured &= self.state.closing
        if self.state.measured:
            self.curvature.step_again()

    cdef Answer begin(self, Tolerance tolerance) noexcept nogil:
        cdef Evidence* s = self.state
        s.tolerance, s.doubts, s.discord, s.closing = tolerance, 0, INFINITY, False
        s.followed = False
        if s.measured:
            return self.test_decrement()
        s.test, s.closing_steps, s.fall, s.reach = CURVATURE, 0, INFINITY, INFINITY
        return PROBE if self.curvature.measure(tolerance) else self.test_decrement()

    cdef Answer resume(self) noexcept nogil:
        cdef Test test = self.state.test
        if test == CURVATURE:
            return PROBE if self.curvature.resume() else self.test_decrement()
        if test == OVERSHOOT:
            return self.test_overshoot()
        if test == WEAKEST:
            return PROBE if self.curvature.resume() else self.probe_ahead()
        if test == AHEAD:
            return self.probe_behind()
        if test == BEHIND:
            return self.test_curvature()
        return self.test_gradient() if test == STRIDE else self.test_idle()

    cdef double grain(self) noexcept nogil:
        """The fall that the rounding of x may leave."""
        return min(self.curvature.found.grain, max(self.here.max_noise(), 1e-2))

    cdef double negligible(self) noexcept nogil:
        return self.state.tolerance.fall + self.grain()

    # 2. Newton's decrement.

    cdef Answer test_decrement(self) noexcept nogil:
        cdef Evidence* s = self.state
        # If the rounding of x seems to outweigh the whole run, the probes have hit a wall.
        cdef double whole = max(self.here.fallen(), self.here.height(), 1)
        if not (self.curvature.found.complete and self.curvature.found.grain <= whole):
            s.doubts, s.fall = STALL, INFINITY
            return DOUBT
        cdef Step step = self.here.aim(self.here.v.direction)
        cdef double before = s.fall, reached = s.reach
        s.measured, s.fall, s.reach = True, fabs(step.slope) / 2, step.reach
        cdef bint contracted = s.closing_steps and s.fall < CONTRACTION * before
        cdef bint negligible = s.fall <= self.negligible() and s.reach <= s.tolerance.reach
        if negligible and s.reach <= BEYOND * self.here.precision():
            return self.find_weakest()
        s.closing = s.reach <= s.tolerance.near and (negligible or self.curvature.holds_over(step))
        s.closing &= s.fall > s.tolerance.final_fall if contracted else not s.closing_steps
        s.closing &= s.tolerance.final_fall < INFINITY
        s.closing_steps += s.closing
        if s.closing or not negligible:
            return CONTINUE
        # The stiff directions may have had most of the fall, and hide a soft one that is slow.
        contracted &= s.reach < sqrt(CONTRACTION) * reached
        if contracted or s.reach <= BEYOND * self.here.at.accuracy:
            return self.find_weakest()
        s.test = OVERSHOOT
        self.here.place(self.here.v.direction, BEYOND)
        return PROBE

    # 3. The overshoot. Along a valley the slope stays, and on an asymptote it only fades.

    cdef Answer test_overshoot(self) noexcept nogil:
        cdef bint turned = self.here.at.slope_point * BEYOND > 2 * self.state.fall
        return self.find_weakest() if turned or not isfinite(self.here.at.f_point) else CONTINUE

    # 4. Two probes of curvature. An inflection, a kink or noise gives differences a false one.

    cdef Answer find_weakest(self) noexcept nogil:
        self.state.test = WEAKEST
        return PROBE if self.curvature.find_weakest() else self.probe_ahead()

    cdef Answer probe_ahead(self) noexcept nogil:
        cdef double* way = self.curvature.weakest()
        cdef double longest = 0
        cdef Py_ssize_t i
        if not self.curvature.found.complete:
            return self.test_decrement()
        for i in range(self.here.n):
            if way[i]:
                longest = max(longest, fabs(way[i]) / self.here.unit(i))
        if not longest:  # every variable is held or idle
            self.state.discord = 0
            return self.probe_gradient()
        self.state.length = 3 * cbrt(self.here.at.accuracy) / longest
        self.state.test = AHEAD
        self.here.place(way, self.state.length)
        return PROBE

    cdef Answer probe_behind(self) noexcept nogil:
        self.state.test, self.state.ahead = BEHIND, self.probed_curvature()
        self.here.place(self.curvature.weakest(), -self.state.length)
        return PROBE

    cdef Answer test_curvature(self) noexcept nogil:
        cdef Evidence* s = self.state
        cdef double behind = self.probed_curvature(), least = self.curvature.found.least
        s.discord = fabs((s.ahead + behind) / 2 / least - 1)
        if not (s.ahead > 0 and behind > 0) or least and not s.discord < 0.5:
            s.doubts |= BENT
        return self.probe_gradient()

    cdef double probed_curvature(self) noexcept nogil:
        """Along the weakest direction, or NaN if `fun` failed."""
        cdef double bend = 0
        cdef Py_ssize_t i
        for i in range(self.here.n):
            bend += (self.here.v.g_point[i] - self.here.v.g[i]) * (
                self.here.v.point[i] - self.here.v.x[i]
            )
        return bend / self.state.length / self.state.length + 0 * self.here.at.f_point

    # 5. One probe of the gradient.

    cdef Answer probe_gradient(self) noexcept nogil:
        cdef double* way = self.here.v.g_point
        cdef double rise = max(RISE * self.here.level(), SIGNAL * self.here.noise()) / self.here.n
        cdef double length
        cdef Py_ssize_t i
        for i in range(self.here.n):
            length = min(1e-2 * self.here.extent(i), sqrt(rise / self.curvature.stiffness[i]))
            length = max(length, 100 * self.here.precision() * fabs(self.here.v.x[i]))
            way[i] = 0 if self.here.v.held[i] else inward(&self.here.v, i, length * scatter(i, 3))
        self.state.test = STRIDE
        return PROBE if self.here.place(way, 1) else self.conclude()

    cdef Answer test_gradient(self) noexcept nogil:
        cdef double step, first = 0, last = 0
        cdef Py_ssize_t i
        for i in range(self.here.n):
            step = self.here.v.point[i] - self.here.v.x[i]
            first += step * self.here.v.slope[i]
            last += step * (self.here.v.g_point[i] + l1_slope(&self.here.v, i))
        cdef double change = self.here.value_at_point() - self.here.value()
        cdef double allowed = TRAPEZOID * fabs(last - first) / 2 + 2 * self.here.noise()
        self.state.followed = fabs(change - (first + last) / 2) <= allowed
        if isfinite(change) and fabs(change - (first + last) / 2) > allowed:
            self.state.doubts |= MISMATCH
        return self.conclude()

    # 6. The answer. In a fit to no signal, the loss vanishes and a rate or a width falls idle.

    cdef Answer conclude(self) noexcept nogil:
        cdef Evidence* s = self.state
        cdef Measured* found = self.curvature.found
        cdef double* way = self.here.v.g_point
        cdef Py_ssize_t i
        s.doubts |= SINGULAR * (found.idle or found.flat)
        s.doubts |= LONG * (s.reach > s.tolerance.near) | ROUGH * (self.here.at.roughness > 0)
        if s.doubts != SINGULAR or found.flat or not self.here.has_vanished() or self.is_blind():
            return DOUBT if s.doubts else PASS
        for i in range(self.here.n):
            way[i] = copysign(self.here.extent(i), self.here.v.x[i])
            way[i] *= self.curvature.influence[i] != LIVE and self.here.v.x[i] != 0
        s.test = IDLE
        return PROBE if self.here.place(way, -1) else DOUBT

    cdef bint is_blind(self) noexcept nogil:
        """Whether differences have seen no slope at all, as on a tread of a rounded f."""
        cdef Py_ssize_t i
        for i in range(self.here.n):
            if self.curvature.influence[i] != DEAD and not self.here.v.held[i]:
                return False
        return self.here.differenced

    cdef Answer test_idle(self) noexcept nogil:
        """If f is the same with those variables at 0 or past it, x is on no tail or inflection."""
        return PASS if 0 <= self.here.value_at_point() <= self.state.tolerance.slight else DOUBT
