cimport cython

from fastopt._exact.curvature cimport Curvature, Tolerance
from fastopt._exact.iterate cimport Iterate
from fastopt._exact.storage cimport Stored


cdef enum Answer:
    PROBE     # evaluate at the point, and `resume`
    PASS      # any `doubts` then only say that the Hessian is singular
    CONTINUE  # along `direction`, which is Newton's step
    DOUBT     # because of the `doubts`


cpdef enum Doubt:  # each is a bit
    SINGULAR = 1   # some direction or variable has shown no clearly positive curvature
    BENT = 2       # the two probes of curvature disagree with what was measured
    MISMATCH = 4   # f does not change as the gradient says
    ROUGH = 8      # f has noise, which was allowed for
    LONG = 16      # Newton's step was excused by a stall, though it is long
    # The driver adds these.
    STALL = 32     # the certificate says to continue, but no step gains anything
    KINK = 64      # the steps shrink, but the gradient does not
    INVERSE = 128  # the Hessian is not known well enough for standard errors


cdef enum Test:  # that awaits an evaluation
    CURVATURE
    OVERSHOOT
    WEAKEST
    AHEAD
    BEHIND
    STRIDE
    IDLE


cdef struct Evidence:
    Test test
    Tolerance tolerance
    bint measured      # whether the curvature is known at x, or one closing step from it
    bint closing       # whether CONTINUE is for a negligible step, which only adds digits
    int closing_steps  # that have been offered since the measurement
    double fall, reach  # of Newton's step
    double length      # of a probe of curvature,
    double ahead       # and what the first found
    double discord     # between those probes and the measurement, as a share of it
    bint followed      # whether f changed as the gradient says, over the stride
    int doubts


@cython.final
cdef class Certificate(Stored):
    cdef Iterate here
    cdef Curvature curvature, spare
    cdef Evidence* state

    cdef void exchange(self) noexcept nogil
    cdef bint has_checked_gradient(self) noexcept nogil
    cdef void follow_step(self) noexcept nogil
    cdef Answer begin(self, Tolerance tolerance) noexcept nogil
    cdef Answer resume(self) noexcept nogil
    cdef double grain(self) noexcept nogil
    cdef double negligible(self) noexcept nogil
    cdef Answer test_decrement(self) noexcept nogil
    cdef Answer test_overshoot(self) noexcept nogil
    cdef Answer find_weakest(self) noexcept nogil
    cdef Answer probe_ahead(self) noexcept nogil
    cdef Answer probe_behind(self) noexcept nogil
    cdef Answer test_curvature(self) noexcept nogil
    cdef double probed_curvature(self) noexcept nogil
    cdef Answer probe_gradient(self) noexcept nogil
    cdef Answer test_gradient(self) noexcept nogil
    cdef Answer conclude(self) noexcept nogil
    cdef bint is_blind(self) noexcept nogil
    cdef Answer test_idle(self) noexcept nogil
