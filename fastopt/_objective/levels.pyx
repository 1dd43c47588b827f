"""How large a change in f must be to matter. Compiled, because a step asks without the GIL."""

from libc.math cimport fabs, sqrt

cdef double FAINT = 1e-6  # the share of f's changes up to which the line search copes with noise


cpdef double rounding(double precision) noexcept nogil:
    """The share by which a reordered sum might differ."""
    return min(1e4 * precision, 0.1 * sqrt(precision))


cpdef double level(double f, double f0) noexcept nogil:
    """What a change in `f` is compared with: the fall from `f0`, unless that dwarfs the rest."""
    return min(fabs(f0 - f), max(fabs(f), 1.0))


cpdef double audible(double f, double f0, double precision) noexcept nogil:
    """The least noise that matters at the value `f`, in a run that began at `f0`."""
    return FAINT * level(f, f0) + max(rounding(precision), FAINT / 100) * fabs(f)
