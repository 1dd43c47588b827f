"""Conjugate gradients in place of a small problem's whole Hessian, for as long as all is ordinary.

A dense model that has come to a minimum preconditions them well, so they take far fewer gradients
than there are variables. They give up at anything unusual, or once they have cost as much as the
Hessian would, which is then measured after all.
"""

cimport cython

from fastopt._exact.bfgs cimport DenseBFGS
from fastopt._exact.iterate cimport Step, scatter
from fastopt._exact.krylov cimport SEARCHING, SOLVING, WEIGHING, Run
from fastopt._exact.linalg cimport add_multiple, cholesky, inner, triangle

import numpy as np

cdef int MOST = 100  # products, so that no run of them is ever cut short
cdef double MISJUDGED = 20  # the most by which the model may overstate a curvature
cdef double CONDITION = 1e4
cdef int INVERSIONS = 4


@cython.final
cdef class DenseKrylov(Krylov):
    """Once it has given up, what it has `found` is not complete."""

    def __init__(self, DenseBFGS model):
        super().__init__(model)
        self.factor = np.empty(triangle(self.here.n))

    cdef Py_ssize_t budget(self) noexcept nogil:
        cdef Py_ssize_t i, free = self.here.n
        for i in range(self.here.n):
            free -= self.here.v.held[i] != 0
        return min(free, MOST) if free > CHEAP else 0

    cdef bint is_worth_trying(self) noexcept nogil:
        return self.state.spent < self.budget() and not self.here.at.roughness

    cdef bint give_up(self) noexcept nogil:
        self.state.spent, self.found.complete = MOST, False
        return False

    cdef bint multiply(self, const double* way) noexcept nogil:
        if not self.is_worth_trying():
            return self.give_up()
        self.state.spent += 1
        return Krylov.multiply(self, way)

    cdef bint start(self, Run run) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.here.n if run == SOLVING else 0):
            if not self.here.v.held[i] and (self.is_idle(i) or self.is_pinned(i)):
                return self.give_up()
        if run == SEARCHING:
            if not cholesky((<DenseBFGS>self.model).inverse, &self.factor[0], self.here.n):
                return self.give_up()
        return Krylov.start(self, run)

    cdef void draw_residual(self, double* residual) noexcept nogil:
        """In the model's metric it favours no direction, however ill-conditioned that is."""
        cdef const double* row
        cdef Py_ssize_t i
        for i in range(self.here.n):
            residual[i] = scatter(i, 2)
        for i in reversed(range(self.here.n)):
            row = &self.factor[triangle(i)]
            residual[i] /= row[i]
            add_multiple(residual, -residual[i], row, i)

    cdef bint holds_over(self, Step step) noexcept nogil:
        """The solve was finished, unless it found far more than a negligible fall."""
        return -step.slope / 2 <= 2 * self.found.tolerance.fall

    cdef void step_again(self) noexcept nogil:
        self.model.solve(self.here.v.slope, self.here.v.direction)

    cdef bint find_weakest(self) noexcept nogil:
        self.state.run = WEIGHING
        return self.multiply(self.softest())

    cdef double* softest(self) noexcept nogil:
        """The model's weakest direction over the variables' extents, by inverse iteration."""
        cdef double* way = self.weakest()
        cdef double* pull = way + self.here.v.stride
        cdef double length
        cdef Py_ssize_t i
        for i in range(self.here.n):
            way[i] = scatter(i, 0) * self.here.extent(i)
        for _ in range(INVERSIONS):
            length = self.here.probe_length(way)
            for i in range(self.here.n):
                pull[i] = length * way[i] / self.here.extent(i) / self.here.extent(i)
            self.confine(pull)
            self.model.solve(pull, way)
        return way

    cdef bint iterate(self) noexcept nogil:
        cdef double curvature = inner(self.model.borrow_pair(), self.here.v.g_point, self.here.n)
        if self.state.run == WEIGHING:
            self.found.least = curvature
            return self.start(SEARCHING) if self.is_well_conditioned() else self.give_up()
        if not MISJUDGED * curvature > self.state.residual:
            return self.give_up()
        return Krylov.iterate(self)

    cdef bint is_well_conditioned(self) noexcept nogil:
        """Over the variables' extents. Beside an inflection it is not."""
        cdef double extent, square = 0, stiffest = 0
        cdef Py_ssize_t i
        for i in range(self.here.n):
            extent = self.here.extent(i)
            square += (self.weakest()[i] / extent) ** 2
            stiffest = max(stiffest, 0 if self.is_idle(i) else extent * self.stiffness[i] * extent)
        return CONDITION * self.found.least > stiffest * square

    cdef bint end_search(self) noexcept nogil:
        Krylov.end_search(self)
        self.softest()
        return self.found.flat and self.give_up()
