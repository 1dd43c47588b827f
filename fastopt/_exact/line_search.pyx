"""A line search for the weak Wolfe conditions, which a kink can meet too (Lewis and Overton, 2013).

Trials are interpolated and safeguarded as by Moré and Thuente (1994). Where the change in f is
lost in its noise, the slopes decide, by Hager and Zhang's (2005) approximate Wolfe conditions.
"""

cimport cython
from libc.math cimport INFINITY, fabs, isfinite, sqrt

cdef double DECREASE = 1e-4  # Wolfe's c₁
cdef double GOLDSTEIN = 0.2  # the same, for a step whose length is a guess
cdef double CURVATURE = 0.9  # Wolfe's c₂
cdef double MARGIN = 1e-4  # the least share of a bracket that is worth cutting off
cdef double GROWTH = 10  # the most that the first extrapolation multiplies a step by


cdef double secant_zero(Sample a, Sample b) noexcept nogil:
    """Where the slope would vanish, as a share of the way from a to b."""
    return a.slope / (a.slope - b.slope)


cdef double cubic_minimum(Sample a, Sample b) noexcept nogil:
    """The minimum of the cubic through both samples, as a share of the way from a to b."""
    cdef double theta = 3 * (a.f - b.f) / (b.step - a.step) + a.slope + b.slope
    cdef double unit = max(fabs(theta), fabs(a.slope), fabs(b.slope))
    cdef double gamma = unit * sqrt((theta / unit) ** 2 - a.slope / unit * (b.slope / unit))
    return (gamma - a.slope + theta) / (2 * gamma - a.slope + b.slope)


cdef double quadratic_minimum(Sample a, Sample b) noexcept nogil:
    """The same for the parabola that ignores the slope at b."""
    return a.slope / (2 * (a.slope - (b.f - a.f) / (b.step - a.step)))


cdef double extrapolate(Sample a, Sample b, double noise) noexcept nogil:
    """A step beyond b: to where the slope would have changed by as much as it now is.

    If it flattens, that is where it would vanish. If it steepens, or if the values show that it
    changed on the way, a longer step might pass over the minimum and land in another basin.
    """
    cdef double width = b.step - a.step
    cdef double hump = fabs(b.f - a.f - width * (a.slope + b.slope) / 2) - noise
    cdef double change = max(fabs(b.slope - a.slope), 6 * hump / width)
    return b.step + width * max(fabs(b.slope) / change, 1 if b.slope > a.slope else 2)


@cython.final
cdef class LineSearch(Stored):
    """Sees only numbers: the value and the slope at each step that it asks for."""

    def __init__(self):
        self.state = <Bracket*>self.reserve(sizeof(Bracket), 0)

    cdef void begin(
        self, double f, double slope, double step, double noise, double ceiling, int budget,
        bint blind
    ) noexcept nogil:
        """Start with `step`. Up to `ceiling`, a value is no reason to doubt the slopes.

        A `blind` step must gain much of what its slope promises, or it may have left the basin.
        """
        cdef Bracket* b = self.state
        b.origin = b.low = Sample(0, f, slope)
        b.high = Sample(INFINITY, INFINITY, 0)
        b.step, b.noise, b.ceiling, b.budget = step, noise, ceiling, budget
        b.decrease = GOLDSTEIN if blind else DECREASE
        b.widths[0] = b.widths[1] = INFINITY
        b.suspect_width = b.suspect_rise = INFINITY
        b.jump, b.trials, b.settling = 0, 0, False

    cdef Outcome update(self, double f, double slope) noexcept nogil:
        """Take the value and the slope at `step`. One that is not finite makes it too long."""
        cdef Bracket* b = self.state
        cdef Sample last = b.low, new = Sample(b.step, f, slope)
        cdef bint finite = isfinite(f) and isfinite(slope)
        cdef double asked = -b.decrease * b.step * b.origin.slope
        cdef bint fell = finite and f < b.origin.f - max(asked, b.noise)
        cdef bint hidden = asked <= max(b.noise, b.ceiling - b.origin.f)
        cdef bint level = finite and hidden and f <= b.ceiling
        cdef bint flatter = slope >= CURVATURE * b.origin.slope
        if b.settling:
            return FOUND if finite and f < b.origin.f else FAILED
        if flatter and (fell or level and slope <= -CURVATURE * b.origin.slope):
            return FOUND
        if (fell or level) and not flatter:
            b.low = new
        else:
            b.high = new if finite else Sample(b.step, INFINITY, 0)
        self.watch()
        b.trials += 1
        if b.trials >= b.budget or b.low.step >= (1 - MARGIN) * b.high.step:
            return self.give_up()
        if isfinite(b.high.step):
            b.step = b.low.step + self.interpolate() * (b.high.step - b.low.step)
            return TRY
        b.step = min(extrapolate(last, new, b.noise), GROWTH * b.trials * b.step)
        return TRY

    cdef Outcome skip(self) noexcept nogil:
        """`step` is too short to change x."""
        if isfinite(self.state.high.step):
            return self.give_up()
        return self.update(self.state.origin.f, self.state.origin.slope)

    cdef Outcome give_up(self) noexcept nogil:
        """Settle for the longest step that was too short, if it gained anything."""
        cdef Bracket* b = self.state
        if not b.low.f < min(b.origin.f, b.ceiling) - b.noise:
            return FAILED
        if b.step == b.low.step:
            return FOUND
        b.step, b.settling = b.low.step, True
        return TRY

    cdef double interpolate(self) noexcept nogil:
        """The next trial, as a share of the bracket."""
        cdef Bracket* b = self.state
        cdef double share, width = b.high.step - b.low.step
        cdef bint slow = width > 0.66 * b.widths[0]
        b.widths[0], b.widths[1] = b.widths[1], width
        if not isfinite(b.high.f):
            return 0.5 if b.low.step else 1 / (GROWTH * b.trials)
        if fabs(b.high.f - b.low.f) <= b.noise:
            share = secant_zero(b.low, b.high)
        else:
            share = cubic_minimum(b.low, b.high)
            if b.high.f > b.low.f:  # against a steep wall, the cubic alone retreats too slowly
                share = min(share, (share + quadratic_minimum(b.low, b.high)) / 2)
        if slow or not 0 <= share < 1:
            return 0.5
        return min(max(share, MARGIN), 0.9)

    cdef void watch(self) noexcept nogil:
        """A rise that the slopes do not explain, and that outlasts its bracket, is a jump in f.

        One that comes of a wrong gradient shrinks with the bracket.
        """
        cdef Bracket* b = self.state
        cdef double width = b.high.step - b.low.step, rise = b.high.f - b.low.f
        if not 10 * width * max(fabs(b.low.slope), fabs(b.high.slope)) < rise < INFINITY:
            return
        if width <= b.suspect_width / 8:
            if rise >= b.suspect_rise / 2:
                b.jump = max(b.jump, rise)
            b.suspect_width, b.suspect_rise = width, rise

    def search(self, fun, double step=1, double noise=0, int budget=30):
        """The step found along `fun(step) -> (value, slope)`, or None, and the jump met."""
        f, slope = fun(0.0)
        self.begin(f, slope, step, noise, f + noise, budget, False)
        cdef Outcome outcome = TRY
        while outcome == TRY:
            f, slope = fun(self.state.step)
            outcome = self.update(f, slope)
        return self.state.step if outcome == FOUND else None, self.state.jump
