"""An exact run that the driver finishes: it joins the driver to the run's objective and records."""

from libc.math cimport INFINITY
from libc.string cimport memcpy

from fastopt._exact.driver cimport (
    DONE, DOUBTING, EVALUATE, MOVED, REVISED, REVISING, SETTLE, Driver, Run,
)
from fastopt._exact.evaluation cimport Evaluation
from fastopt._exact.iterate cimport SMALL
from fastopt._exact.steps cimport Backtracking
from fastopt._exact.verdict cimport Verdict
from fastopt._objective.objective cimport Objective
from fastopt._run.descent cimport Alarm
from fastopt._step.direction cimport Direction

from fastopt._exact.adapter import Adapter
from fastopt._objective.objective import BudgetSpent
from fastopt._vectors import magnitudes

cdef int FIRST_WINDOW = 2   # steps over which the method's progress is measured,
cdef int LATER_WINDOW = 25  # and the same once the finish has failed
cdef double LONGEST = 0.1   # of the method's steps, as a share of the variables' sizes
cdef double SPEEDING = 4    # the method goes on while its fall grows by this factor a window
cdef int MOST_DENSE = 2_000  # variables, for a finish that turns dense by itself


cdef class Polished(Backtracking):
    """The method steps while its progress still speeds up, and then the driver does.

    If the driver stalls, the method takes over again. The driver's verdict stands once such a
    round has gained nothing. A quasi-Newton method is the driver `alone`, and so is the finish
    after minibatch steps.
    """

    cdef readonly Driver driver
    cdef object problem
    cdef bint alone, endless, may_turn_dense, has_hessian, has_workers
    cdef bint provisional  # whether the function on which x is being evaluated again is so too
    cdef public object sizes  # as measured for the method's steps, until the driver takes them
    cdef public object counts  # of the objective, when the driver's latest doubt began
    cdef public long long look_at
    cdef public double mark, fall, stalled_at

    version = 2
    saved = (
        *Backtracking.saved, "polishing", "look_at", "mark", "fall", "stalled_at", "sizes", "counts"
    )

    def __init__(self, Objective objective, Direction direction, x, problem):
        super().__init__(objective, direction, x, problem)
        self.problem = problem
        self.alone = problem.method.quasi_newton or problem.to_noise
        self.may_turn_dense = not problem.method.quasi_newton and SMALL < x.size <= MOST_DENSE
        self.endless = problem.tolerances.gtol == 0 and not self.alone
        self.mark = self.stalled_at = INFINITY
        self.has_workers = problem.options.get("workers", 1) != 1
        self.has_hessian = problem.hessian is not None

    @property
    def adapter(self):
        """A new one each time: one that was kept would keep the run's memory in a cycle."""
        return Adapter(self.problem, self)

    @property
    def verdict(self):
        """The driver's, or None while the run goes on."""
        ended = self.polishing and self.driver.run.request == DONE
        return self.driver.verdict if ended else None

    def take(self, double f, g):
        if self.polishing and f != self.f:  # the driver has seen another function
            self.polishing, self.look_at = False, 0
        super().take(f, g)

    def make_driver(self):
        if self.driver is None:
            self.driver = self.adapter.finisher()
        return self.driver

    def measure_sizes(self, budget):
        """The variables' sizes, for the method's steps and then the driver's."""
        self.adapter.start(self.make_driver())
        self.adapter.serve(self.driver, budget, until_sized=True)
        self.sizes = self.driver.size.copy()
        return self.sizes

    def hand_over(self):
        self.adapter.start(self.make_driver(), self.sizes)
        self.polishing, self.collapses, self.sizes = True, 0, None

    cdef int steps(self, long long until) except -1 nogil:
        """A test of convergence may take many evaluations, so those bound a stretch too."""
        cdef long long turns = until - self.nit
        self.admitted = False
        while turns and self.nit < until and self.alarm == Alarm.NONE:
            if not self.polishing and self.nit >= self.look_at and not self.pending:
                self.look()
            if self.polishing:
                self.serve()
            else:
                self.step_by_method()
            turns -= 1
        return 0

    cdef int step_by_method(self) except -1 nogil:
        if self.objective.differenced:
            with gil:
                self.objective.follow(magnitudes(self.x, self.problem.reach))
        self.rate = min(self.rate, LONGEST * self.unit)
        return self.step()

    cdef int look(self) except -1 nogil:
        """Hand over if the method has slowed down, or has nowhere to go."""
        cdef double value = self.f + self.penalty, fall = self.mark - value
        cdef bint later = self.stalled_at < INFINITY, first = fall == INFINITY
        if not (self.alone or self.regulariser.flat(self.here(), self.slope(), 0)):
            if first or fall > SPEEDING * self.fall:
                self.mark, self.fall = value, 0 if first else fall
                self.look_at = self.nit + (LATER_WINDOW if later else FIRST_WINDOW)
                return 0
        with gil:
            self.hand_over()
        return 0

    cdef int serve(self) except -1 nogil:
        """Evaluate one point for the driver, and do all else that it then asks."""
        cdef Run* run = self.driver.run
        if run.request == EVALUATE:
            self.evaluate()
        if run.request == MOVED or run.request == REVISED:
            self.follow()
            if self.has_hessian and run.request == MOVED:
                self.follow_hessian()
            self.driver.go_on()
        while run.request == SETTLE:
            self.settle_doubt()
        if run.request == DONE:
            self.conclude()
        return 0

    cdef int evaluate(self) except -1 nogil:
        """The value and the gradient stay in the objective."""
        cdef Run* run = self.driver.run
        cdef bint nearby = run.stage != DOUBTING
        if run.stage == REVISING:
            self.sharpen()
        if self.has_hessian and self.measure_by_hessian():
            return 0
        if self.driver.evaluation.differences:
            return self.difference()
        self.store(self.driver.here.v.point, self.trial())
        self.objective.evaluate(self.trial())
        cdef const double* g = <double*>self.objective.g
        cdef Py_ssize_t i
        if self.driver.here.v.narrow:
            g = self.driver.here.v.g_point
            for i in range(self.driver.here.n):
                (<double*>g)[i] = (<float*>self.objective.g)[i]
        self.driver.answer(self.objective.f, g)
        if nearby and run.request != MOVED and run.request != REVISED:
            self.check_noise(self.regulariser.penalty_at(self.trial()), self.trial_move())
        return 0

    cdef bint measure_by_hessian(self) except -1 with gil:
        """Answer the driver from the user's Hessian, if it only seeks a curvature."""
        if not self.driver.is_measuring:
            return False
        self.driver.serve(self.adapter.modelled)
        return True

    cdef int follow_hessian(self) except -1 with gil:
        if not self.driver.certificate.state.measured:
            self.adapter.follow_hessian(self.driver)
        return 0

    cdef int difference(self) except -1 with gil:
        """The driver takes the differences, and is told only values."""
        cdef Objective objective = self.objective
        cdef Evaluation evaluation = self.driver.evaluation
        cdef bint complete = False
        cdef double f
        if objective.nfev + evaluation.cost() > objective.limit:
            raise BudgetSpent
        point = self.other
        objective.room()
        objective.begin()
        while not complete:
            self.store(evaluation.point, self.trial())
            f = objective.value(point)
            complete = self.driver.answer(f, NULL)
            if self.has_workers and evaluation.has_just_begun():
                self.adapter.prepare(self.driver)
        objective.under_way, objective.f = False, evaluation.own_f
        if evaluation.own_g:
            objective.njev += 1
            self.store(evaluation.own_g, objective.g)
        return 0

    cdef void store(self, const double* source, char* target) noexcept nogil:
        """Copy one of the driver's vectors into one of the run's."""
        cdef Py_ssize_t i
        if not self.driver.here.v.narrow:
            memcpy(target, source, self.driver.here.n * sizeof(double))
            return
        for i in range(self.driver.here.n):
            (<float*>target)[i] = <float>source[i]

    cdef int sharpen(self) except -1 with gil:
        """Before x is evaluated again: turn to central differences."""
        if self.driver.run.provisional or self.driver.evaluation.state.central:
            self.objective.sharpen()
        self.provisional = self.adapter.is_provisional
        return 0

    cdef int follow(self) except -1 nogil:
        """Stand where the driver does."""
        if self.driver.evaluation.differences:
            self.store(self.driver.here.v.x, self.trial())
        if self.driver.run.request == MOVED:
            self.npolish += 1
            if self.may_turn_dense and self.driver.progress.is_slow():
                self.may_turn_dense = False
                with gil:
                    self.driver.turn_dense()
            length = self.driver.search.state.step or 1
            return self.accept(length, self.regulariser.penalty_at(self.trial()), True)
        self.keep_gradient()
        self.first_loss += self.objective.f - self.f  # the fall so far stays what it was
        self.f, self.calm_f, self.calm_x = self.objective.f, 0, 0
        self.driver.run.provisional = self.provisional
        self.alarm = Alarm.REVIEW  # the gradient may now cost more
        return 0

    cdef int settle_doubt(self) except -1 with gil:
        if self.driver.inquiry is None:
            self.counts = [self.objective.nfev, self.objective.njev, self.objective.errors]
        self.driver.settle()
        if not self.driver.is_doubting:
            self.counts = None
        return 0

    cdef void conclude(self) noexcept nogil:
        """Leave the verdict to the judge, unless a better gradient or the method has a turn."""
        cdef double value = self.driver.here.value()
        cdef bint gained = self.driver.may_gain_since(self.stalled_at)
        cdef bint stalled = self.driver.run.verdict == Verdict.STALLED
        self.alarm = Alarm.REVIEW
        if self.driver.run.provisional:
            self.driver.warm_start()
        elif self.endless or stalled and gained and not self.alone:
            self.polishing, self.stalled_at, self.mark = False, value, INFINITY
            self.restart_at, self.last_step = 0, 0
            self.look_at = self.nit if gained else 1LL << 62


class DriverState:
    """Saves a run's driver while it is in use."""

    version = 6

    def __init__(self, Polished descent):
        self.descent = descent

    def save(self):
        return self.descent.driver.save() if self.descent.polishing else {}

    def load(self, saved):
        """A doubt begins again, so its calls so far do not count."""
        cdef Polished descent = self.descent
        if saved:
            descent.make_driver().load(saved)
            descent.may_turn_dense &= not descent.driver.is_dense
        if saved and descent.driver.is_doubting and descent.counts:
            objective = descent.objective
            objective.nfev, objective.njev, objective.errors = descent.counts
