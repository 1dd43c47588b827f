"""The quasi-Newton solver: a state machine that asks for points, and is told f and g there."""

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, isfinite

from fastopt._exact.criterion cimport Estimate, Evidence
from fastopt._exact.curvature cimport DENSE, DenseBFGS, LimitedBFGS
from fastopt._exact.iterate cimport address
from fastopt._exact.line_search cimport FOUND, TRY
from fastopt._exact.measurement cimport DenseNewton
from fastopt._exact.request cimport (
    CONVERGED, EVALUATE, MOVED, PLATEAU, RUNAWAY, SADDLE, SEARCH, SHARPEN, STALLED,
)
from fastopt._kernels.threads cimport Team

import numpy as np

cdef int SMALL = 20  # up to this many variables, a converged run leaves a good inverse Hessian
cdef int TRIALS = 30  # in one line search,
cdef int ROUGH_TRIALS = 8  # and before blaming forward differences
cdef double LONGEST = 1  # first trial, in the variables' sizes
cdef double UPHILL = 1e-11  # the share of the level by which a step may rise if its slopes fall
cdef double HORIZON = 1e50  # how far beyond its size at the start x may go; its root in float32


@cython.final
cdef class Solver(Stored):
    """Minimises f + Σ l1·|x| within bounds. No `cdef` method needs the GIL.

    After `start` or `certify`, `ask` says what is wanted, and says the same until it is done:
    `tell` answers EVALUATE and SHARPEN, and `advance` answers MOVED. The rest are verdicts.

    `precision` is the relative rounding of x and f. With `narrow`, every point is a float32.
    With `gtol` of 0 or more, the caller has a test of its own, so the solver goes on until STALLED.
    """

    def __init__(
        self, Py_ssize_t n, *, lower=None, upper=None, l1=None, int memory=10,
        double precision=DBL_EPSILON, bint narrow=False, double gtol=-1, Team team=None,
    ):
        self.here = Iterate(n, lower, upper, l1, memory, precision, narrow, team)
        self.model = DenseBFGS(self.here) if n <= DENSE else LimitedBFGS(self.here, memory)
        self.search, self.criterion = LineSearch(), Criterion(self.model, gtol >= 0)
        if n <= DENSE:
            self.hessian = (<DenseNewton>self.criterion.newton).hessian
        self.roughness = Roughness(self.here)
        self.run = <Run*>self.reserve(sizeof(Run), 0)
        self.run.request = STALLED

    cdef void forget(self) noexcept nogil:
        """Be as new, so that the next problem's answer owes nothing to the last."""
        cdef double precision = self.here.at.precision
        self.wipe()
        self.here.wipe()
        self.model.wipe()
        self.search.wipe()
        self.roughness.wipe()
        self.criterion.forget()
        if self.hessian is not None:
            self.hessian.wipe()
        self.here.at.precision = self.here.at.gradient_error = precision

    cdef void begin(
        self, const double* x, double f, const double* g, double f0, const double* x0, bint passive
    ) noexcept nogil:
        cdef double largest = 1
        cdef Py_ssize_t i
        # A Hessian that an earlier `certify` measured makes the best screen for this one.
        cdef bint keep = passive and self.criterion.state.passive and not self.model.state.fresh
        self.here.load(x, f, g, f0, x0)
        if not keep:
            self.model.reset()
        self.criterion.reset(passive)
        if self.hessian is not None:
            self.hessian.state.complete = False
        for i in range(self.here.n):
            largest = max(largest, self.here.v.size[i])
        self.run.horizon = largest * (1e25 if self.here.v.narrow else HORIZON)
        self.run.distance, self.run.stage, self.run.asked = 0, SEARCHING, False
        self.run.lowest = self.run.first = self.here.value()
        self.run.request = self.test(True) if passive else self.plan()

    cdef Request request(self) noexcept nogil:
        return self.run.request

    cdef void receive(self, double f, const double* g) noexcept nogil:
        """Answer EVALUATE or SHARPEN."""
        cdef Run* run = self.run
        self.here.receive(f, g)
        cdef double value = self.here.value_at_point()
        if run.stage == SEARCHING:
            if isfinite(value) and self.criterion.hull is not None:
                self.criterion.hull.record()
            run.request = self.follow(self.search.update(value, self.here.at.slope_point))
        elif run.stage == TESTING:
            run.request = self.heed(self.criterion.resume())
        elif run.stage == GAUGING:
            if not self.roughness.resume(self.model.spare()):
                run.request = self.widen() if self.roughness.state.news else self.obey(run.verdict)
        elif run.stage == CLOSING:
            value -= min(self.here.value() + self.here.noise(), run.first)
            run.request = self.move(0) if value <= 0 else CONVERGED
        elif run.stage == INVERTING:
            run.request = EVALUATE if self.resume_hessian() else self.confirm_hessian()
        elif run.stage == CONFIRMING:
            run.request = EVALUATE if self.hessian.resume_confirming() else run.verdict
        elif isfinite(value):
            self.here.at.f0 += self.here.at.f_point - self.here.at.f
            run.first += self.here.at.f_point - self.here.at.f
            self.here.revise()
            if run.stage == WIDENING:
                self.model.reset()
            run.lowest = self.here.value()
            self.criterion.reset(self.criterion.state.passive)
            run.request = self.test(True) if self.criterion.state.passive else self.plan()
        else:
            run.request = STALLED

    cdef void proceed(self) noexcept nogil:
        """Answer MOVED."""
        if self.run.stage != CLOSING:
            self.run.request = self.plan()
        elif self.here.n <= SMALL and self.criterion.newton.found.shaky:
            self.run.request = self.begin_hessian(CONVERGED)
        else:
            self.run.request = CONVERGED

    cdef bint has_gained(self, double value) noexcept nogil:
        """Whether a stalled run is clearly below the `value` of its last stall, and may restart."""
        return self.here.value() < value - self.here.noise()

    cdef void ask_hessian(self, Request verdict) noexcept nogil:
        """Ask for what `invert` still needs, and then give the verdict. `hessian` must exist."""
        cdef bint measured = verdict == CONVERGED and self.hessian.state.complete
        self.run.asked, self.run.verdict = True, verdict
        if not measured or self.criterion.newton.found.shaky and self.run.stage < INVERTING:
            self.run.request = self.begin_hessian(verdict)
        else:
            self.run.request = self.confirm_hessian()

    cdef bint invert(self, double* inverse) noexcept nogil:
        """Write the inverse of the Hessian that was measured at x, if there is one."""
        cdef bint at_x = self.run.request == CONVERGED or self.run.stage >= INVERTING
        return self.hessian is not None and at_x and self.hessian.invert(inverse)

    cdef Request begin_hessian(self, Request verdict) noexcept nogil:
        """Measure the Hessian at x, for its inverse, and then give the verdict."""
        self.run.verdict, self.run.stage = verdict, INVERTING
        if self.here.n <= DENSE:
            return EVALUATE if self.criterion.newton.begin(self.criterion.goal()) else verdict
        return EVALUATE if self.hessian.begin() else verdict

    cdef bint resume_hessian(self) noexcept nogil:
        return self.criterion.newton.resume() if self.here.n <= DENSE else self.hessian.resume()

    cdef Request confirm_hessian(self) noexcept nogil:
        """Only a run that came smoothly to its end vouches for the Hessian that it measured."""
        cdef Evidence* s = self.criterion.state
        cdef bint suspect = self.run.stage == INVERTING or s.kinked or s.stalled
        if not (self.run.asked and self.hessian.confirm(suspect or self.here.is_differenced())):
            return self.run.verdict
        self.run.stage = CONFIRMING
        return EVALUATE

    cdef Request plan(self) noexcept nogil:
        """From a new x, search along the model's step, unless it is time for a test."""
        self.model.solve(self.here.v.slope, self.here.v.direction)
        cdef Aim aim = self.here.aim(self.here.v.direction)
        if self.run.distance > self.run.horizon:
            return RUNAWAY
        if self.model.is_outdated(aim):
            self.model.reset()
            return self.plan()
        self.criterion.observe(aim)
        self.run.modelled = True
        if self.criterion.is_due(aim):
            return self.test(self.criterion.is_stuck(aim))
        return self.set_out(aim)

    cdef Request set_out(self, Aim aim) noexcept nogil:
        if not -INFINITY < aim.slope < 0:
            return self.test(True)
        cdef double noise = self.here.blur()
        cdef double ceiling = self.run.lowest + noise + UPHILL * self.here.level()
        self.search.begin(
            self.here.value(), aim.slope, min(1, LONGEST / aim.stretch), noise,
            min(ceiling, self.run.first), ROUGH_TRIALS if self.run.rough else TRIALS,
        )
        self.run.stage = SEARCHING
        return self.follow(TRY)

    cdef Request follow(self, Outcome outcome) noexcept nogil:
        """Do as the line search says."""
        while outcome == TRY:
            if self.here.place(self.here.v.direction, self.search.state.step):
                return EVALUATE
            outcome = self.search.skip()
        cdef bint noisier = not self.run.rough and self.here.meet_jump(self.search.state.jump)
        if noisier:
            self.criterion.doubt()
        if outcome == FOUND:
            return self.move(self.search.state.step if self.run.modelled else 0)
        return self.set_out(self.here.aim(self.here.v.direction)) if noisier else self.test(True)

    cdef Request move(self, double step) noexcept nogil:
        self.run.distance = self.model.advance(step)
        self.run.lowest = min(self.run.lowest, self.here.value())
        self.here.team.end_turn()
        return MOVED

    cdef Request test(self, bint stuck) noexcept nogil:
        if self.run.rough:
            return self.reconsider()
        self.run.stage = TESTING
        if self.criterion.state.passive:
            return self.heed(self.criterion.screen())
        return self.heed(self.criterion.begin(stuck))

    cdef Request reconsider(self) noexcept nogil:
        """Ask for x again, from a more accurate objective. The model is kept."""
        self.run.stage, self.run.request = SHARPENING, SHARPEN
        self.here.place(self.here.v.x, 0)
        return SHARPEN

    cdef Request heed(self, Request answer) noexcept nogil:
        """A verdict that rests on differences is only as good as their steps."""
        if self.may_be_rough(answer) and self.roughness.begin(self.model.spare()):
            self.run.stage, self.run.verdict = GAUGING, answer
            return EVALUATE
        return self.obey(answer)

    cdef bint may_be_rough(self, Request verdict) noexcept nogil:
        if not self.here.is_differenced() or self.criterion.silent:
            return False
        if verdict == CONVERGED:
            return self.criterion.audit.state.doubtful
        return verdict in (STALLED, PLATEAU, RUNAWAY) and not self.criterion.state.passive

    cdef Request widen(self) noexcept nogil:
        """The slopes and curvatures so far were made of noise. Go on from the variables' sizes."""
        cdef double* size = self.here.v.size
        cdef Py_ssize_t i
        for i in range(self.here.n):
            self.here.v.diagonal[i] = size[i] / self.here.height() * size[i]
        self.reconsider()
        self.run.stage = WIDENING
        return EVALUATE if self.criterion.state.passive else SHARPEN

    cdef Request obey(self, Request answer) noexcept nogil:
        """Do as the criterion says."""
        cdef Estimate newton = self.criterion.state.now
        if self.criterion.state.passive:
            return answer
        if answer == SEARCH:
            self.run.modelled &= not self.criterion.state.current
            return self.set_out(self.here.aim(self.here.v.direction))
        if answer == SADDLE:
            return self.move(0)
        if answer == CONVERGED and newton.fall and newton.reach > 30 * self.here.precision():
            self.run.stage = CLOSING
            if self.here.place(self.here.v.direction, 1):
                return EVALUATE
        return answer

    def start(self, x, double f, g, double f0, x0):
        """Begin, with no model, from an evaluated x. The whole run began at x0, with f0."""
        cdef Py_ssize_t n = self.here.n
        self.begin(address(x, n), f, address(g, n), f0, address(x0, n), False)

    def certify(self, x, double f, g, double f0, x0):
        """Begin a verdict on x, which does not move. STALLED means that it is no minimum yet."""
        cdef Py_ssize_t n = self.here.n
        self.begin(address(x, n), f, address(g, n), f0, address(x0, n), True)

    def ask(self):
        """A member of `Request`, as an int."""
        return <int>self.run.request

    def tell(self, double f, g):
        """Give the value and the gradient at `point`. If either is not finite, it was too far."""
        if self.run.request != EVALUATE and self.run.request != SHARPEN:
            raise RuntimeError("the solver has not asked for an evaluation")
        self.receive(f, address(g, self.here.n))

    def advance(self):
        """Go on after MOVED."""
        if self.run.request != MOVED:
            raise RuntimeError("the solver has not moved")
        self.proceed()

    def measure_hessian(self):
        """After a verdict, ask for what `hess_inv` still needs, and then give the verdict again."""
        if self.run.request < CONVERGED:
            raise RuntimeError("the solver has no verdict yet")
        if self.hessian is None:
            self.hessian = Hessian(self.here)
        self.ask_hessian(self.run.request)

    @property
    def hess_inv(self):
        """The inverse of the measured Hessian, or None if there is none or it is singular."""
        if self.hessian is None:
            return None
        cdef double[:, ::1] inverse = np.empty((self.here.n, self.here.n))
        return np.asarray(inverse) if self.invert(&inverse[0, 0]) else None

    def _parts(self):
        criterion = self.criterion
        parts = {
            "run": self, "iterate": self.here, "model": self.model, "search": self.search,
            "criterion": criterion, "newton": criterion.newton, "lookout": criterion.lookout,
            "survey": criterion.survey, "audit": criterion.audit, "hull": criterion.hull,
            "valley": criterion.valley, "hessian": self.hessian, "roughness": self.roughness,
        }
        return {name: part for name, part in parts.items() if part is not None}

    def save(self):
        """The whole state, as views of float64 arrays whose bits are to be kept."""
        return {name: part.storage for name, part in self._parts().items()}

    def load(self, state):
        """Continue from what a solver with the same arguments saved."""
        if "hessian" in state and self.hessian is None:
            self.hessian = Hessian(self.here)
        parts = self._parts()
        if any(np.shape(state.get(name)) != part.storage.shape for name, part in parts.items()):
            raise ValueError("the state was saved by another solver")
        for name, part in parts.items():
            part.storage[:] = state[name]

    @property
    def point(self):
        """Where an evaluation is wanted. Like `x` and `g`, it is the solver's own memory."""
        return self.here.view(self.here.v.point)

    @property
    def x(self):
        return self.here.view(self.here.v.x)

    @property
    def g(self):
        return self.here.view(self.here.v.g)

    @property
    def slope(self):
        """The gradient with the penalty's, and 0 for the variables that are held."""
        return self.here.view(self.here.v.slope)

    @property
    def f(self):
        return self.here.at.f

    @property
    def penalty(self):
        return self.here.at.penalty

    @property
    def distance(self):
        """The Euclidean length of the last step."""
        return self.run.distance

    @property
    def noise(self):
        """The largest change in f that may mean nothing, as far as the solver has seen."""
        return self.here.noise()

    @property
    def level(self):
        """What changes in f are compared with: about the lesser of |f| and the fall so far."""
        return self.here.level()

    @property
    def precision(self):
        """The relative rounding of f: as given, or float32's once its values have shown that."""
        return self.here.precision()

    @property
    def deviation(self):
        """The standard deviation of the noise in f, as a share of its height; 0 until measured."""
        return self.here.at.roughness

    @property
    def scale(self):
        """A new array of each variable's own unit, from its value and its curvature."""
        cdef double[::1] units = np.empty(self.here.n)
        cdef Py_ssize_t i
        for i in range(self.here.n):
            units[i] = self.here.unit(i)
        return np.asarray(units)

    @property
    def gradient_error(self):
        """The relative error of g."""
        return self.here.at.gradient_error

    @gradient_error.setter
    def gradient_error(self, double error):
        self.here.at.gradient_error = error

    @property
    def rough(self):
        """Whether g is too rough for a verdict. If so, the solver will ask to SHARPEN it.

        The caller clears it, before the `tell` that answers with its best gradient.
        """
        return self.run.rough

    @rough.setter
    def rough(self, bint rough):
        self.run.rough = rough
