"""The compiled steps of an exact run: at a given rate, or at one that follows the objective."""

cimport numpy as cnp
from libc.math cimport fabs, isfinite, sqrt

from fastopt._kernels.stepper cimport Stepper
from fastopt._run.descent cimport Alarm, Descent
from fastopt._objective.objective cimport Objective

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

    saved = (*Descent.saved, "g", "penalty", "pending", "rejected", "calm_f", "calm_x")

    def __init__(self, Objective objective, Stepper stepper, x, options):
        super().__init__(objective, stepper, x, 1)
        self.gtol, self.ftol, self.xtol = [options.get(k, 0) for k in ("gtol", "ftol", "xtol")]

    @property
    def g(self):
        return None if self.gradient is None else self.gradient.reshape(-1)

    @g.setter
    def g(self, g):
        self.gradient = np.ascontiguousarray(g, self.x.dtype).reshape(self.x.shape)

    def take(self, double f, g):
        """Set the value and gradient at `x`."""
        self.penalty = self.stepper.penalty(self.x)
        self.f, self.g = f, g

    def save(self):
        return {**super().save(), "other": self.other if self.pending else None}

    def load(self, saved):
        super().load(saved)
        if self.pending:
            self.other[:] = saved["other"]

    cdef int steps(self, long long until) except -1 nogil:
        cdef bint admitted = False
        cdef double rate
        while self.nit < until and self.alarm == Alarm.NONE:
            rate = self.next_rate()
            if not self.pending:
                self.stepper.aim(self.memory[self.side], self.memory[1 - self.side], self.slope())
                if not (admitted or self.stepper.admit()):
                    self.alarm = Alarm.OVERFLOW
                    break
                self.stepper.apply(rate)
                self.pending = True
            self.objective.evaluate(self.memory[1 - self.side])
            self.stepper.aim(self.memory[1 - self.side], NULL, self.objective.g)
            admitted = isfinite(self.objective.f) and self.stepper.admit()
            admitted &= self.settle(rate, admitted)
        return 0

    cdef inline char* slope(self) noexcept nogil:
        return cnp.PyArray_BYTES(self.gradient)

    cdef double trial_penalty(self) noexcept nogil:
        return self.stepper.run(self.stepper.passes.penalty) if self.stepper.penalised else 0

    cdef bint settle(self, double rate, bint admitted) except -1 nogil:
        """Decide about the evaluated trial point, and say whether it was accepted."""
        if not (admitted or (isfinite(self.objective.f) and self.stepper.finite())):
            self.alarm = Alarm.NOT_FINITE
            return False
        self.accept(rate, self.trial_penalty(), True)
        return True

    cdef int accept(self, double rate, double penalty, bint settled) except -1 nogil:
        """Move to the trial point. Until the rate has `settled`, a small step means nothing."""
        cdef double old = self.f + self.penalty, new = self.objective.f + penalty
        if self.ftol and settled:
            self.calm_f = (self.calm_f + 1) * (fabs(new - old) <= self.ftol * fabs(old))
        if self.xtol and settled:
            self.stepper.aim(self.memory[self.side], self.memory[1 - self.side], NULL)
            self.stepper.run(self.stepper.passes.moved)
            self.calm_x = (self.calm_x + 1) * (
                sqrt(self.stepper.sums[0]) <= self.xtol * sqrt(self.stepper.sums[1])
            )
        with gil:  # the old gradient's array is free for the next one
            self.gradient, self.objective.gradient = self.objective.gradient, self.gradient
        self.side, self.penalty = 1 - self.side, penalty
        self.pending = self.rejected = False
        self.record(self.objective.f, rate)
        if self.calm_f >= CALM or self.calm_x >= CALM:
            self.alarm = Alarm.REVIEW
        if self.gtol:
            self.stepper.aim(self.memory[self.side], NULL, self.slope())
            if self.stepper.flat(self.gtol):
                self.alarm = Alarm.REVIEW
        return 0


cdef class Adaptive(Exact):
    """Keeps a step if f fell. The rate doubles until a step fails, then creeps up.

    `legs.Legs` starts this afresh at step `leg_end`. With `recall`, f may rise by a part of its
    recent fall, which lets an adaptive rule see a coordinate oscillate and damp it by itself.
    """

    cdef public bint doubling
    cdef public double slack, recall, last_step
    cdef public long long leg_end
    cdef public int collapses
    cdef double precision, drowned

    saved = (*Exact.saved, "doubling", "slack", "recall", "last_step", "leg_end", "collapses")

    def __init__(self, Objective objective, Stepper stepper, x, options):
        super().__init__(objective, stepper, x, options)
        self.precision = objective.layout.precision
        self.drowned = DROWNED * self.precision
        stepper.step.project = True

    cdef bint settle(self, double rate, bint admitted) except -1 nogil:
        cdef double penalty = self.trial_penalty(), old = self.f + self.penalty
        cdef double change = self.objective.f + penalty - old
        self.stepper.aim(
            self.memory[self.side], self.memory[1 - self.side], self.slope(), self.objective.g
        )
        cdef double slope_before = self.stepper.run(self.stepper.passes.slopes)
        cdef double slope_after = self.stepper.sums[1]
        cdef double length = self.stepper.sums[2], relative = self.stepper.sums[3]
        if fabs(change) <= self.drowned * fabs(old):
            change = (slope_before + slope_after) / 2  # the trapezoid rule
        # No change is fine for a step too short to show, but not for one across the valley.
        cdef bint good = change < self.slack or (change == 0 and slope_after <= 0)
        if admitted and good and isfinite(change + slope_after):
            if not self.doubling:
                self.slack = self.recall * (self.slack - change)
            if change <= 0:
                self.rate = min(self.rate * (2 if self.doubling else GROW), 1e300)
            self.last_step = length
            self.accept(rate, penalty, not self.doubling)
            return True
        self.stepper.halt()
        self.doubling, self.pending, self.rejected = False, False, True
        if not slope_before > 0:  # an uphill direction is the momentum's fault, not the rate's
            self.rate *= CUT
        if relative <= 4 * self.precision:  # even a step of a few roundings fails: noise, or a kink
            self.collapses += 1
            self.leg_end, self.last_step, self.alarm = 0, 0, Alarm.REVIEW
        self.record(self.f, rate)
        return False
