"""The compiled steps of a stochastic run."""

from libc.math cimport isfinite

from fastopt._objective.objective cimport Objective
from fastopt._run.descent cimport NOT_FINITE, OVERFLOW, REVIEW
from fastopt._run.records cimport History
from fastopt._step.direction cimport Direction


cdef class Stochastic(Descent):
    """Each step draws a batch, evaluates on it and moves. `f` is the latest batch's loss.

    Under an automatic rate, `distance` gives each step's, and `whitening` may change its variables.
    A step that meets a non-finite value is then spent and marked `spoiled`, to be taken back.
    `sums`, if set, takes in each evaluation. `was_exact` is of the run that it was loaded from.
    """

    def __init__(self, Objective objective, Direction direction, x, long long per_epoch):
        super().__init__(objective, direction, x, per_epoch)
        self.points[1][:] = x
        self.history, self.window = History(averaged=True), Tally()
        self.x0, self.borrows = x.copy(), True

    def advance(self, long long until, factors):
        super().advance(until, factors)
        self.objective.gradient = None

    def retune(self, double cap, x):
        """Begin a window with a new cap on the rate, at an earlier point `x` if that is given."""
        if x is not None:
            self.points[0][:] = self.points[1][:] = x
        if self.distance is not None:
            self.distance.limit(cap)
            if x is not None:
                self.distance.forget()
        self.spoiled = False
        self.window.reset()

    def save(self):
        points = {"x0": self.x0, "other": self.other}
        return {**super().save(), **points, "exact": False, "rejected": self.spoiled}

    def load(self, saved):
        super().load(saved)
        self.was_exact = saved["exact"]
        if saved["exact"]:  # it kept no start, so this point is one
            self.start_from(saved["x"])
            self.first_loss = self.f
        else:
            self.x0[:], self.points[1 - self.side][:] = saved["x0"], saved["other"]
            self.spoiled = saved["rejected"]

    def start_from(self, x0):
        self.x0[:] = self.points[0][:] = self.points[1][:] = x0

    def restart(self, ratios, failed):
        last_finite = self.x if self.spoiled else self.other if failed else None
        self.retune(1, last_finite)

    cdef int steps(self, long long until) except -1 nogil:
        cdef double factor, f
        while self.nit < until:
            factor = self.next_rate()
            self.objective.draw(self.nit)
            self.objective.evaluate(self.here())
            f = self.objective.f
            if not (isfinite(f) and self.direction.admit(self.objective.g)):
                self.refuse(OVERFLOW if self.is_finite() else NOT_FINITE)
                if self.spoiled:
                    self.side = 1 - self.side
                return 0
            if self.sums is not None:
                self.sums.add(self.nit, f, self.objective.g)
            self.move(factor, self.nit + 1 < until)
            self.side = 1 - self.side
            self.count(f, factor)
        return 0

    cdef int move(self, double factor, bint ahead) except -1 nogil:
        cdef char* g = self.objective.g
        cdef bint wide = self.direction.parameters.own.wide
        if self.distance is None:
            return self.propose(g, factor, ahead)
        self.distance.begin_step(factor)
        if self.whitening is None:
            self.propose(g, self.distance.step_rate, ahead)
            self.distance.observe_flat(self.here(), g, wide, False)
        else:
            self.whitening.propose(self.here(), g, self.trial(), self.distance.step_rate)
            self.distance.observe_flat(self.whitening.z, self.whitening.slope, wide, True)
        return 0

    cdef void refuse(self, Alarm alarm) noexcept nogil:
        if self.distance is not None and self.nit:
            self.alarm, self.spoiled = REVIEW, True
            self.record(self.f, 0)
        else:
            self.alarm = alarm

    cdef void count(self, double f, double factor) noexcept nogil:
        if self.nit == 0:
            self.first_loss = f
        self.window.add(f)
        if self.distance is None:
            self.record(f, factor)
        else:
            self.record(f, self.distance.step_rate)
            self.distance.end_step()
