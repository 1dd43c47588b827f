# How large a change in f must be to mean anything. Every kind of run takes that from here.

from libc.float cimport FLT_EPSILON
from libc.math cimport fabs, frexp, isfinite, ldexp

cpdef enum:
    ROUNDINGS = 10   # the error of a computed f, in units of its last place
    DEVIATIONS = 4   # the most that noise changes f by

cdef enum:
    ROUND_BITS = 14  # a value with no more than these is a round number, in any precision


cdef inline bint is_single(double f) noexcept nogil:
    """Whether a value fills a float32 exactly, which shows that it was computed as one."""
    cdef int exponent
    if <float>f != f or not isfinite(f):
        return False
    cdef double leading = ldexp(frexp(f, &exponent), ROUND_BITS)
    return leading != <int>leading


cpdef inline double level_of(double f, double f0) noexcept nogil:
    """What a change in `f` is compared with: the fall from `f0`, which ignores an offset in f.

    After a start that was far too high, that would hide all that is left, so it is capped by |f|,
    or by 1 as f vanishes. The units of f can thus make a test stricter, but never looser.
    It is 1 also for an f that has been 0 from the start.
    """
    return min(max(f0 - f, 1e-4 * fabs(f)), max(fabs(f), 1)) or 1


cpdef double precision_of(double f, double precision) noexcept nogil
cpdef double rounding(double f, double precision) noexcept nogil
cpdef double reordering(double precision) noexcept nogil
cpdef double noticeable(double f, double f0, double precision) noexcept nogil
