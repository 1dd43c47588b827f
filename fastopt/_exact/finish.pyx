"""An exact run that a quasi-Newton method finishes."""

from libc.math cimport INFINITY
from libc.string cimport memcpy

from fastopt._exact.request cimport CONVERGED, MOVED, SHARPEN, STALLED, Request
from fastopt._exact.solver cimport Solver
from fastopt._exact.steps cimport Backtracking
from fastopt._objective.objective cimport Objective
from fastopt._run.descent cimport Alarm
from fastopt._step.direction cimport Direction
from fastopt._step.regulariser cimport Regulariser

import numpy as np

from fastopt._exact.bridge import Bridge
from fastopt._objective.differences import Scales

cdef int FIRST_WINDOW = 4   # steps over which the method's progress is measured,
cdef int LATER_WINDOW = 25  # and the same once the finish has failed
cdef double LONGEST = 0.1   # of the method's steps, as a share of the variables' sizes
cdef double SPEEDING = 2    # the method goes on while its fall grows by this factor a window


cdef class Polished(Backtracking):
    """The method steps while its progress still speeds up, and then the solver does.

    If the solver stalls, the method takes over again. The solver's verdict stands once such a
    round has gained nothing. With `alone`, there is no method, and the solver restarts instead.
    """

    cdef readonly Solver solver
    cdef object bridge
    cdef object problem
    cdef Regulariser decay
    cdef double[::1] told  # the gradient as the solver hears it, unless that is `plain`
    cdef bint alone, plain, differenced, endless
    cdef public long long look_at
    cdef public double mark, fall, stalled_at

    version = 1
    saved = (*Backtracking.saved, "polishing", "look_at", "mark", "fall", "stalled_at")

    def __init__(self, Objective objective, Direction direction, x, problem):
        super().__init__(objective, direction, x, problem)
        self.problem, self.bridge = problem, Bridge(problem, self)
        self.alone, self.plain = problem.method.quasi_newton, self.bridge.plain
        self.decay, self.differenced = self.bridge.decay, objective.differenced
        self.endless = problem.options.get("gtol") == 0 and not self.alone
        self.mark = self.stalled_at = INFINITY

    @property
    def verdict(self):
        """The solver's last word, or None while the run goes on."""
        ended = self.polishing and self.solver.request() >= CONVERGED
        return <int>self.solver.request() if ended else None

    def take(self, double f, g):
        if self.polishing and f != self.f:  # the solver has seen another function
            self.polishing, self.look_at = False, 0
        super().take(f, g)

    def make_solver(self):
        if self.solver is None:
            self.solver = self.bridge.solver(self.problem.pairs, self.problem.options.get("gtol"))
            self.told = np.empty(0 if self.plain else self.x.size)
        return self.solver

    cdef int steps(self, long long until) except -1 nogil:
        """A test of convergence may take many evaluations, so those bound a stretch too."""
        cdef long long turns = until - self.nit
        self.admitted = False
        while turns and self.nit < until and self.alarm == Alarm.NONE:
            if not self.polishing and self.nit >= self.look_at and not self.pending:
                self.look()
            if self.differenced or self.objective.settled:
                with gil:
                    self.prepare()
            if not self.polishing:
                self.rate = min(self.rate, LONGEST * self.unit)
                self.step()
            elif self.solver.request() < CONVERGED:
                self.answer()
            if self.polishing and self.solver.request() >= CONVERGED:
                self.conclude()
            turns -= 1
        return 0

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
            return self.hand_over()

    cdef int hand_over(self) except -1:
        opening = self.bridge.opening(self, self.f, self.g)
        solver = self.make_solver()
        solver.rough, solver.gradient_error = self.objective.is_rough, self.objective.accuracy
        solver.start(*opening)
        self.polishing, self.collapses = True, 0
        return 0

    cdef int answer(self) except -1 nogil:
        """Evaluate where the solver asks, and follow it if it moves there."""
        cdef Request request = self.solver.request()
        cdef const double* point = self.solver.here.v.point
        cdef Py_ssize_t i, n = self.solver.here.n
        if self.direction.parameters.own.wide:
            memcpy(self.trial(), point, n * sizeof(double))
        else:
            for i in range(n):
                (<float*>self.trial())[i] = <float>point[i]
        self.objective.evaluate(self.trial())
        if self.objective.stage != self.objective.settled and not self.is_finite():
            self.alarm = Alarm.NOT_FINITE  # on a row that the sample has only now met
            return 0
        self.tell()
        cdef double penalty = self.regulariser.penalty_at(self.trial())
        if request == SHARPEN and self.is_finite():
            self.keep_gradient()
            self.first_loss += self.objective.f - self.f  # the fall so far stays what it was
            self.f, self.calm_f, self.calm_x = self.objective.f, 0, 0
            self.objective.settled = self.objective.stage
            self.alarm = Alarm.REVIEW  # the gradient now costs more
        elif self.solver.request() == MOVED:
            self.npolish += 1
            self.accept(self.solver.search.state.step or 1, penalty, True)
            self.solver.proceed()
        else:
            self.doubt(self.objective.f, penalty, self.trial_move())
        return 0

    cdef void tell(self) noexcept nogil:
        """Give the solver the trial point's evaluation: `Bridge.told`, without the GIL."""
        cdef double f = self.objective.f
        cdef char* g = self.objective.g
        cdef Py_ssize_t i
        if self.decay is not None:
            f += self.decay.penalty_at(self.trial())
            self.decay.write_residual(self.trial(), g, <char*>&self.told[0], False)
            g = <char*>&self.told[0]
        if not self.direction.parameters.own.wide:
            for i in reversed(range(self.told.shape[0])):  # backwards, it can widen in place
                self.told[i] = (<float*>g)[i]
            g = <char*>&self.told[0]
        self.solver.receive(f, <double*>g)

    cdef int prepare(self) except -1:
        """Set up an objective that is not yet at its best for the next evaluation."""
        if self.polishing and self.solver.request() == SHARPEN:
            self.objective.sharpen()
            self.solver.rough = self.objective.is_rough
        if self.differenced and self.polishing:
            self.objective.follow(self.solver)
        elif self.differenced:
            self.objective.follow(Scales.guess(self.x, self.problem.reach, self.precision))
        return 0

    cdef void conclude(self) noexcept nogil:
        """Leave the verdict to the judge, unless the method should have another turn."""
        cdef double value = self.solver.here.value()
        cdef bint gained = self.solver.has_gained(self.stalled_at)
        self.alarm = Alarm.REVIEW
        if self.objective.settled:  # a sample may lack a minimum that the rows have
            self.solver.reconsider()
        elif self.solver.request() == STALLED and (gained or self.endless):
            self.polishing, self.stalled_at, self.mark = False, value, INFINITY
            self.restart_at, self.last_step = 0, 0
            self.look_at = self.nit if gained else 1LL << 62


class SolverState:
    """Saves a run's solver while it is in use."""

    version = 3

    def __init__(self, Polished descent):
        self.descent = descent

    def save(self):
        return self.descent.solver.save() if self.descent.polishing else {}

    def load(self, saved):
        if saved:
            self.descent.make_solver().load(saved)
