"""The stopping criterion: x is a minimum if Newton's step, on measured curvature, is negligible.

The step must be short against each variable's own scale, and promise a fall that is small
against the fall so far. Well beyond its end the slope must have turned, and f must not fall along
the least curvature. At a kink, 0 must instead lie in the convex hull of nearby gradients.
"""

from libc.math cimport INFINITY, fabs, isfinite, sqrt
from libc.string cimport memset

from fastopt._exact.curvature cimport DenseBFGS
from fastopt._exact.measurement cimport DenseNewton, Goal, KrylovNewton
from fastopt._exact.request cimport EVALUATE, PLATEAU, RUNAWAY, SEARCH, STALLED

cdef double SHORT = 1e-5  # a negligible step, in the variables' scales,
cdef double BLURRED = 1e-2  # and the longest that noise may excuse
cdef double SLIGHT = 1e-10  # a negligible fall, as a share of the level
cdef double VANISHED = 1e-6  # the share of the level below which f itself counts as 0
cdef double OVERSHOOT = 30  # the multiple of Newton's step at which the slope must have turned
cdef double KINK = 1e-6  # no smooth f's predicted fall shrinks so far while its gradient does not
cdef int PATIENCE = 10  # steps without progress, beyond those that a test costs, before one
cdef int PRODUCTS = 100  # conjugate gradients may always take this many


cdef class Criterion(Stored):
    """`screen`, `begin` and `resume` return EVALUATE, SEARCH along `direction`, or a verdict.

    A `silent` criterion finds nothing negligible, and only tells when a run has stalled.
    """

    def __init__(self, Model model, bint silent):
        self.here, self.model, self.silent = model.here, model, silent
        self.lookout = Lookout(self.here)
        if isinstance(model, DenseBFGS):
            self.newton, self.hull = DenseNewton(model), Hull(self.here)
        else:
            self.newton = KrylovNewton(model)
        self.state = <Evidence*>self.reserve(sizeof(Evidence), 0)

    cdef void reset(self, bint passive) noexcept nogil:
        memset(self.state, 0, sizeof(Evidence))
        self.state.passive, self.state.caution = passive, 1
        self.state.now.f = self.state.mark = self.state.steepness = INFINITY
        if self.hull is not None:
            self.hull.state.count = 0

    cdef double tolerance(self) noexcept nogil:
        """The fall that is negligible. More digits are cheap for the solver, but not for others."""
        cdef double level = self.here.level()
        if self.silent:
            return 0
        if self.state.passive:
            return 10 * SLIGHT * self.here.fallen()
        return SLIGHT * min(level, max(fabs(self.here.value()), VANISHED * level))

    cdef double radius(self) noexcept nogil:
        """The step that is negligible."""
        return max(SHORT, sqrt(self.here.precision()))

    cdef void observe(self, Aim aim) noexcept nogil:
        """Take note of the model's step from a new x."""
        cdef Evidence* s = self.state
        cdef double fall = -aim.slope / 2, tolerance = self.tolerance(), steepness = 0
        cdef Py_ssize_t i
        s.current = False
        s.steps += 1
        s.idle += 1
        if self.here.value() < s.mark - self.here.noise() - tolerance:
            s.idle, s.mark, s.least_fall = 0, self.here.value(), fall
        elif tolerance < fall < s.least_fall / 4:
            s.idle, s.least_fall = 0, fall
        if self.hull is not None:
            for i in range(self.here.n):
                steepness += fabs(self.here.v.slope[i]) * self.here.v.size[i]
            if steepness < s.steepness / 10:
                s.steepness, s.steep_fall = steepness, fall
            s.kinked = 0 < fall < KINK * s.steep_fall and steepness > sqrt(KINK) * self.here.level()

    cdef bint is_due(self, Aim aim) noexcept nogil:
        """Whether the model's step is negligible, or its steps have been getting nowhere."""
        cdef Evidence* s = self.state
        cdef Py_ssize_t cost = self.here.n if self.hull is not None else 2 * PATIENCE
        if s.idle > PATIENCE + cost or not -INFINITY < aim.slope < 0:
            return True
        cdef bint slight = -aim.slope / 2 * s.caution <= self.tolerance() + self.here.noise()
        return slight and aim.reach * sqrt(s.caution) <= self.radius() and not self.silent

    cdef Request screen(self) noexcept nogil:
        """Begin with one probe along the model's step, which dismisses most points."""
        cdef double* way = self.here.v.direction
        self.model.solve(self.here.v.slope, way)
        self.state.slope, self.state.phase = self.here.aim(way).slope, SCREENING
        self.state.length = self.here.probe_length(way)
        return EVALUATE if self.here.place(way, self.state.length) else self.measure()

    cdef Request begin(self) noexcept nogil:
        cdef Evidence* s = self.state
        if s.kinked and not self.silent and self.hull.contains_zero(SHORT):
            s.now = Estimate(self.here.value(), 0, 0)
            (<DenseNewton>self.newton).hessian.state.complete = False
            memset(self.model.spare(), 0, self.here.n * sizeof(double))
            return self.look_around()
        return self.judge() if s.current else self.measure()

    cdef Request resume(self) noexcept nogil:
        cdef Evidence* s = self.state
        cdef double bend
        if s.phase == MEASURING:
            return EVALUATE if self.newton.resume() else self.judge()
        if s.phase == OVERSHOOTING:
            return self.judge_overshoot()
        if s.phase == LOOKING:
            return self.lookout.resume(self.model.spare())
        bend = (self.here.at.slope_point - s.slope) / s.length
        if s.slope / bend * s.slope / 2 > 2 * (self.tolerance() + self.here.noise()):
            return STALLED
        return self.measure()

    cdef Request measure(self) noexcept nogil:
        cdef double noise = self.here.noise(), tolerance = self.tolerance()
        cdef double most = max(tolerance, SLIGHT * self.here.level()) + noise
        cdef Py_ssize_t products = max(PRODUCTS, self.state.steps // 2)
        cdef Goal goal = Goal(tolerance + noise, self.radius(), 2 * most, BLURRED, products)
        self.state.phase = MEASURING
        return EVALUATE if self.newton.begin(goal) else self.judge()

    cdef Request judge(self) noexcept nogil:
        """Weigh Newton's step. Once the run has stalled, what noise may hide is excused."""
        cdef Evidence* s = self.state
        if not self.newton.found.complete:
            return STALLED
        cdef Aim aim = self.here.aim(self.here.v.direction)
        cdef double noise = self.here.noise() + self.newton.found.grain
        cdef double negligible = self.tolerance() + noise
        s.before, s.now = s.now, Estimate(self.here.value(), fabs(aim.slope) / 2, aim.reach)
        s.current, s.idle, s.least_fall = True, 0, s.now.fall
        s.stalled = not (
            s.now.f < s.before.f - negligible
            or negligible < s.now.fall < s.before.fall / 4
            or s.now.reach < s.before.reach / 2
        )
        if s.stalled:
            negligible += SLIGHT * self.here.level()
        if self.silent or not s.now.fall <= negligible:
            return self.undecided()
        if aim.reach > self.radius() and not (s.stalled or s.passive):
            return self.undecided()
        # Rounding would blur the overshoot of a very short step, as would the random start of
        # conjugate gradients.
        if aim.reach <= (OVERSHOOT * self.here.accuracy() if self.hull is not None else self.radius()):
            return self.look_around()
        s.phase = OVERSHOOTING
        self.here.place(self.here.v.direction, OVERSHOOT)
        return EVALUATE

    cdef Request judge_overshoot(self) noexcept nogil:
        """Beyond a minimum the slope turns. Along a valley it stays, and on an asymptote it fades."""
        cdef Evidence* s = self.state
        cdef double outward = 0, step
        cdef Py_ssize_t i
        if not isfinite(self.here.at.f_point):
            return self.look_around() if s.now.reach <= self.radius() else self.undecided()
        cdef double left = self.newton.persistence()
        if left < -1 / OVERSHOOT:
            if s.now.reach <= (BLURRED if s.stalled else self.radius()):
                return self.look_around()
        elif left < 1 / OVERSHOOT and s.now.reach > self.radius():
            for i in range(self.here.n):
                step = self.here.v.direction[i] / self.here.v.size[i]
                outward += step * fabs(step) * self.here.v.x[i] / self.here.v.size[i]
            return RUNAWAY if outward > 0 else PLATEAU
        return self.undecided()

    cdef Request look_around(self) noexcept nogil:
        cdef double band = self.here.noise() + self.tolerance() + 10 * self.state.now.fall
        cdef double first = 1e-6 if self.newton.found.negative else 1e-3
        self.state.phase = LOOKING
        return self.lookout.begin(self.model.spare(), first, band + self.newton.found.grain)

    cdef Request undecided(self) noexcept nogil:
        if self.state.stalled or self.state.passive:
            return STALLED
        self.state.caution *= 10
        return SEARCH
