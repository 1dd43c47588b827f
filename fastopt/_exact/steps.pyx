"""The method's own steps in an exact run: at a given rate, or at one that backtracking finds."""

from libc.math cimport NAN, fabs, fmax, isfinite

from fastopt._kernels.swap cimport swap_arrays, swap_owners
from fastopt._objective.objective cimport Objective
from fastopt._objective.rounding cimport noticeable, rounding
from fastopt._run.descent cimport Alarm
from fastopt._step.direction cimport Direction

import numpy as np

from fastopt._objective import determinism
from fastopt._vectors import WATCHED

cnp.import_array()

cpdef enum:
    CALM = 3        # small steps in a row that meet ftol or xtol; one may be a turning point
    COLLAPSES = 3   # of the rate, after which the run has stalled

cdef double GROW = 1.03   # the rate's factor after a good step, once one has failed
cdef double CUT = 0.5


cdef class Exact(Descent):
    """Each step moves and then evaluates, so `f`, `g` and `penalty` belong to `x`.

    The trial point is `pending` from when the rule's state has advanced until it is evaluated.
    `x0` gives the variables their sizes. It is None in a large run with no finish, to spare memory.
    """

    saved = (*Descent.saved, "g", "penalty", "calm_f", "calm_x")

    def __init__(self, Objective objective, Direction direction, x, problem):
        super().__init__(objective, direction, x, 1)
        _, gtol, self.ftol, self.xtol = problem.tolerances
        self.gtol = gtol or 0
        self.precision = objective.layout.precision
        self.x0 = x.copy() if problem.pairs or x.size <= WATCHED else None
        self.borrows = True

    @property
    def g(self):
        return None if self.gradient is None else self.gradient.reshape(-1)

    @g.setter
    def g(self, g):
        self.gradient = np.ascontiguousarray(g, self.x.dtype).reshape(self.x.shape)

    def take(self, double f, g):
        """Set the value and gradient at `x`."""
        self.penalty = self.regulariser.penalty(self.x)
        self.f, self.g = f, g
        if not isfinite(self.first_loss):
            self.first_loss = f + self.penalty

    def finish_to(self, x, double f, g, double length):
        """Count a step that a finish in Python has taken, to an evaluated point."""
        self.other[:], self.objective.f = x, f
        self.objective.hold(np.ascontiguousarray(g, self.x.dtype))
        self.accept(length, self.regulariser.penalty_at(self.trial()), True)
        self.npolish += 1

    def save(self):
        points = {"x0": self.x0, "other": self.other if self.pending else None}
        return {**super().save(), **points, "exact": True, "rejected": self.rejected}

    def load(self, saved):
        super().load(saved)
        self.pending, self.rejected, self.x0 = saved["pending"], saved["rejected"], saved["x0"]
        if self.pending:
            self.other[:] = saved["other"]
        if not saved["exact"]:  # its losses were a batch's, at other points
            self.f = self.first_loss = NAN

    def restart(self, ratios, failed):
        if ratios is None:
            self.pending = False
            self.first_loss = fmax(self.first_loss, self.f + self.penalty)
        for place, ratio in ratios if self.pending else ():
            if ratio != 1:  # the rule has taken this step, so it is stretched and not redone
                move = np.nan_to_num(self.other[place] - self.x[place], posinf=0, neginf=0)
                self.other[place] = self.x[place] + ratio * move
                self.regulariser.project(self.other)

    cdef int steps(self, long long until) except -1 nogil:
        self.admitted = False
        while self.nit < until and self.alarm == Alarm.NONE:
            self.step()
        return 0

    cdef char* slope(self) noexcept nogil:
        return self.borrowed if self.borrowed else cnp.PyArray_BYTES(self.gradient)

    cdef void end_loan(self) noexcept nogil:
        if self.borrowed:
            self.direction.parameters.copy(self.borrowed, cnp.PyArray_BYTES(self.gradient))
            self.borrowed = NULL

    cdef int step(self) except -1 nogil:
        if self.schedule is not None and not self.factors:  # it is the user's code
            self.end_loan()
        cdef double rate = self.next_rate()
        cdef char* own = cnp.PyArray_BYTES(self.gradient)
        if not self.pending:
            if not (self.admitted or self.direction.admit(self.slope())):
                self.alarm = Alarm.OVERFLOW
                return 0
            # The gradient at x outlives the next call of `fun`, in case that one is not finite.
            self.propose(self.slope(), rate, True, own if self.borrowed else NULL)
            self.pending, self.borrowed = True, NULL
        self.objective.evaluate(self.trial())
        self.admitted = isfinite(self.objective.f) and self.direction.admit(self.objective.g)
        self.admitted &= self.settle(rate, self.admitted)
        return 0

    cdef bint settle(self, double rate, bint admitted) except -1 nogil:
        """Decide about the evaluated trial point, and say whether it was accepted."""
        if not (admitted or self.is_finite()):
            self.alarm = Alarm.NOT_FINITE
            return False
        self.accept(rate, self.regulariser.penalty_at(self.trial()), True)
        return True

    cdef void keep_gradient(self) noexcept nogil:
        """Take the latest evaluation's gradient, and leave the old one's array for the next."""
        if self.objective.loan is not None:
            self.borrowed = self.objective.g
        else:
            swap_arrays(self.gradient, self.objective.gradient)
            self.objective.g = cnp.PyArray_BYTES(self.objective.gradient)

    cdef int accept(self, double rate, double penalty, bint settled) except -1 nogil:
        """Move to the trial point. Until the rate has `settled`, a small step means nothing."""
        cdef double old = self.f + self.penalty, new = self.objective.f + penalty
        if self.ftol and settled:
            self.calm_f = (self.calm_f + 1) * (fabs(new - old) <= self.ftol * fabs(old))
        if self.xtol and settled:
            self.calm_x = (self.calm_x + 1) * (
                self.direction.parameters.is_near(self.here(), self.trial(), self.xtol)
            )
        self.side, self.penalty = 1 - self.side, penalty
        self.keep_gradient()
        if self.objective.refuge is not None:
            swap_owners(self.objective.refuge, self.next_refuge)
        self.pending = self.rejected = False
        self.record(self.objective.f, rate)
        if self.calm_f >= CALM or self.calm_x >= CALM:
            self.alarm = Alarm.REVIEW
        if self.gtol and self.regulariser.flat(self.here(), self.slope(), self.gtol):
            self.alarm = Alarm.REVIEW
        return 0


cdef class Backtracking(Exact):
    """Keeps a step if f fell. The rate doubles until a step fails, and then creeps up.

    `restarts.Restarts` starts this afresh at step `restart_at`. A coordinate's steps are measured
    against `unit` times its scale.
    """

    version = 2
    saved = (*Exact.saved, "doubling", "unit", "last_step", "restart_at", "doubts", "collapses")

    def __init__(self, Objective objective, Direction direction, x, problem):
        super().__init__(objective, direction, x, problem)
        self.borrows = False  # it calls `fun` between a step and the next
        objective.refuge, self.next_refuge = self.points

    cdef Move trial_move(self) noexcept nogil:
        return self.regulariser.along(
            self.here(), self.slope(), self.trial(), self.objective.g, self.unit
        )

    cdef bint settle(self, double rate, bint admitted) except -1 nogil:
        cdef double penalty = self.regulariser.penalty_at(self.trial()), old = self.f + self.penalty
        cdef double change = self.objective.f + penalty - old
        cdef Move move = self.trial_move()
        if fabs(change) <= rounding(self.f, self.precision) + rounding(penalty, self.precision):
            change = (move.slope_before + move.slope_after) / 2  # the trapezoid rule
        # No change is fine for a step too short to show, but not for one across the valley.
        cdef bint good = change < 0 or (change == 0 and move.slope_after <= 0)
        if admitted and good and isfinite(change + move.slope_after):
            self.rate = min(self.rate * (2 if self.doubling else GROW), 1e300)
            self.last_step = move.length
            self.accept(rate, penalty, not self.doubling)
            return True
        self.direction.halt()
        self.doubling, self.pending, self.rejected = False, False, True
        if not move.slope_before > 0:  # an uphill direction is the momentum's fault
            self.rate *= CUT
        if move.relative <= 4 * self.precision:  # even a few roundings fail: noise, or a kink
            self.collapses += 1
            self.restart_at, self.last_step, self.alarm = 0, 0, Alarm.REVIEW
        self.record(self.f, rate)
        self.check_noise(penalty, move)
        return False

    cdef int check_noise(self, double penalty, Move move) except -1 nogil:
        """Evaluate again if the slopes at its ends cannot explain the change over a `move`.

        A rough function often gives cause, so only the 1st, 2nd, 4th, … time costs evaluations.
        """
        cdef double f = self.objective.f, old = self.f + self.penalty, change = f + penalty - old
        cdef double excess = fabs(change) - fabs(move.slope_before) - fabs(move.slope_after)
        if self.objective.deterministic or not excess > 0 or not isfinite(excess):
            return 0
        cdef double least = noticeable(old, self.first_loss, self.precision)
        if excess > least:
            self.doubts += 1
            if not self.doubts & (self.doubts - 1):
                with gil:
                    determinism.recheck(self.objective, [(self.other, f), (self.x, self.f)], least)
        if self.objective.noisy:
            self.alarm = Alarm.REVIEW
        return 0
