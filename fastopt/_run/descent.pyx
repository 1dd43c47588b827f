"""The compiled stretch of the loop: steps between two looks by `loop.Run`.

Python code runs only inside an evaluation or a schedule, and nothing has changed by then that
`save` does not hold. So an exception, Ctrl-C included, always leaves a state that can resume.
"""

from libc.math cimport NAN, isfinite

from fastopt._kernels.address cimport address

import numpy as np


cdef class Descent:
    """The point, the step count and the records. A step goes from one array into the other.

    `epoch_loss` is the mean loss over the last whole epoch. Only an exact run's step can be
    `pending` or `rejected`, or the quasi-Newton finish's, which `npolish` counts.
    One that `borrows` reads a gradient in the user's own array, and does not need it copied.
    `save` gives the format's core, and `saved` names the attributes
    that belong to the controller.
    """

    version = 1
    saved = ("rate",)

    def __init__(self, Objective objective, Direction direction, x, long long per_epoch):
        self.objective = objective
        self.direction, self.regulariser = direction, direction.regulariser
        self.lr = max([leaf.lr for leaf in direction.parameters.leaves])
        self.points = [x, np.empty_like(x)]
        self.memory[0], self.memory[1] = address(x), address(self.points[1])
        self.history = History(averaged=False)
        self.per_epoch = per_epoch
        self.f = self.first_loss = self.epoch_loss = NAN
        self.rate = 1

    @property
    def x(self):
        """The current point. Later steps overwrite it."""
        return self.points[self.side]

    @property
    def other(self):
        """The point before the current one, or a trial point that awaits its evaluation."""
        return self.points[1 - self.side]

    def advance(self, long long until, factors):
        """Step until `nit` is `until`, or until the alarm is raised.

        `factors` is an array with each of those steps' factors on the rate, or a function.
        """
        cdef const double[::1] table
        self.schedule, self.factors, self.first = factors, NULL, self.nit
        if factors is not None and not callable(factors):
            table = factors
            self.factors = &table[0]
        self.alarm = NONE
        if self.objective.compiled:
            self.objective.room()
            with nogil:
                self.steps(until)
            return
        if self.borrows:
            self.objective.borrower = self.direction.parameters
        try:
            self.steps(until)
        finally:  # Python may now change the points, and call `fun`
            self.end_loan()
            self.objective.borrower = self.objective.loan = None
            self.objective.copy_ahead(NULL)

    def save(self):
        return {
            "x": self.x,
            "nit": self.nit,
            "npolish": self.npolish,
            "f": self.f,
            "first_loss": self.first_loss,
            "pending": self.pending,
            "epoch_loss": self.epoch_loss,
            "epoch_sum": self.epoch_sum,
            "epoch_steps": self.epoch_steps,
        }

    def load(self, saved):
        self.points[self.side][:] = saved["x"]
        self.nit, self.f, self.first_loss = saved["nit"], saved["f"], saved["first_loss"]
        self.epoch_loss, self.epoch_sum = saved["epoch_loss"], saved["epoch_sum"]
        self.epoch_steps, self.npolish = saved["epoch_steps"], saved["npolish"]

    def restart(self, ratios, failed):
        """Make a loaded run fit to go on under a new controller, or at a new rate.

        `ratios` has each place in x with its new rate over its old one, if both were given.
        `failed` says that the run ended where it could take no step.
        """
        raise NotImplementedError

    cdef int steps(self, long long until) except -1 nogil:
        with gil:
            raise NotImplementedError

    cdef char* here(self) noexcept nogil:
        return self.memory[self.side]

    cdef char* trial(self) noexcept nogil:
        return self.memory[1 - self.side]

    cdef int propose(self, char* g, double rate, bint ahead, char* g_copy=NULL) except -1 nogil:
        """Write the next point to `trial`. If it is evaluated next, it is copied `ahead` for that.

        A copy costs far less within the step's pass over memory than in one of its own.
        """
        cdef char* out_copy = self.objective.copy_ahead(self.trial()) if ahead else NULL
        self.direction.parameters.ask_copies(out_copy, g_copy)
        self.direction.propose(self.here(), g, self.trial(), rate)
        self.direction.parameters.ask_copies(NULL, NULL)
        return 0

    cdef void end_loan(self) noexcept nogil:
        """Copy a borrowed gradient that is still needed."""

    cdef bint is_finite(self) noexcept nogil:
        """Whether the latest evaluation is."""
        return isfinite(self.objective.f) and self.direction.parameters.is_finite(self.objective.g)

    cdef double next_rate(self) except -1 nogil:
        if self.factors:
            return self.rate * self.factors[self.nit - self.first]
        if self.schedule is None:
            return self.rate
        with gil:
            return self.rate * <double>self.schedule(self.nit)

    cdef void record(self, double f, double rate) noexcept nogil:
        self.nit += 1
        self.f = f
        self.history.add(f, rate * self.lr)
        self.epoch_sum += f
        self.epoch_steps += 1
        if self.epoch_steps == self.per_epoch:
            self.epoch_loss = self.epoch_sum / self.per_epoch
            self.epoch_sum, self.epoch_steps = 0, 0
