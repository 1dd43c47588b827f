"""Watches the steps: when to test for a minimum, to what tolerance, and whether the run stalls."""

cimport cython
from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memset

from fastopt._exact.iterate cimport SMALL

cdef double VANISHED = 1e-12  # the share of the level below which f itself counts as 0
cdef double SLIGHT = 1e-9  # of the level: see `Tolerance`
cdef double NEAR = 1e-3  # likewise
cdef double BLURRED = 1e-2  # the longest step that is excused after a stall
cdef double KINK = 1e-6  # no smooth f's predicted fall shrinks so far while its gradient does not
cdef int PATIENCE = 10  # steps without progress, beyond those that a test costs, before one
cdef double LONG_RUN = 200  # steps
cdef double SETTLED = 1e-3  # of the fall over the second half of a long run, or a little more
cdef double WARY = 30  # the first caution of a large problem, where a test that fails is costly
cdef int PRODUCTS = 100  # conjugate gradients may always take this many


@cython.final
cdef class Progress(Stored):
    """`tol` is the share of the level that is a negligible fall.

    An `endless` run has a test of its own, so it is tested only once it is stuck.
    """

    def __init__(self, Iterate here, double tol, bint endless):
        self.here, self.tol, self.endless = here, tol, endless
        self.state = <Record*>self.reserve(sizeof(Record), 0)

    cdef void reset(self) noexcept nogil:
        memset(self.state, 0, sizeof(Record))
        self.state.caution = 1 if self.here.n <= SMALL else WARY
        self.state.f = self.state.mark = self.state.steepness = INFINITY

    cdef double negligible(self, double least) noexcept nogil:
        """A share of the lesser of the level and |f|, which counts as at `least` so many levels."""
        cdef double level = self.here.level()
        return self.tol * min(level, max(fabs(self.here.value()), least * level))

    cdef double radius(self) noexcept nogil:
        """The step that is negligible, in the variables' scales."""
        return sqrt(max(self.tol, self.here.precision()))

    cdef double allowance(self) noexcept nogil:
        """The fall that is excused once a run has stalled.

        A large run may crawl for ever, so the longer it has run, the fewer digits are asked.
        Those must still be far beyond the ones that the run's later steps have gained.
        """
        cdef double level = self.here.level(), f = self.here.value()
        if self.here.n <= SMALL:
            return self.tol * level
        cdef double effort = min(self.state.steps / LONG_RUN, 30)
        cdef double digits = effort * effort * self.negligible(0)
        return max(self.tol * min(level, 1), min(digits, SETTLED * (self.state.milestones[0] - f)))

    cdef double least_gain(self) noexcept nogil:
        """The least fall that counts as progress. An offset in f must not raise it."""
        if self.endless:
            return 0
        if self.here.n > SMALL:
            return self.allowance()
        if self.state.kinked:  # kinks yield slowly
            return self.negligible(VANISHED) / 100
        return min(self.negligible(VANISHED), self.tol)

    cdef Tolerance tolerance(self, bint stalled) noexcept nogil:
        """Closing steps add digits cheaply only where the whole Hessian is known."""
        cdef double least = 1 if self.here.n <= SMALL else sqrt(VANISHED)
        cdef bint crawled = self.has_crawled()
        cdef Tolerance t
        t.fall, t.reach = self.negligible(least) + self.here.noise(), self.radius()
        t.stalled_fall = t.fall + self.allowance()
        t.stalled_reach = max(t.reach, 1 if crawled else BLURRED)
        if stalled or crawled:
            t.fall, t.reach = t.stalled_fall, t.stalled_reach
        t.slight = min(t.stalled_fall, SLIGHT * self.here.level() + self.here.noise())
        t.near = max(NEAR, self.radius())
        t.final_fall = 0 if self.endless else self.negligible(0)
        t.products = max(PRODUCTS, self.state.steps // 2)
        return t

    cdef void observe(self, Step step) noexcept nogil:
        """Take note of the model's step from a new x."""
        cdef Record* s = self.state
        cdef double fall = -step.slope / 2, least = self.least_gain(), steepness = 0
        cdef Py_ssize_t i
        s.steps += 1
        s.idle += 1
        if s.steps & (s.steps - 1) == 0:
            s.milestones[0], s.milestones[1] = s.milestones[1], self.here.value()
        if self.here.value() < s.mark - self.here.noise() - least:
            s.idle, s.mark, s.least_fall = 0, self.here.value(), fall
        elif least < fall < s.least_fall / 4:
            s.idle, s.least_fall = 0, fall
        if self.here.n > SMALL or self.here.at.roughness:  # slopes would then vary by chance
            return
        for i in range(self.here.n):
            steepness += fabs(self.here.v.slope[i]) * self.here.extent(i)
        if steepness < s.steepness / 10:
            s.steepness, s.steep_fall, s.kinked = steepness, fall, False
        if 0 < fall < KINK * s.steep_fall and steepness > sqrt(KINK) * self.here.level():
            s.kinked = True

    cdef bint is_stuck(self, Step step) noexcept nogil:
        """Whether the steps have been getting nowhere for as long as a test would take."""
        cdef Py_ssize_t cost = self.here.n
        if cost > SMALL:
            cost = max(2 * PATIENCE, self.state.steps // PATIENCE)
        return self.state.idle > PATIENCE + cost or not -INFINITY < step.slope < 0

    cdef bint is_slow(self) noexcept nogil:
        """Whether limited memory has taken so many steps that a dense model would be of use."""
        return self.state.steps > max(LONG_RUN, self.here.n / 4.0)

    cdef bint has_crawled(self) noexcept nogil:
        """Whether the last tenth of a long and large run has made no progress."""
        cdef Record* s = self.state
        return self.here.n > SMALL and s.steps > LONG_RUN and s.idle > s.steps // PATIENCE

    cdef bint is_due(self, Step step) noexcept nogil:
        """Whether the model's step is negligible."""
        cdef double fall = -step.slope / 2 * self.state.caution
        if fall > self.tol * self.here.level() + self.here.noise():
            return False
        if step.reach * sqrt(self.state.caution) > self.radius():
            return False
        return fall <= self.tolerance(False).fall

    cdef bint has_improved(self, double fall, double reach, double negligible) noexcept nogil:
        """Take note of a test that failed with this Newton's step. Was it better than the last?"""
        cdef Record* s = self.state
        cdef double f = self.here.value()
        cdef bint improved = (
            f < s.f - self.here.noise() - min(self.least_gain(), negligible)
            or negligible < fall < s.fall / 4
            or reach < s.reach / 2
        )
        s.f, s.fall, s.reach, s.idle, s.least_fall = f, fall, reach, 0, fall
        s.caution *= 10
        return improved
