"""The objective over every rank's rows."""

cimport numpy as cnp
from libc.math cimport isfinite

from fastopt._objective.objective cimport Objective
from fastopt._objective.wrapper cimport Wrapper

cnp.import_array()


cdef class Combined(Wrapper):
    """The mean loss and gradient over the ranks' batches, weighted by their rows.

    It copies nothing: the mean overwrites the `inner` gradient, which no one else holds.
    """

    cdef object ranks

    def __init__(self, Objective local, ranks):
        super().__init__(local, local.feed)
        self.ranks, self.bulk = ranks, local.bulk

    cdef int call_python(self, const char* x) except -1:
        cdef Objective inner = self.inner
        rows, calls, errors = self.feed.weight(self.batch), inner.nfev, inner.errors
        inner.refuge, inner.gradient, self.gradient = self.refuge, self.gradient, None
        if rows:
            inner.select(self.batch)
            with nogil:
                inner.evaluate(x)
        else:
            inner.f = 0
            inner.room().fill(0)
        self.hold(inner.release())
        self.f, spent = self.ranks.mean(rows, inner.f, inner.nfev - calls, self.gradient)
        self.nfev += round(spent)
        self.njev += 1
        if self.refuge is not None and not isfinite(self.f):
            self.errors += self.ranks.average(inner.errors - errors)[0] > 0
        self._price()
        return 0
