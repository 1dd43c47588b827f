cimport cython

from fastopt._exact.storage cimport Stored


cdef enum Outcome:
    TRY     # evaluate at `step`, and tell
    FOUND   # the step that was just told is the one to take
    FAILED


cdef struct Sample:
    double step, f, slope


cdef struct Bracket:
    Sample origin, low, high  # `high.step` is infinite until a step has been too long
    double step               # the one on trial
    double decrease           # Wolfe's c₁
    double noise, ceiling
    double widths[2]          # after the last two trials
    double jump               # the largest discontinuity met
    double suspect_width, suspect_rise
    int trials, budget
    bint settling             # whether `step` is `low` again, to be taken as it is


@cython.final
cdef class LineSearch(Stored):
    cdef Bracket* state

    cdef void begin(
        self, double f, double slope, double step, double noise, double ceiling, int budget,
        bint blind
    ) noexcept nogil
    cdef Outcome update(self, double f, double slope) noexcept nogil
    cdef Outcome skip(self) noexcept nogil
    cdef Outcome give_up(self) noexcept nogil
    cdef double interpolate(self) noexcept nogil
    cdef void watch(self) noexcept nogil
