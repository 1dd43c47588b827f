"""Finite differences as a state machine, which asks for values of f and writes the gradient.

`begin` and `resume` return whether a value is wanted. Every probe is inside the bounds. A step that
f does not notice is lengthened, and a guided one that has stepped over the shape of f is cut.
"""

from libc.math cimport INFINITY, NAN, cbrt, fabs, isfinite, pow, sqrt

from fastopt._objective.rounding cimport DEVIATIONS, precision_of

import numpy as np

cdef double BENT = 1e-3  # a second difference above this share of f's level is too large
cdef double NO_FALL = 1e-16  # the share of that level which no fall need be followed for


cdef bint begin(Stencil* s, double f) noexcept nogil:
    """Start from the value at x. If that is not finite, neither is the gradient."""
    cdef double largest = 1
    cdef Py_ssize_t i
    for i in range(s.n):
        largest, s.g[i] = max(largest, fabs(s.x[i])), NAN
    s.f, s.rounding = f, precision_of(f, s.precision) if s.guided else s.precision
    s.i, s.longest = 0, pow(blur(s), 1.0 / 3) * largest
    return isfinite(f) and next_variable(s)


cdef bint resume(Stencil* s, double value) noexcept nogil:
    cdef double shift = s.at - s.x[s.i], bend = 0, other
    if s.guided and not isfinite(value) and s.probe in (FIRST, ACROSS):
        return ask(s, OPPOSITE, -s.way) if s.probe == FIRST else ask(s, HALFWAY, s.a / 2)
    if s.probe <= OPPOSITE:
        if not shift:  # the bounds hold this variable, or leave only a side where fun fails
            return settle(s, 0 if s.probe == FIRST else NAN)
        s.a, s.slope, s.change = shift, (value - s.f) / shift, fabs(value - s.f)
        if s.central and s.probe == FIRST and min(below(s), above(s)) >= s.h:
            return ask(s, ACROSS, -shift)
        return ask(s, HALFWAY, shift / 2) if s.central else judge(s, 0)
    if shift and shift != s.a:
        bend = fabs((s.slope - (value - s.f) / shift) * s.a)
        other = s.a * (value - s.f) / shift
        s.slope = (other - shift * s.slope) / (s.a - shift)
        if s.probe == HALFWAY and is_mere_error(s, bend):
            s.slope = 0
    s.change = max(s.change, fabs(value - s.f))
    return judge(s, bend)


cdef inline bint is_mere_error(Stencil* s, double bend) noexcept nogil:
    """Whether a one-sided slope is too small to decide if a bound holds the variable."""
    cdef double rise = fabs(s.slope * s.a)
    return s.guided and rise < 2 * bend and rise / bend * rise < NO_FALL * s.level < INFINITY


cdef inline double below(Stencil* s) noexcept nogil:
    return s.x[s.i] - s.lower[s.i] if s.lower else INFINITY


cdef inline double above(Stencil* s) noexcept nogil:
    return s.upper[s.i] - s.x[s.i] if s.lower else INFINITY


cdef inline double blur(Stencil* s) noexcept nogil:
    """The relative error of a value."""
    return max(s.rounding, s.noise) if s.guided else s.rounding


cdef double usual_step(Stencil* s) noexcept nogil:
    cdef double share, here = fabs(s.x[s.i])
    if s.guided:
        share = cbrt(blur(s)) if s.central else sqrt(blur(s))
        return max(share * s.scale[s.i], 4 * s.rounding * here)
    share = 0.1 * cbrt(s.noise) if s.central else sqrt(s.noise)
    return share * max(s.scale[s.i], here)


cdef bint next_variable(Stencil* s) noexcept nogil:
    while s.i < s.n:
        s.tries = 0
        s.first = s.h = usual_step(s)
        if try_step(s):
            return True
        s.g[s.i] = 0
        s.i += 1
    return False


cdef bint try_step(Stencil* s) noexcept nogil:
    s.way = with_room(s.h, below(s), above(s))
    s.tries += 1
    return s.way != 0 and ask(s, FIRST, s.way)


cdef bint ask(Stencil* s, Probe probe, double shift) noexcept nogil:
    s.probe = probe
    s.at = <float>(<float>s.x[s.i] + <float>shift) if s.narrow else s.x[s.i] + shift
    if s.lower:
        s.at = min(max(s.at, s.lower[s.i]), s.upper[s.i])
    return True


cdef bint judge(Stencil* s, double bend) noexcept nogil:
    """Keep the slope, or try another step."""
    cdef double height = max(fabs(s.f), s.level), jitter = 0, factor = 100 if s.guided else 1e4
    if s.guided and s.noise:  # few steps are both long enough and short enough
        jitter, factor = DEVIATIONS * s.noise * height, 4
    cdef bint bent = s.guided and bend > max(BENT * height, 100 * jitter)
    # Near a minimum every change is small, and a longer forward step would only add its bias.
    # It is still needed where an offset in f has taken the digits.
    cdef double least = 100
    if s.guided and not s.central and s.level < INFINITY:
        least = min(2 * (height / s.level) ** 2, least)
    cdef bint noticed = s.change > least * s.rounding * fabs(s.f) + jitter or not isfinite(s.slope)
    if bent and 400 * s.rounding * fabs(s.x[s.i]) < s.h <= s.first:
        s.h /= factor
    elif not noticed and s.first <= s.h < s.longest:  # x[i] may be near zero rather than small
        if s.guided and not (s.change or s.noise):  # by any number of decades
            factor = max(factor, sqrt(s.longest / s.h))
        s.h = min(factor * s.h, s.longest)
    else:
        return settle(s, s.slope)
    if s.tries == (8 if s.guided else 4):
        return settle(s, s.slope)
    return try_step(s) or settle(s, 0)


cdef bint settle(Stencil* s, double slope) noexcept nogil:
    s.g[s.i] = <float>slope if s.narrow else slope
    s.i += 1
    return next_variable(s)


cdef list first_probes(Stencil s):
    """Each variable's usual probes, from a copy of a stencil that has just begun."""
    cdef double[::1] unused = np.empty(s.n)
    cdef list probes = []
    s.g = &unused[0]
    while s.i < s.n:
        probes.append((s.i, s.at))
        if s.central and s.probe == FIRST and s.at != s.x[s.i]:
            resume(&s, s.f)
        else:
            settle(&s, 0)
    return probes


def differentiate(
    value_at, x, double f, box, scale, bint central, double precision, level, double noise,
    prepare=None,
):
    """The gradient at `x`, from `value_at(i, coordinate, may_fail)`. A `level` makes it guided.

    `prepare` is first told of the probes that are sure to come.
    """
    cdef const double[::1] here = np.array(x, float), units = np.asarray(scale, float), lower, upper
    cdef double[::1] g = np.empty(x.size)
    cdef Stencil s
    s.n, s.x, s.scale, s.g, s.lower = x.size, &here[0], &units[0], &g[0], NULL
    if box:
        lower, upper = np.asarray(box.lower, float), np.asarray(box.upper, float)
        s.lower, s.upper = &lower[0], &upper[0]
    s.central, s.narrow, s.guided = central, x.dtype != float, level is not None
    s.precision, s.level, s.noise = precision, level or 0, noise
    cdef bint wanted = begin(&s, f)
    if wanted and prepare:
        prepare(first_probes(s))
    while wanted:
        wanted = resume(&s, value_at(s.i, s.at, s.guided and s.probe in (FIRST, ACROSS)))
    return np.asarray(g, x.dtype)
