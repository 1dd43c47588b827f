cimport cython

from fastopt._exact.audit cimport Audit
from fastopt._exact.curvature cimport Model
from fastopt._exact.hull cimport Hull
from fastopt._exact.iterate cimport Aim, Iterate
from fastopt._exact.lookout cimport Lookout
from fastopt._exact.measurement cimport Goal, Newton
from fastopt._exact.request cimport Request
from fastopt._exact.storage cimport Stored
from fastopt._exact.survey cimport Survey
from fastopt._exact.valley cimport Valley


cdef enum Phase:
    SCREENING
    SAMPLING
    MEASURING
    OVERSHOOTING
    LOOKING
    SURVEYING
    PROFILING
    AUDITING


cdef struct Estimate:
    double f, fall, reach  # the value, and what Newton's step would do


cdef struct Evidence:
    Phase phase
    bint passive     # whether x is someone else's to move
    Estimate now, before
    bint current     # whether `now` was measured at this x
    bint stuck       # whether the model's step was of no use
    bint stalled     # whether nothing was gained between `before` and `now`
    bint crawled     # whether `has_crawled` led to this test
    bint stationary  # whether only the look around is left to pass
    double caution   # how far the model's predictions are distrusted
    double length    # of the screening probe
    double slope     # along it

    # The steps so far.
    Py_ssize_t steps, idle
    double milestones[2]           # f at the last two steps whose numbers were powers of 2
    double mark, least_fall        # f and the predicted fall, when either last made progress
    double steepness, steep_fall   # the gradient when it last shrank, and the predicted fall then
    bint kinked


@cython.final
cdef class Criterion(Stored):
    cdef Iterate here
    cdef Model model
    cdef readonly Newton newton
    cdef readonly Lookout lookout
    cdef readonly Survey survey
    cdef readonly Audit audit
    cdef readonly Hull hull  # or None
    cdef readonly Valley valley  # or None
    cdef Evidence* state
    cdef bint silent

    cdef void forget(self) noexcept nogil
    cdef void reset(self, bint passive) noexcept nogil
    cdef void doubt(self) noexcept nogil
    cdef double tolerance(self) noexcept nogil
    cdef double crawl(self) noexcept nogil
    cdef double progress(self) noexcept nogil
    cdef double grain(self) noexcept nogil
    cdef double radius(self) noexcept nogil
    cdef void observe(self, Aim aim) noexcept nogil
    cdef bint is_stuck(self, Aim aim) noexcept nogil
    cdef bint has_crawled(self) noexcept nogil
    cdef bint is_due(self, Aim aim) noexcept nogil
    cdef Request screen(self) noexcept nogil
    cdef Request begin(self, bint stuck) noexcept nogil
    cdef Request judge_hull(self, Request answer) noexcept nogil
    cdef Request resume(self) noexcept nogil
    cdef Goal goal(self) noexcept nogil
    cdef Request measure(self) noexcept nogil
    cdef Request judge(self) noexcept nogil
    cdef Request judge_overshoot(self) noexcept nogil
    cdef Request look_around(self, bint stationary) noexcept nogil
    cdef Request conclude(self, Request seen) noexcept nogil
    cdef Request look_afar(self) noexcept nogil
    cdef Request judge_survey(self, Request seen) noexcept nogil
    cdef Request judge_valley(self, Request seen) noexcept nogil
    cdef double band(self) noexcept nogil
    cdef Request undecided(self) noexcept nogil
