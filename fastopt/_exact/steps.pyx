"""The compiled steps of an exact run: at a given rate, or at one that follows the objective."""

cimport numpy as cnp
from libc.math cimport NAN, fabs, fmax, isfinite

from fastopt._run.descent cimport Alarm, Descent
from fastopt._objective.objective cimport Objective
from fastopt._step.direction cimport Direction
from fastopt._step.regulariser cimport Move

import numpy as np

cnp.import_array()

cpdef enum:
    CALM = 3        # small steps in a row that meet ftol or xtol; one may be a turning point
    COLLAPSES = 3   # of the rate, after which the run has stalled

cdef double GROW = 1.03   # the rate's factor after a good step, once one has failed
cdef double CUT = 0.5
DROWNED = 50              # a change in f below this many roundings of f says nothing


cdef class Exact(Descent):
    """Each step moves and then evaluates, so `f`, `g` and `penalty` belong to `x`.

    The trial point is `pending` from when the rule's state has advanced until it is evaluated.
    """

    cdef cnp.ndarray gradient
    cdef public double penalty
    cdef public int calm_f, calm_x
    cdef double gtol, ftol, xtol

    saved = (*Descent.saved, "g", "penalty", "calm_f", "calm_x")

    def __init__(self, Objective objective, Direction direction, x, options):
        super().__init__(objective, direction, x, 1)
        self.gtol, self.ftol, self.xtol = [options.get(k, 0) for k in ("gtol", "ftol", "xtol")]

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

    def save(self):
        points = {"x0": None, "other": self.other if self.pending else None}
        return {**super().save(), **points, "exact": True, "rejected": self.rejected}

    def load(self, saved):
        super().load(saved)
        self.pending, self.rejected = saved["pending"], saved["rejected"]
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
        cdef bint admitted = False
        cdef double rate
        while self.nit < until and self.alarm == Alarm.NONE:
            rate = self.next_rate()
            if not self.pending:
                if not (admitted or self.direction.admit(self.slope())):
                    self.alarm = Alarm.OVERFLOW
                    break
                self.direction.propose(self.here(), self.slope(), self.trial(), rate)
                self.pending = True
            self.objective.evaluate(self.trial())
            admitted = isfinite(self.objective.f) and self.direction.admit(self.objective.g)
            admitted &= self.settle(rate, admitted)
        return 0

    cdef inline char* slope(self) noexcept nogil:
        return cnp.PyArray_BYTES(self.gradient)

    cdef bint settle(self, double rate, bint admitted) except -1 nogil:
        """Decide about the evaluated trial point, and say whether it was accepted."""
        if not (admitted or self.is_finite()):
            self.alarm = Alarm.NOT_FINITE
            return False
        self.accept(rate, self.regulariser.penalty_at(self.trial()), True)
        return True

    cdef int accept(self, double rate, double penalty, bint settled) except -1 nogil:
        """Move to the trial point. Until the rate has `settled`, a small step means nothing."""
        cdef double old = self.f + self.penalty, new = self.objective.f + penalty
        if self.ftol and settled:
            self.calm_f = (self.calm_f + 1) * (fabs(new - old) <= self.ftol * fabs(old))
        if self.xtol and settled:
            self.calm_x = (self.calm_x + 1) * (
                self.direction.parameters.is_near(self.here(), self.trial(), self.xtol)
            )
        with gil:  # the old gradient's array is free for the next one
            self.gradient, self.objective.gradient = self.objective.gradient, self.gradient
        self.side, self.penalty = 1 - self.side, penalty
        self.pending = self.rejected = False
        self.record(self.objective.f, rate)
        if self.calm_f >= CALM or self.calm_x >= CALM:
            self.alarm = Alarm.REVIEW
        if self.gtol and self.regulariser.flat(self.here(), self.slope(), self.gtol):
            self.alarm = Alarm.REVIEW
        return 0


cdef class Adaptive(Exact):
    """Keeps a step if f fell. The rate doubles until a step fails, then creeps up.

    `legs.Legs` starts this afresh at step `leg_end`. With `recall`, f may rise by a part of its
    recent fall, which lets an adaptive rule see a coordinate oscillate and damp it by itself.
    """

    cdef public bint doubling
    cdef public double slack, recall, last_step, unit
    cdef public long long leg_end
    cdef public int collapses
    cdef double precision, drowned

    saved = (*Exact.saved, "doubling", "slack", "recall", "last_step", "leg_end", "collapses")

    def __init__(self, Objective objective, Direction direction, x, options):
        super().__init__(objective, direction, x, options)
        self.precision = objective.layout.precision
        self.drowned = DROWNED * self.precision

    cdef bint settle(self, double rate, bint admitted) except -1 nogil:
        cdef double penalty = self.regulariser.penalty_at(self.trial()), old = self.f + self.penalty
        cdef double change = self.objective.f + penalty - old
        cdef Move move = self.regulariser.along(
            self.here(), self.slope(), self.trial(), self.objective.g, self.unit
        )
        if fabs(change) <= self.drowned * fabs(old):
            change = (move.slope_before + move.slope_after) / 2  # the trapezoid rule
        # No change is fine for a step too short to show, but not for one across the valley.
        cdef bint good = change < self.slack or (change == 0 and move.slope_after <= 0)
        if admitted and good and isfinite(change + move.slope_after):
            if not self.doubling:
                self.slack = self.recall * (self.slack - change)
            if change <= 0:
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
            self.leg_end, self.last_step, self.alarm = 0, 0, Alarm.REVIEW
        self.record(self.f, rate)
        return False
