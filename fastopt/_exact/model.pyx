"""What the driver knows of a model of the curvature: it gives a step, and learns from one."""

from libc.float cimport DBL_EPSILON, DBL_MAX, DBL_MIN
from libc.math cimport fabs, isfinite, sqrt
from libc.string cimport memcpy

from fastopt._exact.iterate cimport SMALL, address

import numpy as np

cdef double FIRST_STEP = 0.5  # of the variables' sizes: a whole one would land a variable on 0
cdef double WARY = 0.1  # the same, once the run has progress to lose, or with many variables
cdef double ABSURD = 1e4  # a step, in the variables' sizes, that only a plateau just left explains
cdef double OUTDATED = 0.1  # how far the curvature may decay before the model's memory misleads


cdef class Model(Stored):
    """An inverse Hessian over the variables that are not held. It keeps `diagonal` up to date."""

    cdef void reset(self) noexcept nogil:
        """Forget all curvature: start diagonal in the variables' sizes."""
        cdef double* size = self.here.v.size
        cdef double steepest = 0
        cdef Py_ssize_t i
        for i in range(self.here.n):
            steepest = max(steepest, fabs(self.here.v.slope[i]) * size[i])
        cdef double share = WARY if self.here.fallen() or self.here.n > SMALL else FIRST_STEP
        share /= steepest or self.here.height()
        for i in range(self.here.n):
            self.here.v.diagonal[i] = min(max(share * size[i] * size[i], DBL_MIN), DBL_MAX)
        self.restart()

    cdef void restart(self) noexcept nogil:
        """Forget all but the `diagonal`."""
        self.state[0] = Memory(0, 0, 1, self.state.softest, True, False)

    cdef void assume(self, const double* inverse) noexcept nogil:
        """Start from this inverse Hessian: a diagonal, or for a dense model a square matrix."""
        memcpy(self.here.v.diagonal, inverse, self.here.n * sizeof(double))

    cdef void set_diagonal(self, Py_ssize_t i, double value) noexcept nogil:
        """Unless the model is fresh, an entry may only rise, so that it stays positive definite."""
        self.here.v.diagonal[i] = value if self.state.fresh else max(self.here.v.diagonal[i], value)

    cdef bint is_outdated(self, Step step) noexcept nogil:
        """Whether to reset, and not take this step.

        After a steep wall, a dense model stays far too stiff in most directions. It then makes up
        for that with long steps in the others, which fling apart a cluster of atoms.
        """
        cdef double longest = WARY if self.state.decay < OUTDATED else ABSURD
        return step.stretch > longest and not self.state.fresh

    cdef double* borrow_pair(self) noexcept nogil:
        """Two vectors, a stride apart, to use until the next `advance`. They may cost old pairs."""
        return NULL

    cdef double advance(self, double length) noexcept nogil:
        """Move the iterate to its point, and learn from that. Returns the distance moved.

        `length` is the multiple of the model's own step that led there, or 0.
        """
        cdef double* s = self.borrow_pair()
        cdef Secant secant = self.here.accept(s, s + self.here.v.stride)
        cdef bint finite = isfinite(secant.yDy / secant.sy) and isfinite(1 / secant.sBs)
        if finite and secant.yDy > 0 and secant.sy > DBL_EPSILON * fabs(secant.descent):
            self.update(secant, length)
            self.state.fresh = False
            self.state.softest = min(self.state.softest or DBL_MAX, secant.sy / secant.ss)
        return sqrt(secant.ss)

    cdef void update(self, Secant secant, double length) noexcept nogil:
        """Learn from the step and the gradient's change, which are in the borrowed pair."""

    cdef void solve(self, const double* slope, double* step) noexcept nogil:
        """step = −H·slope."""

    def begin(self, x, double f, g, sizes):
        """Stand at an evaluated x, with no curvature. Returns the diagonal."""
        self.here.view(self.here.v.x)[:], self.here.view(self.here.v.size)[:] = x, sizes
        self.here.load(f, address(g, self.here.n))
        self.here.at.f0 = f
        self.reset()
        return self.here.view(self.here.v.diagonal)

    def move(self, x, double f, g, double length=0):
        """Move to an evaluated x."""
        self.here.view(self.here.v.point)[:] = x
        self.here.receive(f, address(g, self.here.n))
        self.advance(length)

    def step(self, slope):
        """−H·slope."""
        result = np.empty(self.here.n)
        self.solve(address(slope, self.here.n), <double*>address(result, self.here.n))
        return result
