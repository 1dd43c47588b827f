"""Gives a driver one problem after another, and writes their answers."""

cimport cython
from libc.math cimport isfinite

from fastopt._exact.driver cimport DONE, EVALUATE, MEASURED, MOVED, OPENING, REVISED, SETTLE
from fastopt._exact.verdict cimport Verdict

import numpy as np

from fastopt._input.box import Box


@cython.final
cdef class Lane:
    """`admit`, `tell` and `settle` return whether an evaluation is wanted, at `point`.

    If not, the problem has a doubt to `settle`; or its answer has been written, and it is -1.
    """

    def __init__(self, Answers answers, settings):
        self.answers, self.problem, self.bounded = answers, -1, settings.box is not None
        self.x0, self.lower, self.upper = vectors = np.zeros((3, answers.n))
        if self.bounded:
            self.lowers, self.uppers = settings.box
        self.driver = Driver(
            answers.n, box=Box(*vectors[1:]) if self.bounded else None, l1=settings.l1,
            memory=settings.memory, dense=settings.dense,
            differences=None if settings.scheme == "cs" else settings.scheme,
            precision=settings.precision, narrow=answers.narrow, tolerances=settings.tolerances,
            maxiter=settings.maxiter, maxfev=settings.maxfev, calls=settings.calls,
            krylov=False if answers.inverses else None,
        )
        self.point = self.driver.evaluation.point

    @property
    def nbytes(self):
        return sum(part.nbytes for part in self.driver.save().values())

    cdef bint admit(self, Py_ssize_t problem) noexcept nogil:
        cdef Py_ssize_t i
        cdef bint usable = True
        self.answers.read(problem, &self.x0[0])
        for i in range(self.answers.n):
            usable &= isfinite(self.x0[i]) != 0
            if self.bounded:
                self.lower[i], self.upper[i] = self.lowers[problem, i], self.uppers[problem, i]
                usable &= self.lower[i] <= self.upper[i]
                self.x0[i] = min(max(self.x0[i], self.lower[i]), self.upper[i])
        if not usable:
            self.answers.verdicts[problem] = Verdict.BAD_START
            return False
        self.problem, self.inverting = problem, False
        self.driver.begin(&self.x0[0])
        return self.go_on()

    cdef bint tell(self, double f, const double* g) noexcept nogil:
        """Give the value at `point`, and unless it is differenced the gradient."""
        self.driver.answer(f, g)
        return self.driver.run.request == EVALUATE or self.go_on()

    cdef bint settle(self) except -1:
        cdef Py_ssize_t problem = self.problem
        while self.problem >= 0 and self.driver.run.request == SETTLE:
            self.driver.settle()
            if self.driver.run.inverse == MEASURED and self.driver.finding.inverse is not None:
                self.answers.hess_inv[problem] = self.driver.finding.inverse
            self.go_on()
        return self.problem >= 0

    cdef bint go_on(self) noexcept nogil:
        """Follow the driver to its next request for an evaluation, or to the end."""
        cdef Py_ssize_t n = self.answers.n
        cdef bint success = self.driver.run.verdict in (Verdict.CONVERGED, Verdict.GTOL)
        if self.driver.run.request == MOVED or self.driver.run.request == REVISED:
            self.driver.go_on()
            return self.go_on()
        if self.driver.run.request != DONE:
            return self.driver.run.request == EVALUATE
        if self.answers.inverses and success and not self.inverting:
            self.inverting = True
            self.driver.seek_inverse()
            return self.go_on()
        if self.inverting:
            self.driver.write_inverse(self.answers.inverses + self.problem * n * n)
        self.close()
        return False

    cdef bint has_started(self) noexcept nogil:
        return self.driver.run.stage != OPENING

    cdef void close(self) noexcept nogil:
        """Write the answer, with any verdict that has been reached, and free the lane."""
        cdef Py_ssize_t problem = self.problem
        self.answers.fun[problem] = self.driver.here.at.f
        if self.has_started():
            self.answers.write(problem, self.driver.here.v.x, self.driver.here.v.g)
        self.answers.nit[problem] = self.driver.run.nit
        self.answers.nfev[problem] = self.driver.run.nfev
        self.answers.njev[problem] = self.driver.run.njev
        self.answers.verdicts[problem], self.problem = self.driver.run.verdict, -1
