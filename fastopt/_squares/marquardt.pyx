"""Levenberg–Marquardt as Moré (1978) has it, with an active set for the bounds.

It asks for costs and Jacobians, and calls no model, so one fit and many follow the same rules.
"""

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, isfinite

from fastopt._exact.verdict cimport Verdict
from fastopt._kernels.scalars cimport larger, smaller
from fastopt._squares cimport spacing, step, stopping
from fastopt._squares.fit cimport (
    BOUND, CUT, FREE, INERT, NO_JUMP, NUDGE, PROJECTION, SHIFT, Variable, inside, is_resolved,
)
from fastopt._squares.stopping cimport cost_error

cdef double ACCEPTED = 1e-4, GOOD = 0.75  # gain ratios
cdef double ROUGH = 1e-2     # the error of a column that is differenced again at once
cdef int REPEATS = 8         # of the differences at one point
cdef int LATE = 10           # steps, after which damping may be due to forward differences' error
cdef double UNDERSIZED = 10  # times the guess's terms: residuals that call for a projection


cdef void begin(Fit* fit, const double* y) noexcept nogil:
    """From the variables' `x`, bounds and any scales, and any data `y`. J is wanted first."""
    cdef Py_ssize_t i = 0, j
    while y and i < fit.rules.m and not y[i]:
        i += 1
    fit.floor = -1 if i == fit.rules.m else fit.rules.noise
    for j in range(fit.rules.n):
        fit.v[j].guess, fit.v[j].max_norm = fit.v[j].x, 0
    fit.nit = fit.repeats = fit.shifts = fit.nudges = 0
    fit.scale_floor, fit.projected = 0, -1
    fit.spent, fit.radius, fit.damping, fit.decrement = 1, 0, 0, INFINITY
    fit.jump, fit.verdict = NO_JUMP, Verdict.UNFINISHED
    spacing.begin(fit)
    measure(fit)


cdef int review(Fit* fit, System system) except -1 nogil:
    """With J and the cost at x: stop, or propose a step."""
    cdef double terms = stopping.magnitude(fit), before = fit.decrement
    if not isfinite(fit.cost + terms):
        return end_not_finite(fit)
    if fit.floor < 0:
        fit.floor = larger(fit.rules.precision * terms, fit.rules.noise)
    fit.noise = larger(fit.rules.precision * terms, fit.floor)
    cdef bint undersized = is_undersized(fit, terms)
    if fit.rules.differenced:
        if not (fit.nit or fit.central) and (undersized or spacing.are_long(fit)):
            spacing.turn_central(fit)
            return measure_again(fit)
        if spacing.adapt(fit, terms, ROUGH) and fit.repeats < REPEATS:
            return measure_again(fit)
    if not choose_holds(fit):
        return end_not_finite(fit)
    step.rescale(fit)
    if undersized:
        return project(fit, system)
    system.solve(fit, 0)
    fit.decrement = system.fall(fit)
    step.accelerate(fit, before)
    if stopping.is_stationary(fit, system, before):
        return conclude(fit, system.j_error(fit), True)
    if not fit.radius:
        step.open_region(fit)
    cdef bint is_forward = fit.rules.differenced and not fit.central
    if is_forward and fit.nit >= LATE and fit.full_length > fit.radius:
        if stopping.has_dependent(fit) or not is_resolved(system.j_error(fit)):
            spacing.turn_central(fit)
    return propose(fit, system, True)


cdef int judge(Fit* fit, System system, double cost) except -1 nogil:
    """With the cost at the trial point: move there, or try a shorter step."""
    if fit.jump:
        return judge_jump(fit, cost)
    cdef double ratio = gain_ratio(fit, cost)
    step.resize_region(fit, cost, ratio)
    if fit.predicted <= fit.rules.ftol * fit.cost + cost_error(fit):
        if ratio <= ACCEPTED or fit.damping and ratio < GOOD:
            return stall(fit, system)
    return accept(fit, cost) if ratio > ACCEPTED else propose(fit, system, False)


cdef int judge_jump(Fit* fit, double cost) noexcept nogil:
    """A projection must lower the cost, a shift must not raise it, and a nudge may."""
    cdef double error = cost_error(fit) if fit.jump == SHIFT else -cost_error(fit)
    cdef bint taken = isfinite(cost) if fit.jump == NUDGE else cost <= fit.cost + error
    if taken and fit.jump == PROJECTION:
        fit.radius = 0
    fit.jump, fit.decrement = NO_JUMP, INFINITY
    return accept(fit, cost) if taken else measure_again(fit)


cdef inline double gain_ratio(const Fit* fit, double cost) noexcept nogil:
    """The fall in the cost over the predicted one. An undamped step is trusted below the error."""
    cdef double error = cost_error(fit)
    if fit.decrement <= error and not fit.damping and cost <= fit.cost + error:
        return 1
    return (fit.cost - cost) / fit.predicted if isfinite(cost) else -INFINITY


cdef bint is_good(const Fit* fit, double cost) noexcept nogil:
    """Whether the trial point needs no correction."""
    return fit.jump != NO_JUMP or gain_ratio(fit, cost) >= GOOD


cdef inline bint is_undersized(const Fit* fit, double terms) noexcept nogil:
    """Whether the guess is far too small for the data, as with amplitudes that are left at 1.

    The other variables would be dragged far off, to make up for them.
    """
    if fit.nit or fit.projected >= 0 or not fit.rules.differenced:
        return False
    cdef double own = 0
    cdef Py_ssize_t j
    for j in range(fit.rules.n):
        own += (fit.v[j].x * fit.v[j].norm) ** 2
    return 0 < UNDERSIZED * UNDERSIZED * own < fit.cost


cdef inline bint choose_holds(Fit* fit) noexcept nogil:
    """Choose the active set. Returns False if J is not finite."""
    cdef Py_ssize_t j
    cdef Variable* v
    for j in range(fit.rules.n):
        v = &fit.v[j]
        if not isfinite(v.norm):
            return False
        if not fit.rules.differenced:
            v.error = 4 * fit.rules.precision + 64 * DBL_EPSILON if v.norm else INFINITY
            v.size = v.max_abs = larger(v.max_abs, fabs(v.x))
        v.step, v.hold = 0, FREE
        if v.error == INFINITY:
            v.hold = INERT
            continue
        v.max_norm = larger(v.max_norm, v.norm)
        if v.x == v.lower and v.gradient > 0 or v.x == v.upper and v.gradient < 0:
            v.hold = BOUND
    return True


cdef int propose(Fit* fit, System system, bint solved) except -1 nogil:
    step.within_region(fit, system, solved)
    while not fit.predicted > 0:
        fit.radius = smaller(fit.radius, fit.full_length) / 4
        if not DBL_EPSILON * cost_error(fit) < fit.radius * fit.radius < INFINITY:
            return stall(fit, system)
        step.within_region(fit, system, False)
    return try_step(fit)


cdef int project(Fit* fit, System system) except -1 nogil:
    step.project(fit, system)
    fit.jump, fit.projected = PROJECTION, fit.nit
    return try_step(fit)


cdef int stall(Fit* fit, System system) except -1 nogil:
    """No step is both long enough to matter and short enough to succeed.

    Where rounding hides the gain of short steps, the linear variables may still take a long one.
    """
    step.release(fit, CUT)
    if fit.central and fit.projected != fit.nit and fit.predicted <= 100 * cost_error(fit):
        return project(fit, system)
    system.solve(fit, 0)
    cdef double j_error = system.j_error(fit)
    return conclude(fit, j_error, stopping.has_stalled_near(fit, j_error))


cdef int conclude(Fit* fit, double j_error, bint stationary) noexcept nogil:
    if stationary and not stopping.is_exact(fit):
        if fit.rules.bounded and fit.shifts < 2 and step.shift(fit):
            fit.jump, fit.shifts = SHIFT, fit.shifts + 1
            return try_step(fit)
        if not fit.nudges and step.nudge(fit):
            fit.jump, fit.nudges = NUDGE, 1
            return try_step(fit)
    cdef bint may_repeat = fit.rules.differenced and fit.repeats < REPEATS
    if may_repeat and stopping.refine_differences(fit, j_error, stationary):
        fit.radius = fit.radius if stationary else 0
        return measure_again(fit)
    return end(fit, stopping.conclude(fit, j_error, stationary))


# The requests, and what the budget counts for them.


cdef inline long long probes(const Fit* fit) noexcept nogil:
    return fit.rules.probes_count * fit.rules.differenced * fit.rules.n * (1 + fit.central)


cdef bint can_afford(const Fit* fit, long long points) noexcept nogil:
    """So many more points, and then a Jacobian."""
    return fit.spent + points + probes(fit) <= fit.rules.budget


cdef inline int try_step(Fit* fit) noexcept nogil:
    cdef Py_ssize_t j
    if not can_afford(fit, 1):
        return end(fit, Verdict.MAXFEV)
    for j in range(fit.rules.n):
        fit.v[j].trial = inside(&fit.v[j], fit.v[j].x + fit.v[j].step)
    fit.spent += 1
    return TRY


cdef inline int accept(Fit* fit, double cost) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(fit.rules.n):
        fit.v[j].x = fit.v[j].trial
    fit.cost, fit.repeats = cost, 0
    fit.nit += 1
    return measure(fit)


cdef inline int measure(Fit* fit) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(fit.rules.n):
        fit.v[j].trial = fit.v[j].x
    fit.spent += probes(fit)
    return MEASURE


cdef int measure_again(Fit* fit) noexcept nogil:
    fit.repeats, fit.decrement = fit.repeats + 1, INFINITY
    return measure(fit) if can_afford(fit, 0) else end(fit, Verdict.MAXFEV)


cdef inline int end(Fit* fit, Verdict verdict) noexcept nogil:
    fit.verdict = verdict
    return DONE


cdef inline int end_not_finite(Fit* fit) noexcept nogil:
    return end(fit, Verdict.STALLED if fit.nit else Verdict.BAD_START)
