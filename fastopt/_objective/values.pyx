"""What the objectives share that have only the values of `fun`."""

from fastopt._objective.objective cimport Function, Objective

import math

from fastopt._input.arrays import as_loss
from fastopt._objective.objective import BudgetSpent


cdef class Values(Objective):
    """`steps` are the difference steps that suit the noise in `fun`, once that has been measured.

    It is `adaptable` if it takes such steps. A `simultaneous` one moves all the variables at once.
    A `safe` point serves a stochastic run as its `refuge`.
    """

    cdef readonly Function function
    cdef public object box, steps, safe, workers
    cdef readonly bint adaptable

    simultaneous = False

    def __init__(self, Function function, box, adaptable):
        super().__init__(function.layout, function.feed)
        self.function, self.box, self.differenced = function, box, True
        self.adaptable = adaptable

    def adopt(self, steps, lift):
        """Use these steps. On average, the values at their two ends are `lift` above the middle."""
        self.steps = steps

    def value(self, x, batch=None):
        self.function.select(batch)
        try:
            returned = self._call(x)
        except (ValueError, ArithmeticError):
            safe = self.refuge if self.safe is None else self.safe
            if safe is None:
                raise
            self._call(safe)
            self.errors += 1
            return math.nan
        return <double>returned if isinstance(returned, float) else as_loss(returned)

    cpdef _call(self, x):
        if self.nfev >= self.limit:
            raise BudgetSpent
        if self.tick:
            self.tick()
        self.nfev += 1
        if self.workers and self.workers.has(x):
            return self.workers.take(x)
        return self.function.call(x)

    def prepare(self, x, probes):
        """Have any workers evaluate x with each of these entries moved, on the current batch."""
        if self.workers and 1 < len(probes) <= self.limit - self.nfev:
            self.workers.prepare((_moved(x, *probe) for probe in probes), self.function.arguments)

    def close(self):
        if self.workers:
            self.workers.close()
        super().close()


def _moved(x, i, coordinate):
    x = x.copy()
    x[i] = coordinate
    return x


def values_in(objective):
    """The objective inside any wrappers, if it has only values."""
    while hasattr(objective, "inner"):
        objective = objective.inner
    return objective if isinstance(objective, Values) else None
