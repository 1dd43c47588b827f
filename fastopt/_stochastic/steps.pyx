"""The compiled steps of a stochastic run."""

from libc.math cimport NAN, isfinite

from fastopt._kernels.stepper cimport Stepper
from fastopt._objective.objective cimport Objective
from fastopt._run.descent cimport NOT_FINITE, OVERFLOW, REVIEW
from fastopt._run.records cimport History


cdef class Stochastic(Descent):
    """Each step draws a batch, evaluates on it and moves. `f` is the latest batch's loss.

    If the run is `forgiving`, a step that meets a non-finite value is spent and marked `spoiled`,
    for the automatic rate to take back. `observer(f, g)`, if set, sees each evaluation.
    """

    saved = (*Descent.saved, "spoiled", "first_loss")

    def __init__(self, Objective objective, Stepper stepper, x, long long per_epoch):
        super().__init__(objective, stepper, x, per_epoch)
        self.points[1][:] = x
        self.history, self.window = History(averaged=True), Tally()
        self.first_loss = NAN

    def advance(self, long long until, factors):
        super().advance(until, factors)
        self.objective.gradient = None

    def retune(self, double rate, x):
        """Begin a window at a new rate, and at an earlier point `x` unless that is None."""
        if x is not None:
            self.points[0][:] = self.points[1][:] = x
        self.rate, self.spoiled = rate, False
        self.window.reset()

    def save(self):
        return {**super().save(), "other": self.other}

    def load(self, saved):
        super().load(saved)
        self.points[1 - self.side][:] = saved["other"]

    cdef int steps(self, long long until) except -1 nogil:
        cdef double rate, f
        while self.nit < until:
            rate = self.next_rate()
            self.objective.draw(self.nit)
            self.objective.evaluate(self.memory[self.side])
            f = self.objective.f
            self.stepper.aim(self.memory[self.side], self.memory[1 - self.side], self.objective.g)
            if not (isfinite(f) and self.stepper.admit()):
                self.refuse(OVERFLOW if isfinite(f) and self.stepper.finite() else NOT_FINITE)
                if self.spoiled:
                    self.side = 1 - self.side
                return 0
            if self.observer is not None:
                with gil:
                    self.observer(f, self.objective.gradient.reshape(-1))
            self.stepper.apply(rate)
            self.side = 1 - self.side
            self.count(f, rate)
        return 0

    cdef void refuse(self, Alarm alarm) noexcept nogil:
        if self.forgiving and self.nit:
            self.alarm, self.spoiled = REVIEW, True
            self.record(self.f, 0)
        else:
            self.alarm = alarm

    cdef void count(self, double f, double rate) noexcept nogil:
        if self.nit == 0:
            self.first_loss = f
        self.window.add(f)
        self.record(f, rate)
