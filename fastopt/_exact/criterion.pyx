"""The stopping criterion: x is a minimum if Newton's step, on measured curvature, is negligible.

The step must be short against each variable's own scale, and promise a fall that is small
against the fall so far. Well beyond its end the slope must have turned, and f must not fall along
the least curvature. At a kink, 0 must instead lie in the convex hull of nearby gradients.
"""

cimport cython
from libc.float cimport FLT_EPSILON
from libc.math cimport INFINITY, fabs, isfinite, sqrt
from libc.string cimport memset

from fastopt._exact.curvature cimport DenseBFGS
from fastopt._exact.iterate cimport FAINT
from fastopt._exact.measurement cimport DenseNewton, KrylovNewton
from fastopt._exact.request cimport CONVERGED, EVALUATE, PLATEAU, RUNAWAY, SADDLE, SEARCH, STALLED

cdef double SHORT = 1e-5  # a negligible step, in the variables' scales,
cdef double BLURRED = 1e-2  # and the longest that noise may excuse
cdef double SLIGHT = 1e-10  # a negligible fall, as a share of the level
cdef double VANISHED = 1e-12  # the share of the level below which f itself counts as 0
cdef double OVERSHOOT = 30  # the multiple of Newton's step at which the slope must have turned
cdef double STEEP = 1e5  # no power of the distance steepens so much there, as a tail can
cdef double KINK = 1e-6  # no smooth f's predicted fall shrinks so far while its gradient does not
cdef int PATIENCE = 10  # steps without progress, beyond those that a test costs, before one
cdef double LONG_RUN = 200  # steps
cdef double SETTLED = 1e-3  # of the fall over the second half of a long run, or a little more
cdef int PRODUCTS = 100  # conjugate gradients may always take this many


@cython.final
cdef class Criterion(Stored):
    """`screen`, `begin` and `resume` return EVALUATE, SEARCH along `direction`, or a verdict.

    A `silent` criterion finds nothing negligible, and only tells when a run has stalled.
    """

    def __init__(self, Model model, bint silent):
        self.here, self.model, self.silent = model.here, model, silent
        self.lookout, self.audit = Lookout(self.here), Audit(self.here)
        self.survey = Survey(self.here)
        if isinstance(model, DenseBFGS):
            self.newton, self.hull = DenseNewton(model), Hull(self.here)
            self.valley = Valley(self.newton)
        else:
            self.newton = KrylovNewton(model)
        self.state = <Evidence*>self.reserve(sizeof(Evidence), 0)

    cdef void forget(self) noexcept nogil:
        self.wipe()
        self.newton.wipe()
        self.lookout.wipe()
        self.survey.wipe()
        self.audit.wipe()
        if self.valley is not None:
            self.valley.wipe()

    cdef void reset(self, bint passive) noexcept nogil:
        memset(self.state, 0, sizeof(Evidence))
        self.state.passive, self.state.caution = passive, 1
        self.state.now.f = self.state.mark = self.state.steepness = INFINITY
        if self.hull is not None:
            self.hull.state.records = 0

    cdef void doubt(self) noexcept nogil:
        """f is noisier than was thought, so the last measurement's probes were too short."""
        self.state.current, self.state.now.f = False, INFINITY

    cdef double tolerance(self) noexcept nogil:
        """The fall that is negligible. More digits are cheap for the solver, but not for others."""
        cdef double level = self.here.level()
        if self.silent:
            return 0
        if self.state.passive:
            return 10 * SLIGHT * self.here.fallen()
        cdef bint cheap = self.hull is not None and self.here.accuracy() < VANISHED
        cdef double zero = VANISHED if cheap else sqrt(VANISHED)
        return SLIGHT * min(level, max(fabs(self.here.value()), zero * level))

    cdef double crawl(self) noexcept nogil:
        """The fall that is excused once a run has stalled.

        Limited memory may crawl for ever, so the longer it has run, the fewer digits are asked.
        Those must still be far beyond the ones that the run's later steps have gained.
        """
        cdef double level = self.here.level(), f = self.here.value()
        if self.hull is not None:
            return SLIGHT * level
        cdef double effort = min(self.state.steps / LONG_RUN, 30)
        cdef double digits = SLIGHT * effort * effort * min(level, fabs(f))
        return max(SLIGHT * min(level, 1), min(digits, SETTLED * (self.state.milestones[0] - f)))

    cdef double progress(self) noexcept nogil:
        """The least fall that counts as progress. An offset in f must not raise it."""
        if self.silent or self.hull is not None:
            return self.tolerance() if self.state.kinked else min(self.tolerance(), SLIGHT)
        return self.crawl()

    cdef double grain(self) noexcept nogil:
        """The fall that the rounding of x may leave."""
        return min(self.newton.found.grain, max(self.here.loudest(), 1e-2))

    cdef double radius(self) noexcept nogil:
        """The step that is negligible."""
        return max(SHORT, sqrt(self.here.precision()))

    cdef void observe(self, Aim aim) noexcept nogil:
        """Take note of the model's step from a new x."""
        cdef Evidence* s = self.state
        cdef double fall = -aim.slope / 2, steepness = 0
        cdef double tolerance = self.progress() / (100 if s.kinked else 1)  # kinks yield slowly
        cdef Py_ssize_t i
        s.current = False
        s.steps += 1
        s.idle += 1
        if s.steps & (s.steps - 1) == 0:
            s.milestones[0], s.milestones[1] = s.milestones[1], self.here.value()
        if self.here.value() < s.mark - self.here.noise() - tolerance:
            s.idle, s.mark, s.least_fall = 0, self.here.value(), fall
        elif tolerance < fall < s.least_fall / 4:
            s.idle, s.least_fall = 0, fall
        if self.hull is not None and not self.here.at.roughness:  # or slopes would vary by chance
            for i in range(self.here.n):
                steepness += fabs(self.here.v.slope[i]) * self.here.v.size[i]
            if steepness < s.steepness / 10:
                s.steepness, s.steep_fall, s.kinked = steepness, fall, False
            if 0 < fall < KINK * s.steep_fall and steepness > sqrt(KINK) * self.here.level():
                s.kinked = True

    cdef bint is_stuck(self, Aim aim) noexcept nogil:
        """Whether the steps have been getting nowhere for as long as a test would take."""
        cdef Py_ssize_t cost = self.here.n
        if self.hull is None:
            cost = max(2 * PATIENCE, self.state.steps // PATIENCE)
        return self.state.idle > PATIENCE + cost or not -INFINITY < aim.slope < 0

    cdef bint has_crawled(self) noexcept nogil:
        """Whether the last tenth of a long run with limited memory has made no progress."""
        cdef Evidence* s = self.state
        return self.hull is None and s.steps > LONG_RUN and s.idle > s.steps // PATIENCE

    cdef bint is_due(self, Aim aim) noexcept nogil:
        """Whether the model's step is negligible, or its steps have been getting nowhere."""
        cdef Evidence* s = self.state
        if self.is_stuck(aim):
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

    cdef Request begin(self, bint stuck) noexcept nogil:
        """`stuck` says that the model's own step is not worth trying."""
        self.state.stuck = stuck
        if self.state.kinked and not self.silent:
            self.state.phase = SAMPLING
            return self.judge_hull(self.hull.begin(self.radius()))
        return self.judge() if self.state.current else self.measure()

    cdef Request judge_hull(self, Request answer) noexcept nogil:
        cdef Evidence* s = self.state
        if answer == CONVERGED:
            s.now = Estimate(self.here.value(), 0, 0)
            (<DenseNewton>self.newton).forget()
            return self.look_around(True)
        if answer == EVALUATE:
            return answer
        if not s.stuck:  # differences would cross the kink, and spoil the model
            s.caution *= 10
            return SEARCH
        return self.judge() if s.current else self.measure()

    cdef Request resume(self) noexcept nogil:
        cdef Evidence* s = self.state
        cdef double bend
        if s.phase == SAMPLING:
            return self.judge_hull(self.hull.resume())
        if s.phase == MEASURING:
            return EVALUATE if self.newton.resume() else self.judge()
        if s.phase == OVERSHOOTING:
            return self.judge_overshoot()
        if s.phase == AUDITING:
            return self.audit.resume(self.model.spare())
        if s.phase == PROFILING:
            return self.judge_valley(self.valley.resume())
        if s.phase == SURVEYING:
            return self.judge_survey(self.survey.resume(self.model.spare()))
        if s.phase == LOOKING:
            return self.conclude(self.lookout.resume(self.model.spare()))
        bend = (self.here.at.slope_point - s.slope) / s.length
        if s.slope / bend * s.slope / 2 > 2 * (self.tolerance() + self.here.noise()):
            return STALLED
        return self.measure()

    cdef Goal goal(self) noexcept nogil:
        cdef double noise = self.here.noise(), tolerance = self.tolerance()
        cdef double most = max(tolerance, self.crawl()) + noise
        cdef Py_ssize_t products = max(PRODUCTS, self.state.steps // 2)
        cdef double reach = 1 if self.has_crawled() else BLURRED
        return Goal(tolerance + noise, self.radius(), 2 * most, reach, products)

    cdef Request measure(self) noexcept nogil:
        self.state.phase = MEASURING
        return EVALUATE if self.newton.begin(self.goal()) else self.judge()

    cdef Request judge(self) noexcept nogil:
        """Weigh Newton's step. Once the run has stalled, what noise may hide is excused."""
        cdef Evidence* s = self.state
        # If the rounding of x seems to outweigh the whole run, the probes have hit a wall.
        cdef double whole = max(self.here.fallen(), self.here.height(), 1)
        if not (self.newton.found.complete and self.newton.found.grain <= whole):
            return STALLED
        cdef Aim aim = self.here.aim(self.here.v.direction)
        cdef double noise = self.here.noise() + self.grain()
        cdef double negligible = self.tolerance() + noise
        s.before, s.now = s.now, Estimate(self.here.value(), fabs(aim.slope) / 2, aim.reach)
        s.crawled = self.has_crawled()
        s.current, s.idle, s.least_fall = True, 0, s.now.fall
        cdef bint futile = s.stalled
        cdef double progress = self.progress() if s.crawled else min(self.progress(), negligible)
        s.stalled = not (
            s.now.f < s.before.f - noise - progress
            or negligible < s.now.fall < s.before.fall / 4
            or s.now.reach < s.before.reach / 2
        )
        if s.stalled or s.crawled:
            negligible += self.crawl()
        if s.crawled and s.now.fall > negligible and not futile:  # the step itself is progress
            return SEARCH
        if self.silent or not s.now.fall <= negligible:
            return self.undecided()
        # The overshoot says nothing where it is blurred: by rounding, by an inexact solve, or by
        # probes that are longer than the way to a singular minimum.
        cdef bint blurred = self.hull is None or s.now.fall <= SLIGHT * VANISHED * self.here.level()
        if aim.reach <= (self.radius() if blurred else OVERSHOOT * self.here.accuracy()):
            return self.look_around(True)
        s.phase = OVERSHOOTING
        self.here.place(self.here.v.direction, OVERSHOOT)
        return EVALUATE

    cdef Request judge_overshoot(self) noexcept nogil:
        """Beyond a minimum the slope turns. Along a valley it stays; on an asymptote it fades."""
        cdef Evidence* s = self.state
        cdef bint brief = s.now.reach <= self.radius()
        if not isfinite(self.here.at.f_point):
            return self.look_around(brief)
        cdef double left = self.newton.persistence()
        cdef Py_ssize_t k = self.here.farthest(self.here.v.direction)
        cdef bint faint = self.here.influence[k] == FAINT and not brief
        if faint and -1 / OVERSHOOT <= left <= (1 if s.crawled else 0.5):
            return RUNAWAY if self.here.falls_outwards() else PLATEAU
        if faint and (s.crawled or s.stalled or left <= -STEEP) and self.here.is_leaving(k):
            return RUNAWAY
        if s.crawled and self.here.value_at_point() > s.now.f + self.here.noise():
            return self.look_around(True)
        if -STEEP < left < -1 / OVERSHOOT:
            if brief or s.stalled and s.now.reach <= BLURRED:
                return self.look_around(True)
            return self.undecided()
        if faint and (s.stalled or fabs(left) >= STEEP):
            if left <= -STEEP and fabs(s.now.f) > SLIGHT * self.here.level():  # a wall, not a tail
                return PLATEAU
            return RUNAWAY if self.here.falls_outwards() else PLATEAU
        return self.look_around(False)

    cdef double band(self) noexcept nogil:
        """The change in f that tells nothing of the shape around x."""
        return self.here.blur() + self.grain() + 10 * self.state.now.fall

    cdef Request look_around(self, bint stationary) noexcept nogil:
        cdef double band = self.band()
        cdef double first = 1e-6  # measured negative curvature needs only confirming
        if not self.newton.found.negative:
            band, first = band + self.tolerance(), 1e-3
        self.state.phase, self.state.stationary = LOOKING, stationary
        return self.conclude(self.lookout.begin(self.model.spare(), first, band))

    cdef Request conclude(self, Request seen) noexcept nogil:
        if self.state.stationary and seen == CONVERGED:
            return self.look_afar()
        if self.state.stationary:
            return seen
        # Away from a stationary point, a lower value is no saddle unless the curvature says so.
        if seen == SADDLE and self.state.passive and not self.newton.found.negative:
            return STALLED
        return self.undecided() if seen == CONVERGED else seen

    cdef Request look_afar(self) noexcept nogil:
        """This costs nothing unless the Hessian is as good as singular."""
        cdef double* way = self.model.spare()
        cdef double leak = self.newton.find_flat(way), band = self.band() + self.tolerance()
        if not 0 < leak < INFINITY:
            return self.judge_survey(CONVERGED)
        self.state.phase = SURVEYING
        return self.judge_survey(self.survey.begin(way, leak, band, self.newton.is_long()))

    cdef Request judge_survey(self, Request seen) noexcept nogil:
        if seen != CONVERGED:
            return PLATEAU if seen == SADDLE and self.state.passive else seen
        if self.valley is None or self.here.accuracy() < FLT_EPSILON:
            return self.judge_valley(CONVERGED)
        self.state.phase = PROFILING
        return self.judge_valley(self.valley.begin(self.band() + self.tolerance()))

    cdef Request judge_valley(self, Request seen) noexcept nogil:
        cdef Evidence* s = self.state
        if seen != CONVERGED:
            return STALLED if seen == SADDLE and s.passive else seen
        if self.here.jitter() > self.here.loudest():
            return STALLED
        s.phase = AUDITING  # random noise would have caused trouble on the way
        cdef bint troubled = s.stuck or s.caution > 1 or self.here.at.roughness > 0
        return self.audit.begin(self.model.spare(), troubled)

    cdef Request undecided(self) noexcept nogil:
        cdef Evidence* s = self.state
        cdef bint fine = self.here.probe_share() < sqrt(FLT_EPSILON) and not self.here.at.coarse
        if s.stalled and fine and not (s.passive or s.kinked or self.silent):
            self.here.at.coarse = True  # part of `fun` may be in float32: try again, once
            self.doubt()
            return self.measure()
        if s.stalled or s.passive:
            return STALLED
        s.caution *= 10
        return SEARCH
