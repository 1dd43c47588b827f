"""Takes one fit from its start to Levenberg–Marquardt's verdict."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.math cimport INFINITY, isfinite, sqrt

from fastopt._exact.verdict cimport Verdict
from fastopt._squares cimport marquardt, rules, spacing, stopping
from fastopt._squares.fit cimport Fit, Rules, Variable, inside, view
from fastopt._squares.jacobian cimport Jacobian, trial_point
from fastopt._squares.marquardt cimport MEASURE, TRY
from fastopt._squares.residuals cimport Point, Residuals, data

cnp.import_array()

cdef double CURVED = 0.4  # a correction over this share of its step is not tried
LEVEL = 0.99  # of the cost at the `anchor`, above which the cost has levelled off


@cython.final
cdef class Solver:
    """`here` is the point at `x`. `nfev` counts the points that were not for differences.

    The `anchor` is the last point at which the cost had clearly fallen.
    """

    cdef Residuals residuals
    cdef readonly Jacobian jacobian
    cdef readonly Point here
    cdef readonly cnp.ndarray x, anchor
    cdef readonly double anchor_cost
    cdef readonly long long nfev, njev
    cdef object settings
    cdef Rules rules
    cdef Fit fit

    def __init__(self, Jacobian jacobian, settings, cnp.ndarray x, Point here, long long budget):
        cdef Py_ssize_t j, n = len(x), room = jacobian.room(n)
        cdef const double* lower = data(settings.box and settings.box.lower)
        cdef const double* upper = data(settings.box and settings.box.upper)
        cdef const double* scales = data(settings.scales)
        cdef Variable* v = <Variable*>PyMem_Calloc(1, n * sizeof(Variable) + 16 * room)
        if not v:
            raise MemoryError
        self.residuals, self.jacobian, self.settings = jacobian.residuals, jacobian, settings
        self.x, self.here, self.nfev = x, here, 1
        self.anchor, self.anchor_cost = x, here.cost
        self.rules = rules.read(settings, n, self.residuals.m, self.residuals.precision)
        self.rules.budget, self.rules.sparse = budget, not room
        self.fit.rules, self.fit.v, self.fit.cost = &self.rules, v, here.cost
        self.fit.factor, self.fit.damped = <double*>(v + n), <double*>(v + n) + room
        for j in range(n):
            v[j].x, v[j].scale = data(x)[j], scales[j] if scales else 0
            v[j].lower, v[j].upper = -INFINITY, INFINITY
            if lower:
                v[j].lower, v[j].upper = lower[j], upper[j]

    def __dealloc__(self):
        PyMem_Free(self.fit.v)

    def run(self, watch=None):
        """`watch(solver)` is called after each step, and ends the run by returning True."""
        cdef Fit* fit = &self.fit
        cdef int request = MEASURE
        cdef long long watched = 0
        cdef Point trial
        marquardt.begin(fit, data(self.residuals.y))
        self.residuals.refuge = self.x
        while request in (MEASURE, TRY):
            PyErr_CheckSignals()
            if request == TRY:
                trial = self.corrected(self.evaluate())
                request = marquardt.judge(fit, self.jacobian.system, trial.cost)
                if fit.nit > watched:
                    self.move(trial)
                continue
            self.measure()
            if fit.nit > watched and watch is not None and watch(self):
                return
            watched = fit.nit
            request = marquardt.review(fit, self.jacobian.system)
        if fit.verdict == Verdict.CONVERGED and fit.spent < self.rules.budget:
            self.take_last_step()

    cdef Point evaluate(self):
        self.nfev += 1
        return self.residuals.at(trial_point(&self.fit))

    cdef int measure(self) except -1:
        self.njev += 1
        spacing.place(&self.fit)
        return self.jacobian.measure(&self.fit, self.here)

    cdef int move(self, Point trial) except -1:
        self.here, self.x = trial, trial_point(&self.fit)
        self.residuals.refuge = self.x
        if trial.cost < LEVEL * self.anchor_cost:
            self.anchor, self.anchor_cost = self.x, trial.cost
        return 0

    cdef Point corrected(self, Point trial):
        """The trial point, or a better one along the geodesic (Transtrum and Sethna, 2012).

        What the linear model failed to predict at the first gives the second derivative.
        """
        cdef Fit* fit = &self.fit
        cdef Variable* v = fit.v
        cdef Py_ssize_t j
        cdef double total = 0
        cdef Point second
        if marquardt.is_good(fit, trial.cost) or not isfinite(trial.cost):
            return trial
        if not marquardt.can_afford(fit, 1):
            return trial
        self.jacobian.pull_remainder(fit, self.here, trial)
        self.jacobian.system.invert(fit)
        for j in range(self.rules.n):
            total += (v[j].scale * v[j].work) ** 2
        if not 0 < sqrt(total) <= CURVED * fit.length:
            return trial
        for j in range(self.rules.n):
            v[j].work, v[j].trial = v[j].trial, inside(&v[j], v[j].trial - v[j].work)
        fit.spent += 1
        second = self.evaluate()
        if second.cost < trial.cost:
            return second
        for j in range(self.rules.n):
            v[j].trial = v[j].work
        return trial

    cdef int take_last_step(self) except -1:
        """It is too short to change a J from differences."""
        cdef Py_ssize_t j
        cdef Point trial
        for j in range(self.rules.n):
            if self.fit.v[j].trial != self.fit.v[j].x:
                break
        else:
            return 0
        self.fit.spent += 1
        trial = self.evaluate()
        if trial.cost <= self.here.cost + stopping.cost_error(&self.fit):
            self.move(trial)
            if not self.rules.differenced:
                self.measure()
        return 0

    def invert(self, weights=None):
        """At the end: (JᵀJ)⁻¹ with any other `weights` on the rows, or None if it is singular."""
        return self.jacobian.invert(&self.fit, self.here, weights)

    @property
    def variables(self):
        """A copy, as a structured array with the fields of `Variable`."""
        return view(&self.fit).copy()

    @property
    def is_exact(self):
        return stopping.is_exact(&self.fit)

    @property
    def verdict(self):
        return self.fit.verdict

    @property
    def nit(self):
        return self.fit.nit

    @property
    def spent(self):
        return self.fit.spent

    @property
    def noise(self):
        """The norm of the residuals' error."""
        return self.fit.noise
