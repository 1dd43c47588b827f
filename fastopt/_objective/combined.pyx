"""The objective over every rank's rows."""

cimport numpy as cnp
from libc.math cimport isfinite

from fastopt._objective.objective cimport Objective
from fastopt._objective.wrapper cimport Wrapper

import numpy as np

from fastopt._objective.objective import BudgetSpent

cnp.import_array()


cdef class Combined(Wrapper):
    """The mean loss and gradient over the ranks' batches, weighted by their rows.

    It copies nothing: the mean overwrites the `inner` gradient, which no one else holds.
    """

    cdef object ranks

    def __init__(self, Objective local, ranks):
        super().__init__(local, local.feed)
        self.ranks, self.bulk, self.noisy = ranks, local.bulk, local.noisy

    def value(self, x, batch=None):
        if not self.differenced:
            return super().value(x, batch)
        if self.nfev >= self.limit:
            raise BudgetSpent
        rows, calls, errors = self.feed.weight(batch), self.inner.nfev, self.inner.errors
        self.inner.refuge = self.refuge
        f = self.inner.value(x, batch) if rows else 0.0
        nothing = np.zeros_like(self.ranks.buffer[self.ranks.HEAD :])  # so f has the usual bits
        f, spent = mean(self.ranks, rows, f, self.inner.nfev - calls, nothing)
        self.nfev += round(spent)
        self.count_errors(f, self.inner.errors - errors)
        return f

    def own_finish(self, problem):
        return self.inner.own_finish(problem)

    def own_basis(self, problem):
        return self.inner.own_basis(problem)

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
        self.f, spent = mean(self.ranks, rows, inner.f, inner.nfev - calls, self.gradient)
        self.nfev += round(spent)
        self.njev += 1
        self.count_errors(self.f, inner.errors - errors)
        self._price()
        return 0

    cdef int count_errors(self, double f, long long mine) except -1:
        if self.refuge is not None and not isfinite(f):
            self.errors += self.ranks.average(mine)[0] > 0
        return 0


cdef tuple mean(ranks, double weight, double f, double calls, g):
    """The weighted means over the ranks of `f` and `calls`. That of `g` overwrites it.

    The first piece of `g` travels in the buffer, and the rest where they lie. A rank cannot tell
    of a failure between pieces, so no Python code may run there: Ctrl-C then waits for the end.
    """
    buffer, head, in_place = ranks.buffer, ranks.HEAD, ranks.in_place
    allreduce, sums = ranks.comm.Allreduce, buffer[head:]
    cdef Py_ssize_t start, size = len(sums)
    buffer[:head] = 0, weight, weight * f, weight * calls
    np.multiply(g[:size], weight, out=sums, dtype=float)
    allreduce(in_place, buffer)
    failures, rows, loss, count = buffer[:head].tolist()
    if failures:
        ranks.hear_failure()
    np.multiply(sums, 1 / rows, out=g[:size], casting="same_kind")
    for start in range(size, len(g), size):
        piece = g[start : start + size]
        sums = piece.astype(float, copy=False)
        sums *= weight / rows
        allreduce(in_place, sums)
        piece[:] = sums
    return loss / rows, count / rows
