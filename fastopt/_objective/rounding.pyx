"""The rounding of f. It is compiled, because steps ask about it without the GIL."""

from libc.math cimport sqrt

cdef double SLIGHT_NOISE = 1e-6  # the share of the level up to which a line search copes with noise


cpdef double precision_of(double f, double precision) noexcept nogil:
    """The relative rounding of a value, in a run whose x has that `precision`."""
    return max(precision, FLT_EPSILON * is_single(f))


cpdef double rounding(double f, double precision) noexcept nogil:
    """The change in a value that its rounding may explain."""
    return ROUNDINGS * precision_of(f, precision) * fabs(f)


cpdef double reordering(double precision) noexcept nogil:
    """The share by which a long sum may change if its terms are added in another order."""
    return min(1e4 * precision, 0.1 * sqrt(precision))


cpdef double noticeable(double f, double f0, double precision) noexcept nogil:
    """The least random noise that matters at the value `f`, in a run that began at `f0`."""
    return SLIGHT_NOISE * level_of(f, f0) + max(reordering(precision), SLIGHT_NOISE / 100) * fabs(f)
