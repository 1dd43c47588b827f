"""Takes one problem after another from its start to its end, with no Python and no GIL."""

from libc.math cimport INFINITY, NAN, fabs, isfinite, pow
from libc.string cimport memcpy

from fastopt._exact.hessian cimport Hessian
from fastopt._exact.request cimport CONVERGED, MOVED, SHARPEN, STALLED
from fastopt._exact.storage cimport padded
from fastopt._objective cimport stencil

import numpy as np


cdef class Lane(Stored):
    """A solver, with the finite differences, budgets and restarts that `minimize` puts around it.

    `admit` and `tell` return whether an evaluation is wanted, at `point`. If not, the problem's
    answer has been written, and the lane is free.
    """

    def __init__(self, Answers answers, settings):
        cdef Py_ssize_t n = answers.n, stride = padded(n)
        self.answers, self.problem, self.bounded = answers, -1, settings.box is not None
        self.maxiter, self.maxfev, self.calls = settings.maxiter, settings.maxfev, settings.calls
        self.gtol, self.central = settings.gtol, settings.scheme == "3-point"
        self.differenced = self.central or settings.scheme == "2-point"
        limits = {}
        if self.bounded:
            self.lowers, self.uppers = settings.box
            limits["lower"], limits["upper"] = np.zeros((2, n))
        self.solver = Solver(
            n, l1=settings.l1, memory=settings.memory, precision=settings.precision,
            narrow=answers.narrow, gtol=self.gtol, **limits,
        )
        if answers.inverses and self.solver.hessian is None:
            self.solver.hessian = Hessian(self.solver.here)
        self.lower = <double*>self.solver.here.v.lower
        self.upper = <double*>self.solver.here.v.upper

        self.at = <Progress*>self.reserve(sizeof(Progress), 5 * stride)
        self.point, self.x0, self.centre = self.take(stride), self.take(stride), self.take(stride)
        self.scale, self.stencil.g = self.take(stride), self.take(stride)
        self.stencil.n, self.stencil.x, self.stencil.scale = n, self.centre, self.scale
        self.stencil.lower, self.stencil.upper = self.lower, self.upper
        self.stencil.narrow, self.stencil.guided = answers.narrow, True

    @property
    def nbytes(self):
        return self.storage.nbytes + sum(part.nbytes for part in self.solver.save().values())

    cdef bint admit(self, Py_ssize_t problem) noexcept nogil:
        cdef Py_ssize_t i
        cdef bint usable = True
        self.answers.read(problem, self.x0)
        for i in range(self.answers.n):
            usable &= isfinite(self.x0[i]) != 0
            if self.bounded:
                self.lower[i], self.upper[i] = self.lowers[problem, i], self.uppers[problem, i]
                usable &= self.lower[i] <= self.upper[i]
                self.x0[i] = min(max(self.x0[i], self.lower[i]), self.upper[i])
            self.point[i] = self.x0[i]
        self.problem, self.stencil.central = problem, self.central
        self.at[0] = Progress(0, 0, 0, NAN, INFINITY, False, False, End.UNFINISHED, False)
        return usable or self.close(End.BAD_START)

    cdef bint tell(self, double f, const double* g) noexcept nogil:
        """Give the value at `point`, and unless it is differenced the gradient."""
        cdef Py_ssize_t i
        self.at.nfev += self.calls
        if self.differenced:
            if self.difference(f):
                return self.afford(1)
            f, g = self.stencil.f, self.stencil.g
        self.at.njev += isfinite(f) != 0
        if self.at.started:
            self.solver.receive(f, g)
            return self.go_on()
        self.at.first = f
        for i in range(self.answers.n):
            if not (isfinite(f) and isfinite(g[i])):
                return self.close(End.BAD_START)
        self.solver.forget()
        self.start(self.x0, f, g)
        return self.go_on()

    cdef bint difference(self, double f) noexcept nogil:
        """Pass a value to the stencil, and say whether it wants another."""
        cdef Stencil* s = &self.stencil
        if self.at.probing:
            self.point[s.i] = self.centre[s.i]
            self.at.probing = stencil.resume(s, f)
        else:
            memcpy(self.centre, self.point, s.n * sizeof(double))
            self.guide()
            self.at.probing = stencil.begin(s, f)
        if self.at.probing:
            self.point[s.i] = s.at
        return self.at.probing

    cdef void guide(self) noexcept nogil:
        """Give the stencil the solver's scales, or at the start the variables' magnitudes."""
        cdef Stencil* s = &self.stencil
        cdef double largest = 0
        cdef Py_ssize_t i
        if self.at.started:
            s.level, s.precision = self.solver.here.level(), self.solver.here.precision()
            s.noise = self.solver.here.at.roughness
            for i in range(s.n):
                self.scale[i] = self.solver.here.unit(i)
            return
        s.level, s.precision, s.noise = INFINITY, self.solver.here.at.precision, 0
        for i in range(s.n):
            largest = max(largest, fabs(self.x0[i]))
        for i in range(s.n):
            self.scale[i] = fabs(self.x0[i]) or largest or 1

    cdef void start(self, const double* x, double f, const double* g) noexcept nogil:
        self.at.started, self.solver.run.rough = True, self.differenced and not self.stencil.central
        if self.differenced:
            self.solver.here.at.gradient_error = pow(self.solver.here.at.precision, 2.0 / 3)
        self.solver.begin(x, f, g, self.at.first, self.x0, False)

    cdef bint go_on(self) noexcept nogil:
        """Follow the solver to its next request for an evaluation, or to the end."""
        cdef Progress* at = self.at
        cdef Py_ssize_t n = self.answers.n
        cdef bint hessian = self.answers.inverses != NULL
        while True:
            if self.solver.request() == MOVED:
                at.nit += 1
                self.solver.proceed()
            if at.end == End.UNFINISHED and self.is_flat():
                at.end = End.GTOL
            elif at.end == End.UNFINISHED and self.solver.request() >= CONVERGED:
                self.conclude(self.solver.request())
            elif at.end == End.UNFINISHED:
                if self.solver.request() == MOVED:
                    continue
                if at.nit >= self.maxiter:
                    return self.close(End.MAXITER)
                break
            elif not (hessian and at.end in (End.CONVERGED, End.GTOL)):
                return self.close(at.end)
            elif self.solver.run.rough:
                self.solver.reconsider()
                break
            elif not at.inverting:
                at.inverting = True
                self.solver.ask_hessian(CONVERGED if at.end == End.CONVERGED else STALLED)
            elif self.solver.request() < CONVERGED:
                break
            else:
                self.solver.invert(self.answers.inverses + self.problem * n * n)
                return self.close(at.end)
        if self.solver.request() == SHARPEN:
            self.stencil.central, self.solver.run.rough = True, False
        memcpy(self.point, self.solver.here.v.point, n * sizeof(double))
        return self.afford(self.calls + self.differenced * n * (1 + self.stencil.central))

    cdef bint is_flat(self) noexcept nogil:
        """Whether the caller's `gtol` is met. One of 0 is left until the solver has stalled."""
        cdef Py_ssize_t i
        if self.gtol < 0 or self.gtol == 0 and self.solver.request() < CONVERGED:
            return False
        for i in range(self.answers.n):
            if fabs(self.solver.here.v.slope[i]) > self.gtol:
                return False
        return True

    cdef void conclude(self, Request verdict) noexcept nogil:
        """Take the solver's verdict, unless it has stalled and may gain from a restart."""
        if verdict == STALLED and self.solver.has_gained(self.at.stalled_at):
            self.at.stalled_at = self.solver.here.value()
            self.start(self.solver.here.v.x, self.solver.here.at.f, self.solver.here.v.g)
        else:
            self.at.end = End.GTOL_UNMET if verdict == STALLED and self.gtol >= 0 else <End>verdict

    cdef bint afford(self, long long calls) noexcept nogil:
        return self.at.nfev + calls <= self.maxfev or self.close(End.MAXFEV)

    cdef bint close(self, End end) noexcept nogil:
        """Write the answer, which keeps any verdict that has been reached, and free the lane."""
        cdef Py_ssize_t problem = self.problem
        if self.at.started:
            self.answers.write(
                problem, self.solver.here.v.x, self.solver.here.at.f, self.solver.here.v.g
            )
        else:
            self.answers.fun[problem] = self.at.first
        self.answers.nit[problem], self.answers.nfev[problem] = self.at.nit, self.at.nfev
        self.answers.njev[problem] = self.at.njev
        self.answers.end[problem] = end if self.at.end == End.UNFINISHED else self.at.end
        self.problem = -1
        return False
