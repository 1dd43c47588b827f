cimport cython

from fastopt._exact.criterion cimport Criterion
from fastopt._exact.curvature cimport Model
from fastopt._exact.hessian cimport Hessian
from fastopt._exact.iterate cimport Aim, Iterate
from fastopt._exact.line_search cimport LineSearch, Outcome
from fastopt._exact.request cimport Request
from fastopt._exact.roughness cimport Roughness
from fastopt._exact.storage cimport Stored


cdef enum Stage:
    SEARCHING   # along the model's step, or Newton's
    TESTING     # the stopping criterion has the floor
    SHARPENING
    GAUGING     # the roughness of f, before a verdict is believed
    WIDENING    # x again, by differences that allow for it
    CLOSING     # Newton's last step, after the criterion has passed
    INVERTING   # measuring the Hessian on request
    CONFIRMING  # and checking it


cdef struct Run:
    Request request
    Request verdict  # what `request` returns to after a measurement
    Stage stage
    bint rough
    bint asked       # whether the caller wants the Hessian
    bint modelled    # whether the step being searched along is the model's
    double lowest    # value so far
    double first     # value at the start
    double horizon   # a longer step has run away
    double distance  # of the last step


@cython.final
cdef class Solver(Stored):
    cdef readonly Iterate here
    cdef Model model
    cdef LineSearch search
    cdef Criterion criterion
    cdef Hessian hessian
    cdef Roughness roughness
    cdef Run* run

    cdef void forget(self) noexcept nogil
    cdef void begin(
        self, const double* x, double f, const double* g, double f0, const double* x0, bint passive
    ) noexcept nogil
    cdef Request request(self) noexcept nogil
    cdef void receive(self, double f, const double* g) noexcept nogil
    cdef void proceed(self) noexcept nogil
    cdef bint has_gained(self, double value) noexcept nogil
    cdef void ask_hessian(self, Request verdict) noexcept nogil
    cdef bint invert(self, double* inverse) noexcept nogil
    cdef Request begin_hessian(self, Request verdict) noexcept nogil
    cdef bint resume_hessian(self) noexcept nogil
    cdef Request confirm_hessian(self) noexcept nogil
    cdef Request plan(self) noexcept nogil
    cdef Request set_out(self, Aim aim) noexcept nogil
    cdef Request follow(self, Outcome outcome) noexcept nogil
    cdef Request move(self, double step) noexcept nogil
    cdef Request test(self, bint stuck) noexcept nogil
    cdef Request reconsider(self) noexcept nogil
    cdef Request heed(self, Request answer) noexcept nogil
    cdef bint may_be_rough(self, Request verdict) noexcept nogil
    cdef Request widen(self) noexcept nogil
    cdef Request obey(self, Request answer) noexcept nogil
