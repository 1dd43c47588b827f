"""Takes one problem from its start to a verdict. It asks for calls of `fun`, and makes none.

A step is the model's (`plan`), and the line search accepts it (`follow`). Once the steps are
negligible or of no use, x is put to the certificate (`test`). Only a doubt needs the GIL.
"""

cimport cython
cimport numpy as cnp
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, NAN, fabs, isfinite, sqrt
from libc.string cimport memcpy

from fastopt._exact.bfgs cimport DenseBFGS
from fastopt._exact.certificate cimport (
    CURVATURE, DOUBT, INVERSE, KINK, PASS, PROBE, STALL, WEAKEST,
)
from fastopt._exact.curvature cimport Tolerance
from fastopt._exact.dense_krylov cimport CHEAP
from fastopt._exact.evaluation cimport FIRST_GRADIENT, GRADIENT
from fastopt._exact.hessian cimport Hessian
from fastopt._exact.inquiry cimport go_to
from fastopt._exact.iterate cimport SMALL, address
from fastopt._exact.krylov cimport Krylov
from fastopt._exact.lbfgs cimport LimitedBFGS
from fastopt._exact.line_search cimport FOUND, TRY
from fastopt._kernels.threads cimport Team
from fastopt._objective.rounding cimport DEVIATIONS
from fastopt._objective.stencil cimport first_probes

import numpy as np

from fastopt._exact.doubts import inverse as inverse_doubt
from fastopt._input.checks import UNLIMITED
from fastopt._input.tolerances import Tolerances
from fastopt._vectors import dot, peak

cnp.import_array()

cdef int TRIALS = 30  # in one line search,
cdef int ROUGH_TRIALS = 8  # and before blaming a gradient that can be made more accurate
cdef int HOPS = 5  # negligible steps from an x that is only to be judged
cdef int CRAWL = 10  # doubts may each lead to a point that is lower
cdef double SMALL_GAIN = 1e-2  # by less than this share of f
cdef double LONGEST = 1  # first trial, in the variables' sizes
cdef double UPHILL = 1e-11  # the share of the level by which a step may rise if its slopes fall
cdef double ROUGHEST = 1e-4  # noise, as a share of the level, whose differences can give sizes
cdef double HORIZON = 1e50  # how far beyond its size at the start x may go; its root in float32
cdef double AGREEMENT = inverse_doubt.AGREEMENT


@cython.final
cdef class Driver(Stored):
    """Minimises f + Σ (l1·|x| + decay·x²/2) in a `box`. `request` says what the caller is to do.

    `differences` is "2-point" or "3-point" if the caller gives only values, and "given" if its
    gradient is itself from differences. `precision` is the relative rounding of x, and with
    `narrow` every point is a float32. A `gtol` of 0 or more is the test, until the run is stuck.
    An answer from the caller counts as so many `calls`. `krylov` says whether a small problem's
    curvature is measured by conjugate gradients or as a whole. With None they are tried first.
    """

    def __init__(
        self, Py_ssize_t n, *, box=None, l1=None, decay=None, int memory=10, bint dense=False,
        differences=None, double precision=DBL_EPSILON, bint narrow=False, tolerances=Tolerances(),
        maxiter=UNLIMITED, maxfev=UNLIMITED, calls=1, krylov=None, Team team=None,
    ):
        self.here = Iterate(n, box, l1, memory, precision, narrow, bool(differences), team)
        self.evaluation = Evaluation(self.here, differences not in (None, "given"), decay)
        self.evaluation.state.central = self.central = differences == "3-point"
        self.model = DenseBFGS(self.here) if dense or n <= SMALL else LimitedBFGS(self.here, memory)
        self.krylov = krylov or n > SMALL
        self.products = DenseKrylov(self.model) if krylov is None and CHEAP < n <= SMALL else None
        curvature = Krylov(self.model) if self.krylov else Hessian(self.model)
        self.certificate = Certificate(curvature, self.products)
        self.sizes, self.search = Sizes(self.here), LineSearch()
        gtol = -1 if tolerances.gtol is None else tolerances.gtol
        self.progress = Progress(self.here, max(tolerances.tol, DBL_EPSILON), gtol >= 0)
        self.memory = memory
        self.gtol, self.maxiter, self.maxfev, self.calls = gtol, maxiter, maxfev, calls
        self.run = <Run*>self.reserve(sizeof(Run), 0)
        self.run.request = DONE

    # What the caller does.

    cdef void begin(self, const double* x0) noexcept nogil:
        """Begin a problem, whose answer owes nothing to any before it."""
        self.forget_products()
        self.wipe()
        self.here.clear()
        self.model.wipe()
        self.evaluation.state.central = self.central
        memcpy(self.here.v.x, x0, self.here.n * sizeof(double))
        memcpy(self.here.v.point, x0, self.here.n * sizeof(double))
        self.sizes.set_magnitudes(x0)
        self.here.at.f, self.run.stalled_at = NAN, INFINITY
        self.run.request = self.evaluate(OPENING, FIRST_GRADIENT)

    cdef void warm_start(self) noexcept nogil:
        """The function has changed a little. Go on from x, with the model and the sizes."""
        self.here.place(self.here.v.x, 0)
        self.run.distance = 0
        self.run.request = self.evaluate(REVISING)

    cdef bint answer(self, double f, const double* g) noexcept nogil:
        """Answer EVALUATE. Returns whether that completed the evaluation of a point."""
        self.run.nfev += self.calls
        if not self.evaluation.tell(f, g):
            if self.run.nfev >= self.maxfev:
                self.run.request = self.conclude(Verdict.MAXFEV)
            return False
        self.run.njev += self.evaluation.g != NULL and isfinite(self.evaluation.f)
        self.run.request = self.receive(self.evaluation.f, self.evaluation.g)
        return True

    cdef void go_on(self) noexcept nogil:
        """Answer MOVED or REVISED."""
        if self.run.inverse == SOUGHT:
            self.seek_inverse()
        elif self.certificate.state.measured and not self.meets_gtol():
            self.run.request = self.certify(self.run.stalled)
        else:
            self.run.request = self.plan()

    cpdef settle(self):
        """Answer SETTLE."""
        cdef Inquiry inquiry = self.inquiry
        cdef bint first = inquiry is None
        self.inquiry = None  # an exception ends its generator
        if first:
            inquiry = Inquiry(self.certificate, self.evaluation, self.run.doubts)
        finding = inquiry.advance(first)
        if finding is None:
            self.inquiry = inquiry
            self.run.request = self.evaluate(DOUBTING, self.evaluation.state.wanted)
        else:
            self.run.request = self.act_on(finding)

    # The start.

    cdef Request evaluate(self, Stage stage, Wanted wanted=GRADIENT) noexcept nogil:
        """Ask for the point, if the budget has room for it."""
        self.run.stage = stage
        self.evaluation.begin(wanted)
        if self.run.nfev + self.calls * self.evaluation.cost() > self.maxfev:
            return self.conclude(Verdict.MAXFEV)
        return EVALUATE

    cdef Request receive(self, double f, const double* g) noexcept nogil:
        cdef Stage stage = self.run.stage
        if stage == DOUBTING:
            self.evaluation.keep_gradient()
            return SETTLE
        self.here.receive(f, g)
        cdef double value = self.here.value_at_point()
        if stage == SEARCHING:
            return self.follow(self.search.update(value, self.here.at.slope_point))
        if stage == CERTIFYING:
            return self.heed(self.certificate.resume())
        if stage == SIZING:
            return self.evaluate(SIZING, FIRST_GRADIENT) if self.sizes.resume() else self.set_out()
        if stage == LEAVING:
            return self.leave(value)
        return self.open(f, g) if stage == OPENING else self.revise(f, g)

    cdef Request open(self, double f, const double* g) noexcept nogil:
        self.here.load(f, g)
        if not isfinite(self.here.at.f_point):
            return self.conclude(Verdict.BAD_START)
        self.here.at.f0, self.run.stage = self.here.value(), SIZING
        return self.measure_sizes(self.here.v.x)

    cdef Request revise(self, double f, const double* g) noexcept nogil:
        """The fall so far stays what it was."""
        if not isfinite(self.here.at.f_point):
            return self.conclude(Verdict.STALLED)
        self.here.at.f0 += f - self.here.at.f
        self.run.first += f - self.here.at.f
        self.here.load(f, g)
        if self.run.distrusted:
            self.model.reset()
        self.run.lowest, self.run.distrusted = self.here.value(), False
        self.progress.reset()
        self.certificate.wipe()
        return REVISED

    cdef Request measure_sizes(self, const double* x0) noexcept nogil:
        if self.gtol > 0 and self.meets_gtol() or self.run.nit >= self.maxiter:
            self.sizes.set_magnitudes(x0)
            return self.set_out()
        self.sizes.begin(x0)
        return self.evaluate(SIZING, FIRST_GRADIENT)

    cdef Request set_out(self) noexcept nogil:
        """With the sizes, and no model."""
        cdef double largest = 1
        cdef Py_ssize_t i
        for i in range(self.here.n):
            largest = max(largest, self.here.extent(i))
        self.run.horizon = largest * (1e25 if self.here.v.narrow else HORIZON)
        self.run.distance = 0
        self.run.lowest = self.run.first = self.here.value()
        self.model.reset()
        self.progress.reset()
        self.certificate.wipe()
        return self.plan()

    # A step.

    cdef Request plan(self) noexcept nogil:
        """From a new x, search along the model's step, unless it is time for a test."""
        if self.gtol > 0 and self.meets_gtol():
            return self.conclude(Verdict.GTOL)
        if self.run.distance > self.run.horizon:
            return self.conclude(Verdict.RUNAWAY)
        if self.run.nit >= self.maxiter:
            return self.conclude(Verdict.MAXITER)
        self.model.solve(self.here.v.slope, self.here.v.direction)
        cdef Step step = self.here.aim(self.here.v.direction)
        if self.model.is_outdated(step):
            self.model.reset()
            return self.plan()
        self.progress.observe(step)
        self.run.modelled = True
        if self.run.fixed or self.progress.is_stuck(step):
            return self.test(True)
        # Whatever the test, forward differences have no more to give once the step is negligible.
        cdef bint looks = self.evaluation.is_forward() or not self.progress.endless
        if looks and self.progress.is_due(step):
            return self.test(False)
        return self.search_along(step, TRIALS)

    cdef Request search_along(self, Step step, int trials) noexcept nogil:
        if not -INFINITY < step.slope < 0:
            return self.test(True)
        if self.run.provisional or self.evaluation.is_forward():
            trials = min(trials, ROUGH_TRIALS)
        cdef double noise = self.here.noise()
        cdef double ceiling = self.run.lowest + noise + UPHILL * self.here.level()
        self.search.begin(
            self.here.value(), step.slope, min(1, LONGEST / step.stretch), noise,
            min(ceiling, self.run.first), trials,
            self.run.modelled and self.progress.state.steps == 1,
        )
        return self.follow(TRY)

    cdef Request follow(self, Outcome outcome) noexcept nogil:
        """Do as the line search says. A small jump that it has met in f is taken for noise."""
        while outcome == TRY:
            if self.here.place(self.here.v.direction, self.search.state.step):
                return self.evaluate(SEARCHING)
            outcome = self.search.skip()
        cdef double jump = self.search.state.jump
        cdef bint rougher = self.here.noise() < jump <= self.here.max_noise() / 2
        rougher &= not (self.run.provisional or self.here.differenced)
        if rougher:
            self.here.set_roughness(jump / 2 / self.here.height())
            self.certificate.state.measured, self.progress.state.f = False, INFINITY
        if outcome == FOUND:
            return self.move(self.search.state.step if self.run.modelled else 0)
        if rougher:
            return self.search_along(self.here.aim(self.here.v.direction), TRIALS)
        return self.test(True)

    cdef Request move(self, double length) noexcept nogil:
        self.run.distance = self.model.advance(length)
        self.run.lowest = min(self.run.lowest, self.here.value())
        self.run.nit += 1
        self.certificate.follow_step()
        self.here.team.end_turn()
        return MOVED

    # The verdict.

    cdef bint meets_gtol(self) noexcept nogil:
        """A difference of exactly 0 is lost in rounding, and bounds nothing."""
        cdef Py_ssize_t i
        for i in range(self.here.n):
            if not fabs(self.here.v.slope[i]) <= self.gtol:
                return False
            if self.here.differenced and not (self.here.v.g[i] or self.here.v.held[i]):
                return False
        return True

    cdef Request test(self, bint stuck) noexcept nogil:
        """Only the most accurate gradient can be trusted with a verdict."""
        if self.run.provisional:
            return self.conclude(Verdict.PROVISIONAL)
        if self.meets_gtol():
            return self.conclude(Verdict.GTOL)
        if self.evaluation.is_forward():
            self.evaluation.state.central = True
            self.warm_start()
            return self.run.request
        self.run.stuck = stuck
        if self.progress.state.kinked and not self.certificate.state.measured:
            self.certificate.state.tolerance = self.progress.tolerance(False)
            return self.doubt(KINK)
        return self.certify(self.run.stalled and self.certificate.state.closing)

    cdef Request certify(self, bint stalled) noexcept nogil:
        cdef Tolerance tolerance = self.progress.tolerance(stalled)
        if self.run.fixed:  # more digits are cheap for this solver, but not for other methods
            tolerance.fall = 10 * self.progress.tol * self.here.fallen() + self.here.noise()
            tolerance.final_fall = INFINITY
        self.run.stalled = stalled
        if self.products is not None and not self.certificate.state.measured:
            self.use_products(self.products.is_worth_trying() and not self.run.stuck)
        return self.heed(self.certificate.begin(tolerance))

    cdef void use_products(self, bint wanted) noexcept nogil:
        if wanted != self.run.by_products:
            self.certificate.exchange()
            self.run.by_products, self.certificate.state.measured = wanted, False

    cdef void forget_products(self) noexcept nogil:
        if self.products is not None:
            self.use_products(False)
            self.products.wipe()

    cdef Request certify_by_hessian(self) noexcept nogil:
        """As if the products had never been tried."""
        self.products.give_up()
        self.certificate.state.measured, self.progress.state.f = False, INFINITY
        return self.certify(False)

    cdef Request heed(self, Answer answer) noexcept nogil:
        """Do as the certificate says. After a stall, it excuses what rounding may have left."""
        if answer == PROBE:
            return self.evaluate(CERTIFYING)
        if self.run.inverse == SOUGHT:
            return self.conclude_inverse()
        if self.run.by_products and self.certificate.state.doubts:
            return self.certify_by_hessian()
        if answer == PASS:
            self.run.inverse = SINGULAR if self.certificate.state.doubts else UNSOUGHT
            return self.conclude(Verdict.CONVERGED)
        if answer == DOUBT:
            return self.doubt(self.certificate.state.doubts)
        if self.run.fixed and self.certificate.state.fall > self.certificate.negligible():
            return self.conclude(Verdict.STALLED)
        if self.run.fixed:
            return self.doubt(STALL)
        self.run.modelled = False
        cdef Step step = self.here.aim(self.here.v.direction)
        if self.certificate.state.closing:
            return self.search_along(step, 1)
        if self.run.stalled:
            return self.doubt(STALL)
        if self.progress.has_improved(-step.slope / 2, step.reach, self.certificate.negligible()):
            return self.search_along(step, TRIALS)
        return self.certify_by_hessian() if self.run.by_products else self.certify(True)

    cdef Request doubt(self, int doubts) noexcept nogil:
        self.run.stage, self.run.doubts = DOUBTING, doubts
        return SETTLE

    cdef Request act_on(self, finding) except *:
        self.finding = finding
        if self.run.inverse == SOUGHT:
            self.run.inverse = MEASURED
            return DONE
        if finding.roughness:
            return self.allow_for(finding.roughness)
        if finding.lower is not None and self.may_leave_for(finding.lower):
            self.certificate.state.measured = False
            return self.evaluate(LEAVING)
        if finding.verdict == Verdict.UNFINISHED:  # at a kink, which differences would cross
            self.progress.state.caution *= 10
            if not self.run.stuck:
                return self.search_along(self.here.aim(self.here.v.direction), TRIALS)
            return self.certify(False)
        self.run.inverse = SINGULAR if finding.singular else UNSOUGHT
        return self.conclude(finding.verdict)

    cdef Request leave(self, double value) noexcept nogil:
        """Move to the lower point that a doubt found. Doubts are too dear to crawl by."""
        cdef double gain = self.here.value() - value
        if not gain > 0:
            return self.conclude(Verdict.STALLED)
        self.run.small_gains += gain < SMALL_GAIN * min(self.here.level(), fabs(value))
        return self.conclude(Verdict.UNEXPLAINED) if self.run.small_gains > CRAWL else self.move(0)

    cdef bint may_leave_for(self, point) except -1:
        """An x that is only to be judged is as good as any point a negligible step away."""
        go_to(self.here, point)
        cdef bint near = self.here.aim(self.here.v.g_point).reach <= self.progress.radius()
        return not self.run.fixed or near and self.run.nit < HOPS

    cdef Request allow_for(self, double roughness) noexcept nogil:
        """Differences so far were made of noise, and so was all that the model learned of them."""
        cdef double extent
        cdef Py_ssize_t i
        self.here.set_roughness(roughness)
        self.run.distrusted = self.here.differenced
        for i in range(self.here.n if self.run.distrusted else 0):
            extent = self.here.extent(i)
            self.here.v.diagonal[i] = extent / self.here.height() * extent
        self.warm_start()
        return self.run.request

    cdef Request conclude(self, Verdict verdict) noexcept nogil:
        """A run that has stalled starts afresh, for as long as that may help."""
        cdef double value = self.here.value()
        if self.run.inverse == SOUGHT:  # the verdict on x stands
            self.run.inverse = UNSOUGHT
            return DONE
        if verdict == Verdict.STALLED and not self.run.fixed:
            if self.may_gain_since(self.run.stalled_at):
                self.run.stalled_at = value
                return self.measure_sizes(self.here.v.size)
            if self.gtol >= 0:
                verdict = Verdict.GTOL_UNMET
        self.run.verdict, self.run.tol, self.run.gtol = verdict, self.progress.tol, self.gtol
        return DONE

    cdef bint may_gain_since(self, double stalled_at) noexcept nogil:
        """Whether f has fallen since that stall, and the run has not simply come down to noise."""
        cdef double noise = self.here.noise()
        cdef bint at_noise = ROUGHEST * self.here.level() < noise < self.here.fallen() / 1e3
        return self.here.value() < stalled_at - noise and not (at_noise and self.here.differenced)

    # The inverse Hessian.

    cdef void seek_inverse(self) noexcept nogil:
        """After a success, ask for what the inverse of the Hessian still needs."""
        cdef Tolerance any_step = self.progress.tolerance(False)
        if self.run.inverse == SINGULAR:
            return
        self.run.inverse = SOUGHT
        self.use_products(False)
        any_step.fall = any_step.reach = any_step.final_fall = INFINITY
        if self.evaluation.is_forward():
            self.evaluation.state.central = True
            self.warm_start()
        elif self.certificate.state.measured or self.krylov:
            self.run.request = self.conclude_inverse()
        else:
            self.run.request = self.heed(self.certificate.begin(any_step))

    cdef Request conclude_inverse(self) noexcept nogil:
        cdef bint agrees = self.certificate.state.discord <= AGREEMENT
        agrees &= not (self.krylov or self.certificate.state.doubts)
        if not (agrees and (<Hessian>self.certificate.curvature).is_accurate(AGREEMENT)):
            return self.doubt(INVERSE)
        self.run.inverse = CERTIFIED
        return DONE

    cdef bint write_inverse(self, double* inverse) noexcept nogil:
        """Write it if the certificate's measurement gives it. If not, it is in the `finding`."""
        if self.run.inverse == CERTIFIED:
            (<Hessian>self.certificate.curvature).invert(inverse)
        return self.run.inverse == CERTIFIED

    # For callers in Python.

    def start(self, x, double f, g, double f0, x0, sizes=None, provisional=False, fixed=False):
        """Begin at an evaluated x, with no model. The run began at x0, with f0 and its penalty.

        Given `sizes`, it does not measure them. With `fixed`, it only judges x.
        """
        cdef Evaluation evaluation = self.evaluation
        self.forget_products()
        self.wipe()
        evaluation.state.central = self.central  # g may be from forward differences
        self.run.stalled_at, self.run.provisional, self.run.fixed = INFINITY, provisional, fixed
        self.x[:] = self.here.view(self.here.v.point)[:] = x
        evaluation.own_f, evaluation.own_g = f, address(g, self.here.n)
        evaluation.add_decay()
        self.here.load(evaluation.f, evaluation.g)
        self.here.at.f0, self.inquiry = f0, None
        self.here.set_roughness(0)
        self.here.notice_precision(evaluation.f)
        if sizes is None:
            self.run.request = self.measure_sizes(address(x0, self.here.n))
        else:
            self.size[:] = sizes
            self.run.request = self.set_out()

    def precondition(self, inverse, pairs=()):
        """Plan the step again, from this inverse Hessian. Each size grows to fit that step,
        and the width of its valley.

        Limited memory keeps its pairs. A dense model learns these `pairs` of s and y again.
        """
        cdef Py_ssize_t i, n = self.here.n
        if self.is_dense and inverse.ndim == 1:
            inverse = np.diag(inverse)
        self.model.assume(address(inverse.ravel(), n * n if self.is_dense else n))
        for s, y in pairs if self.is_dense else ():
            (<DenseBFGS>self.model).learn(address(s, n), address(y, n))
        self.model.state.fresh, self.model.state.decay = False, 1
        self.model.solve(self.here.v.slope, self.here.v.direction)
        cdef double width, largest = peak(self.x)
        for i in range(n):
            width = min(sqrt(self.here.level() * self.here.v.diagonal[i]), largest)
            self.here.v.size[i] = max(self.here.v.size[i], fabs(self.here.v.direction[i]), width)
        self.progress.reset()
        self.certificate.wipe()
        self.run.request = self.plan()

    def assume(self, inverse):
        """After a move, make this matrix the dense model's inverse Hessian."""
        self.model.assume(address(inverse.ravel(), self.here.n * self.here.n))
        self.model.state.fresh, self.model.state.decay = False, 1

    def decrement(self, slopes=None):
        """gᵀHg by the model, over the free variables: at x, or summed over rows of `slopes`."""
        slopes = self.here.view(self.here.v.slope)[None] if slopes is None else slopes
        return -sum([dot(slope, self.model.step(slope)) for slope in slopes * self.free])

    def run_on(self, evaluate, until_sized=False):
        """Answer the requests with `evaluate(x) -> (f, g)`. Only values need give g as None."""
        while self.run.request != DONE and (self.run.stage == SIZING or not until_sized):
            self.serve(evaluate)

    def serve(self, evaluate):
        """Answer one request."""
        if self.run.request == EVALUATE:
            f, g = evaluate(self.point)
            self.answer(f, address(None if self.evaluation.differences else g, self.here.n))
        elif self.run.request == SETTLE:
            self.settle()
        elif self.run.request != DONE:
            self.go_on()

    def revise_function(self):
        """`warm_start`. Any test or doubt is dropped."""
        self.inquiry = None
        self.warm_start()

    def coming_probes(self):
        """The indices and coordinates that the differences will ask for, if they have begun."""
        cdef Evaluation evaluation = self.evaluation
        return first_probes(evaluation.stencil) if evaluation.has_just_begun() else []

    def ask_inverse(self):
        """After a success. Once the requests are answered again, `inverse` is known."""
        self.seek_inverse()

    @property
    def inverse(self):
        """Of the Hessian at x, or None if that is singular or cannot be measured."""
        if self.run.inverse != CERTIFIED:
            return self.finding.inverse if self.run.inverse == MEASURED else None
        cdef double[:, ::1] inverse = np.empty((self.here.n, self.here.n))
        self.write_inverse(&inverse[0, 0])
        return inverse.base

    @property
    def model_inverse(self):
        """The model's own, over the variables that are not held."""
        free = self.free.astype(float)
        return -free * [self.model.step(row) for row in np.diag(free)]

    @property
    def estimate(self):
        """Views of the model's inverse Hessian: a packed triangle, or a diagonal and its pairs."""
        cdef Py_ssize_t n = self.here.n, stride = self.here.v.stride
        if self.is_dense:
            return self.model.array((<DenseBFGS>self.model).inverse, n * (n + 1) // 2)
        ring = self.model.array(self.here.v.pairs, 2 * self.here.v.slots * stride)
        order = (np.arange(self.model.state.count) + self.model.state.oldest) % self.here.v.slots
        pairs = [ring.reshape(-1, 2, stride)[k, :, :n] for k in order]
        return self.here.view(self.here.v.diagonal), pairs

    @property
    def last_pair(self):
        """A dense model's latest step and change in the gradient, until a test begins."""
        cdef double* s = (<DenseBFGS?>self.model).vectors
        cdef Py_ssize_t n = self.here.n
        return np.array([self.model.array(s, n), self.model.array(s + self.here.v.stride, n)])

    @property
    def free(self):
        """Which variables are not held."""
        cdef cnp.npy_intp n = self.here.n
        return cnp.PyArray_SimpleNewFromData(1, &n, cnp.NPY_UINT8, self.here.v.held) == 0

    def turn_dense(self):
        """Go on with a dense model, which starts from the diagonal."""
        self.model = self.certificate.curvature.model = DenseBFGS(self.here)
        self.model.restart()

    def _parts(self):
        parts = {
            "run": self, "iterate": self.here, "evaluation": self.evaluation, "sizes": self.sizes,
            "bfgs" if self.is_dense else "lbfgs": self.model, "search": self.search,
            "progress": self.progress, "certificate": self.certificate,
            "curvature": self.certificate.spare if self.run.by_products
            else self.certificate.curvature,
        }
        return parts if self.products is None else parts | {"products": self.products}

    def save(self):
        """The whole state, as views of float64 arrays whose bits are to be kept."""
        return {name: part.storage for name, part in self._parts().items()}

    def load(self, state):
        """Continue from what a driver with the same arguments saved.

        An evaluation or a doubt that was under way begins again.
        """
        if "bfgs" in state and not self.is_dense:
            self.turn_dense()
        elif "lbfgs" in state and self.is_dense:
            self.model = LimitedBFGS(self.here, self.memory)
            self.certificate.curvature.model = self.model
        parts = self._parts()
        if any(np.shape(state.get(name)) != part.storage.shape for name, part in parts.items()):
            raise ValueError("the state was saved by another solver")
        self.use_products(False)
        for name, part in parts.items():
            part.storage[:] = state[name]
        if self.run.by_products:
            self.certificate.exchange()
        self.evaluation.begin(self.evaluation.state.wanted)
        if self.run.inverse in (SOUGHT, MEASURED):
            self.run.inverse, self.run.request = UNSOUGHT, DONE
        elif self.is_doubting:
            self.run.request = SETTLE
        same = self.run.tol == self.progress.tol and self.run.gtol == self.gtol
        if self.run.request == DONE and not same:
            self.run.inverse, self.certificate.state.measured = UNSOUGHT, False
            self.run.request = self.plan()

    @property
    def request(self):
        return Request(self.run.request)

    @property
    def verdict(self):
        return self.run.verdict

    @property
    def is_dense(self):
        return isinstance(self.model, DenseBFGS)

    @property
    def is_searching(self):
        """Whether it is taking a step, and not measuring or testing anything."""
        return self.run.stage == SEARCHING and self.run.request == EVALUATE and self.run.modelled

    @property
    def is_measuring(self):
        """Whether the point is one for a difference of the gradient, which gives a curvature."""
        cdef bint certifying = self.certificate.state.test in (CURVATURE, WEAKEST)
        return self.run.stage == SIZING or self.run.stage == CERTIFYING and certifying

    @property
    def is_testing(self):
        return self.run.stage in (CERTIFYING, DOUBTING) or self.run.request == DONE

    @property
    def has_checked_gradient(self):
        """Whether `fun` has followed its gradient near x, more closely than any noise would."""
        return self.certificate.has_checked_gradient()

    @property
    def is_due(self):
        """Whether it is testing x because the model's step is negligible, and not after a stall."""
        return self.is_testing and not self.run.stuck

    @property
    def is_fresh(self):
        """Whether the model has been reset, and has learned nothing since."""
        return self.model.state.fresh

    @property
    def least_curvature(self):
        return self.model.state.softest

    @property
    def is_doubting(self):
        return self.run.stage == DOUBTING and self.run.request in (EVALUATE, SETTLE)

    @property
    def point(self):
        """Where `fun` is to be called. Like `x` and `size`, it is the driver's own memory."""
        if self.evaluation.differences:
            return self.evaluation.array(self.evaluation.point, self.here.n)
        return self.here.view(self.here.v.point)

    @property
    def centre(self):
        """The point whose gradient is wanted. With differences, `point` is a probe beside it."""
        return self.here.view(self.here.v.point)

    @property
    def x(self):
        return self.here.view(self.here.v.x)

    @property
    def size(self):
        return self.here.view(self.here.v.size)

    @property
    def provisional(self):
        return self.run.provisional

    @property
    def njev(self):
        return self.run.njev

    @property
    def f(self):
        return self.here.at.f

    @property
    def noise(self):
        """The change in f that its roughness may cause, or 0 if it has shown none."""
        return DEVIATIONS * self.here.at.roughness * self.here.height()

    @property
    def precision(self):
        """The relative rounding of f: as given, or float32's once its values have shown that."""
        return self.here.precision()
