cimport cython

from fastopt._exact.certificate cimport Answer, Certificate
from fastopt._exact.dense_krylov cimport DenseKrylov
from fastopt._exact.evaluation cimport Evaluation, Wanted
from fastopt._exact.inquiry cimport Inquiry
from fastopt._exact.iterate cimport Iterate, Step
from fastopt._exact.line_search cimport LineSearch, Outcome
from fastopt._exact.model cimport Model
from fastopt._exact.progress cimport Progress
from fastopt._exact.sizes cimport Sizes
from fastopt._exact.storage cimport Stored
from fastopt._exact.verdict cimport Verdict


cpdef enum Request:
    EVALUATE  # call `fun` at `point`, and `answer`
    MOVED     # x has moved to the point that was just evaluated: `go_on`
    REVISED   # x was just evaluated again, more accurately: `go_on`
    SETTLE    # Python is to work on a doubt: `settle`
    DONE      # there is a `verdict`


cdef enum Stage:  # what the evaluation is for
    OPENING
    REVISING
    SIZING
    SEARCHING
    CERTIFYING
    DOUBTING
    LEAVING  # for a lower point that a doubt has found


cdef enum Inverse:  # of the Hessian at x
    UNSOUGHT
    SOUGHT
    SINGULAR
    CERTIFIED  # the certificate's measurement gives it
    MEASURED   # by a doubt


cdef struct Run:
    Request request
    Stage stage
    Verdict verdict
    double tol, gtol   # under which it was given
    Inverse inverse
    int doubts
    int small_gains    # how often a doubt has led to a point that was hardly lower
    bint provisional   # whether the caller has a more accurate function in reserve
    bint fixed         # whether x is only to be judged, and not to be moved
    bint stuck         # whether the model's step was of no use, when the test began
    bint stalled       # whether the test that is running excuses what a stall leaves
    bint distrusted    # whether the model is to be reset once x has been revised
    bint modelled      # whether the step being searched along is the model's
    bint by_products   # whether the certificate is using them, in place of the whole Hessian
    double lowest      # value so far
    double first       # value at the start
    double stalled_at  # value at the last restart
    double horizon     # a longer step has run away
    double distance    # of the last step
    long long nit, nfev, njev


@cython.final
cdef class Driver(Stored):
    cdef Iterate here
    cdef Evaluation evaluation
    cdef Sizes sizes
    cdef Model model
    cdef LineSearch search
    cdef Progress progress
    cdef Certificate certificate
    cdef DenseKrylov products
    cdef Inquiry inquiry
    cdef readonly object finding
    cdef Run* run
    cdef double gtol
    cdef long long maxiter, maxfev, calls
    cdef int memory
    cdef bint central, krylov

    cdef void begin(self, const double* x0) noexcept nogil
    cdef void warm_start(self) noexcept nogil
    cdef void seek_inverse(self) noexcept nogil
    cdef bint answer(self, double f, const double* g) noexcept nogil
    cdef void go_on(self) noexcept nogil
    cpdef settle(self)
    cdef bint write_inverse(self, double* inverse) noexcept nogil
    cdef Request evaluate(self, Stage stage, Wanted wanted=*) noexcept nogil
    cdef Request receive(self, double f, const double* g) noexcept nogil
    cdef Request leave(self, double value) noexcept nogil
    cdef Request open(self, double f, const double* g) noexcept nogil
    cdef Request revise(self, double f, const double* g) noexcept nogil
    cdef Request measure_sizes(self, const double* x0) noexcept nogil
    cdef Request set_out(self) noexcept nogil
    cdef Request plan(self) noexcept nogil
    cdef Request search_along(self, Step step, int trials) noexcept nogil
    cdef Request follow(self, Outcome outcome) noexcept nogil
    cdef Request move(self, double length) noexcept nogil
    cdef bint meets_gtol(self) noexcept nogil
    cdef Request test(self, bint stuck) noexcept nogil
    cdef Request certify(self, bint stalled) noexcept nogil
    cdef void use_products(self, bint wanted) noexcept nogil
    cdef void forget_products(self) noexcept nogil
    cdef Request certify_by_hessian(self) noexcept nogil
    cdef Request heed(self, Answer answer) noexcept nogil
    cdef Request doubt(self, int doubts) noexcept nogil
    cdef Request act_on(self, finding) except *
    cdef bint may_leave_for(self, point) except -1
    cdef Request allow_for(self, double roughness) noexcept nogil
    cdef Request conclude(self, Verdict verdict) noexcept nogil
    cdef bint may_gain_since(self, double stalled_at) noexcept nogil
    cdef Request conclude_inverse(self) noexcept nogil
