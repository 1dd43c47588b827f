"""Levenberg–Marquardt as Moré (1978) has it, with an active set for the bounds.

It asks for costs and Jacobians, and calls no model, so one fit and many follow the same rules.
"""

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, isfinite, sqrt

from fastopt._exact.verdict cimport Verdict
from fastopt._kernels.scalars cimport larger, smaller
from fastopt._objective.stencil cimport with_room
from fastopt._squares cimport spacing
from fastopt._squares.fit cimport (
    BOUND, CUT, DEPENDENT, FREE, INERT, NUDGED, NUDGING, PROJECTED, PROJECTING, UNTRIED, Rules,
    Variable, inside, is_resolved,
)

# Shares of ‖r‖, for the change in r along the Gauss–Newton step:
cdef double SMALL = 1e-4  # a run that can get no further has converged; so has one with an ftol
cdef double SHARP = 1e-6  # the most that the differences' error should leave
cdef double ROUGH = 1e-2  # the error of a column that is differenced again at once
cdef int LATE = 10        # steps, after which damping may be due to the error of forward differences
cdef int REPEATS = 8      # of the differences at one point
cdef double SLACK = 0.2   # by which a damped step's length may miss the radius
cdef double LEAST = 1e-10  # damping, where there are fewer residuals than variables
cdef double ACCEPTED = 1e-4, GOOD = 0.75  # gain ratios
cdef double LINEAR = 1e-3  # a gain ratio this near 1 lets the radius grow faster
cdef double LEAP = 10     # times itself, the most that the first step may change a variable by
cdef double TAIL = 0.1    # a decrement under this share of the cost is near a minimum
cdef double FAR = 5       # the most by which acceleration may change the predicted fall


cdef void begin(Fit* fit, const double* y) noexcept nogil:
    """From the variables' `x`, bounds and any scales, and any data `y`. J is wanted first."""
    cdef Py_ssize_t i = 0, j
    while y and i < fit.rules.m and not y[i]:
        i += 1
    fit.floor, fit.jump = -1 if i == fit.rules.m else fit.rules.noise, UNTRIED
    for j in range(fit.rules.n):
        fit.v[j].guess = fit.v[j].x
    fit.nit = fit.repeats = 0
    fit.spent, fit.radius, fit.damping, fit.decrement = 1, 0, 0, INFINITY
    fit.verdict = Verdict.UNFINISHED
    spacing.begin(fit)
    measure(fit)


cdef inline long long probes(const Fit* fit) noexcept nogil:
    """What the budget counts for a Jacobian."""
    return fit.rules.probes_count * fit.rules.differenced * fit.rules.n * (1 + fit.central)


cdef bint can_afford(const Fit* fit, long long points) noexcept nogil:
    """So many more points, and then a Jacobian."""
    return fit.spent + points + probes(fit) <= fit.rules.budget


cdef int measure(Fit* fit) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(fit.rules.n):
        fit.v[j].trial = fit.v[j].x
    fit.spent += probes(fit)
    return MEASURE


cdef int measure_again(Fit* fit) noexcept nogil:
    fit.repeats += 1
    fit.decrement = INFINITY
    return measure(fit) if can_afford(fit, 0) else end(fit, Verdict.MAXFEV)


cdef int end(Fit* fit, Verdict verdict) noexcept nogil:
    fit.verdict = verdict
    return DONE


cdef double cost_error(const Fit* fit) noexcept nogil:
    return 4 * fit.noise * sqrt(fit.cost) + 8 * DBL_EPSILON * fit.cost


cdef bint is_exact(const Fit* fit) noexcept nogil:
    """Whether r is 0 to within its error, which no other x can better."""
    return fit.cost <= 16 * fit.noise * fit.noise


cdef inline double length_of(const Fit* fit, bint only_free) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t j
    for j in range(fit.rules.n):
        if not (only_free and fit.v[j].hold):
            total += (fit.v[j].scale * fit.v[j].step) ** 2
    return sqrt(total)


cdef inline double magnitude(const Fit* fit) noexcept nogil:
    """The norm of the terms that make up the model's values, which may cancel."""
    cdef double total = fit.height
    cdef Py_ssize_t j
    for j in range(fit.rules.n):
        if isfinite(fit.v[j].norm):
            total += (fit.v[j].x * fit.v[j].norm) ** 2
    return sqrt(total)


cdef int review(Fit* fit, System system) except -1 nogil:
    """With J at x, and the cost: stop, or propose a step."""
    cdef double terms = magnitude(fit), before = fit.decrement
    if not isfinite(fit.cost + terms):
        return end(fit, Verdict.STALLED if fit.nit else Verdict.BAD_START)
    if fit.floor < 0:
        fit.floor = larger(fit.rules.precision * terms, fit.rules.noise)
    fit.noise = larger(fit.rules.precision * terms, fit.floor)
    if fit.rules.differenced:
        if not (fit.nit or fit.central) and (spacing.are_long(fit) or is_undersized(fit, terms)):
            spacing.turn_central(fit)
            return measure_again(fit)
        if spacing.adapt(fit, terms, ROUGH) and fit.repeats < REPEATS:
            return measure_again(fit)
    if not hold_and_scale(fit):
        return end(fit, Verdict.STALLED if fit.nit else Verdict.BAD_START)
    if fit.rules.differenced and fit.central and is_undersized(fit, terms) and can_afford(fit, 1):
        return project(fit, system)
    system.solve(fit, 0)
    fit.decrement = fit.promise = system.fall(fit)
    accelerate(fit, before < TAIL * fit.cost)
    fit.reach = length_of(fit, True)
    if meets_tolerances(fit):
        return conclude(fit, system, True)
    if fit.decrement > before / 4 and fit.decrement < 1e-3 * fit.cost + cost_error(fit):
        if is_within_error(fit, system.blur(fit)):
            return conclude(fit, system, True)
    if not fit.radius:
        open_region(fit)
    if fit.rules.differenced and not fit.central and fit.nit >= LATE and fit.reach > fit.radius:
        if has_dependent(fit) or not is_resolved(system.blur(fit)):
            spacing.turn_central(fit)
    return propose(fit, system, True)


cdef inline bint hold_and_scale(Fit* fit) noexcept nogil:
    """Choose the active set. A scale is its column's largest norm. False if J is not finite."""
    cdef Py_ssize_t j
    cdef Variable* v
    for j in range(fit.rules.n):
        v = &fit.v[j]
        if not isfinite(v.norm):
            return False
        if not fit.rules.differenced:
            v.error = 4 * fit.rules.precision + 64 * DBL_EPSILON if v.norm else INFINITY
        v.step, v.hold = 0, FREE
        if v.error == INFINITY:
            v.hold = INERT
            continue
        if not fit.rules.scaled:
            v.scale = larger(v.scale, v.norm)
        if v.x == v.lower and v.gradient > 0 or v.x == v.upper and v.gradient < 0:
            v.hold = BOUND
    return True


cdef inline void accelerate(Fit* fit, bint near) noexcept nogil:
    """Anderson's (1965) mixing of this Gauss–Newton step with the last, in the norm of JᵀJ.

    Large residuals leave those steps converging only linearly, once they are `near` a minimum.
    """
    cdef double along = 0, across = 0, slope = 0, change, share
    cdef Py_ssize_t j
    cdef Variable* v
    for j in range(fit.rules.n):
        v = &fit.v[j]
        change, near = v.step - v.last_step, near and v.hold == v.last_hold
        along += v.gradient * change
        across += (v.gradient - v.last_gradient) * change
        v.work = 0 if v.hold else v.x - v.last_x + change
        slope += v.gradient * v.work
        v.last_x, v.last_gradient, v.last_step, v.last_hold = v.x, v.gradient, v.step, v.hold
    if not (near and across < 0):
        return
    share = along / across
    if fit.decrement / FAR < fit.decrement + share * slope < FAR * fit.decrement:
        fit.promise += share * slope
        for j in range(fit.rules.n):
            fit.v[j].step -= share * fit.v[j].work


cdef inline bint is_undersized(const Fit* fit, double terms) noexcept nogil:
    """Whether the guess's terms are far too small for the data, as with amplitudes left at 1."""
    cdef double own = terms * terms - fit.height
    return fit.jump == UNTRIED and not fit.nit and 0 < LEAP * LEAP * own < fit.cost


cdef int project(Fit* fit, System system) except -1 nogil:
    """Solve for the variables in which r is linear, as Golub and Pereyra (1973) do at each step.

    Otherwise the rest would be dragged far off, to make up for them.
    """
    cdef Py_ssize_t j
    cdef Variable* v
    for j in range(fit.rules.n):
        v = &fit.v[j]
        if not v.hold and v.bend * (v.ahead - v.x) ** 2 > 100 * fit.noise:
            v.hold = CUT
    system.solve(fit, 0)
    while fit.rules.bounded and cut(fit):
        system.solve(fit, 0)
    fit.jump = PROJECTING
    return try_step(fit)


cdef void open_region(Fit* fit) noexcept nogil:
    """A weak column would let its variable leap onto a plateau, so its scale has a floor."""
    cdef Py_ssize_t j
    cdef Variable* v
    fit.radius = first_radius(fit)
    for j in range(0 if fit.rules.scaled or fit.nit > (fit.jump == PROJECTED) else fit.rules.n):
        v = &fit.v[j]
        if v.x and v.scale:
            v.scale = larger(v.scale, fit.radius / (LEAP * fabs(v.x)))
    fit.reach = length_of(fit, True)


cdef double first_radius(const Fit* fit) noexcept nogil:
    """Enough to remove r, but to change x by at least itself and at most ten times that."""
    cdef double total = 0
    cdef Py_ssize_t j
    for j in range(fit.rules.n):
        total += (fit.v[j].scale * fit.v[j].x) ** 2
    if total < 1e-20 * fit.cost:  # no such step would change the cost
        return sqrt(1e-20 * fit.cost if total else fit.cost)
    return sqrt(larger(total, smaller(fit.cost, 100 * total)))


# Stopping. Each test is of the Gauss–Newton step, which a small trust region cannot shorten.


cdef inline bint meets_tolerances(const Fit* fit) noexcept nogil:
    cdef const Rules* rules = fit.rules
    cdef const Variable* v
    cdef bint still = True, level = rules.gtol > 0
    cdef Py_ssize_t j
    if fit.decrement <= rules.ftol * fit.cost + fit.noise * fit.noise:
        return True
    for j in range(rules.n):
        v = &fit.v[j]
        still &= fabs(v.step) <= rules.xtol * fabs(v.x) + DBL_EPSILON * DBL_EPSILON * v.top
        if level and v.hold != BOUND:
            level = fabs(v.gradient) <= rules.gtol * (v.norm * sqrt(fit.cost) if rules.cosine else 1)
    return still or level


cdef inline bint is_within_error(const Fit* fit, double blur) noexcept nogil:
    """Whether the errors in J and in the cost explain the decrement."""
    return fit.decrement <= blur * blur * fit.cost + cost_error(fit)


cdef int stall(Fit* fit, System system) except -1 nogil:
    """No step is long enough to matter and short enough to succeed."""
    release(fit, CUT)
    system.solve(fit, 0)
    return conclude(fit, system, is_within_error(fit, SMALL + system.blur(fit)))


cdef inline bint has_dependent(const Fit* fit) noexcept nogil:
    """With fewer residuals than variables, some must be, and that does not count."""
    cdef Py_ssize_t j
    for j in range(fit.rules.n if fit.rules.m >= fit.rules.n else 0):
        if fit.v[j].hold == DEPENDENT:
            return True
    return False


cdef bint nudge(Fit* fit) noexcept nogil:
    """Move the variables that are still at their guess, and say whether there were any.

    Symmetry may have held them at a saddle or a maximum, which JᵀJ cannot tell from a minimum.
    """
    cdef double least = sqrt(larger(fit.rules.ftol, SHARP * SHARP) * fit.cost), change
    cdef Py_ssize_t j
    cdef Variable* v
    for j in range(fit.rules.n):
        v = &fit.v[j]
        v.work = 0
        if not v.hold and v.norm * fabs(v.x - v.guess) <= least:
            change = smaller(100 * least / v.norm, v.size / 100) * (j + 2) / (j + 3)
            v.work = with_room(change, v.x - v.lower, v.upper - v.x)
            fit.jump = NUDGING
    for j in range(fit.rules.n if fit.jump == NUDGING else 0):
        fit.v[j].step = fit.v[j].work
    return fit.jump == NUDGING


cdef int conclude(Fit* fit, System system, bint stationary) except -1 nogil:
    """After the Gauss–Newton solve. Only an accurate J of full rank can show a minimum."""
    cdef bint inert = False, unseen = False, dependent = has_dependent(fit), last_step
    cdef bint exact = is_exact(fit)
    cdef double blur = system.blur(fit)
    cdef Py_ssize_t j
    for j in range(fit.rules.n):
        inert |= fit.v[j].hold == INERT
        unseen |= fit.v[j].hold == INERT and (fit.v[j].norm > 0 or fit.v[j].scale == 0)
    if stationary and not exact and fit.jump != NUDGED and nudge(fit):
        return try_step(fit) if can_afford(fit, 1) else end(fit, Verdict.MAXFEV)
    if fit.rules.differenced and fit.repeats < REPEATS:
        if sharpen(fit, blur, unseen or dependent or not stationary, exact):
            fit.radius = fit.radius if stationary else 0
            return measure_again(fit)
    last_step = stationary and fit.decrement <= SMALL * SMALL * fit.cost + cost_error(fit)
    last_step &= is_resolved(blur) and (fit.reach <= fit.radius or not fit.nit)
    for j in range(fit.rules.n):
        fit.v[j].trial = inside(&fit.v[j], fit.v[j].x + (fit.v[j].step if last_step else 0))
    if exact and stationary:
        return end(fit, Verdict.CONVERGED)
    if not stationary:
        return end(fit, Verdict.STALLED)
    if dependent or not is_resolved(blur):
        return end(fit, Verdict.UNEXPLAINED)
    return end(fit, Verdict.PLATEAU if inert else Verdict.CONVERGED)


cdef bint sharpen(Fit* fit, double blur, bint doubtful, bint exact) noexcept nogil:
    """Make the differences more accurate, if that is needed and can be done."""
    cdef double needed = larger(SHARP, sqrt(fit.rules.ftol))
    if fit.central:
        return (doubtful or blur > needed) and spacing.adapt(fit, magnitude(fit), 0)
    if doubtful or blur > needed or not exact and spacing.are_long(fit):
        spacing.turn_central(fit)
    return fit.central


# A step.


cdef inline void release(Fit* fit, int most) noexcept nogil:
    """Free the `DEPENDENT` variables, or the `CUT` too."""
    cdef Py_ssize_t j
    for j in range(fit.rules.n):
        if DEPENDENT <= fit.v[j].hold <= most:
            fit.v[j].hold = FREE


cdef int propose(Fit* fit, System system, bint solved) except -1 nogil:
    """`solved` says that the variables hold the Gauss–Newton step."""
    if not can_afford(fit, 1):
        return end(fit, Verdict.MAXFEV)
    while True:
        if solved and fit.reach <= (1 + SLACK) * fit.radius and fit.rules.m >= fit.rules.n:
            fit.damping, fit.length, fit.predicted = 0, fit.reach, fit.promise
        else:
            release(fit, CUT)
            damp(fit, system, fit.reach > fit.radius)
            fit.length, fit.predicted = length_of(fit, False), system.fall(fit)
        while fit.rules.bounded and cut(fit):
            damp(fit, system, False)
            fit.length, fit.predicted = length_of(fit, False), system.fall(fit)
        if fit.predicted > 0:
            break
        fit.radius, solved = smaller(fit.radius, fit.reach) / 4, False  # cuts have turned it uphill
        if not fit.radius * fit.radius > DBL_EPSILON * cost_error(fit):
            return stall(fit, system)
    return try_step(fit)


cdef inline int try_step(Fit* fit) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(fit.rules.n):
        fit.v[j].trial = inside(&fit.v[j], fit.v[j].x + fit.v[j].step)
    fit.spent += 1
    return TRY


cdef int damp(Fit* fit, System system, bint too_long) except -1 nogil:
    """Solve for a step that fits the radius, by Hebden's iteration from the last damping.

    `too_long` says that the Gauss–Newton step is known not to fit.
    """
    cdef double least = LEAST if fit.rules.m < fit.rules.n else 0
    cdef double length, slope, damping = larger(fit.damping, least)
    cdef Variable* v = fit.v
    cdef Py_ssize_t j
    for _ in range(10):
        release(fit, DEPENDENT)
        system.solve(fit, damping)
        fit.damping, length = damping, length_of(fit, True)
        if length <= (1 + SLACK) * fit.radius:
            if damping == least or length >= (1 - SLACK) * fit.radius or not length:
                break
        too_long |= damping == least
        for j in range(fit.rules.n):
            v[j].work = v[j].scale * v[j].scale * v[j].step / length
        system.invert(fit)
        slope = 0
        for j in range(fit.rules.n):
            slope += v[j].work * v[j].scale * v[j].scale * v[j].step / length
        damping += (length / fit.radius - 1) / slope
        if not damping > least:
            damping = larger(fit.damping / 100, least) if too_long else least
    return 0


cdef inline bint cut(Fit* fit) noexcept nogil:
    """Hold at its bound each variable whose step would cross one. Returns whether any did."""
    cdef bint found = False
    cdef Variable* v
    cdef Py_ssize_t j
    for j in range(fit.rules.n):
        v = &fit.v[j]
        if not v.hold and not v.lower <= v.x + v.step <= v.upper:
            v.hold, v.step, found = CUT, inside(v, v.x + v.step) - v.x, True
            v.step *= 1 + 4 * DBL_EPSILON  # so that rounding does not leave it short
    return found


cdef double gain_ratio(const Fit* fit, double cost) noexcept nogil:
    """The fall in the cost over the predicted one. An undamped step is trusted below the error."""
    cdef double error = cost_error(fit)
    if fit.jump in (PROJECTING, NUDGING):
        return 1
    if fit.decrement <= error and not fit.damping and cost <= fit.cost + error:
        return 1
    return (fit.cost - cost) / fit.predicted if isfinite(cost) else -INFINITY


cdef int judge(Fit* fit, System system, double cost) except -1 nogil:
    """With the cost at the trial point: resize the trust region, and move or try again."""
    cdef double ratio = gain_ratio(fit, cost), slope = 0, share
    cdef Py_ssize_t j
    if fit.jump == PROJECTING:
        fit.jump = PROJECTED
        return accept(fit, cost) if cost < fit.cost else measure(fit)
    if fit.jump == NUDGING:
        fit.jump, fit.decrement = NUDGED, INFINITY
        return accept(fit, cost) if isfinite(cost) else measure(fit)
    if ratio < 0.25:  # to the minimum of a parabola along the step
        for j in range(fit.rules.n):
            slope -= 2 * fit.v[j].gradient * fit.v[j].step
        share = smaller(larger(slope / (slope + cost - fit.cost) / 2, 0.1), 0.5)
        fit.radius, fit.damping = share * smaller(fit.radius, fit.length), fit.damping / share
    elif ratio > GOOD and 2 * fit.length > fit.radius:
        share = 8 if fabs(ratio - 1) < LINEAR else 2
        fit.radius, fit.damping = share * fit.length, fit.damping / share
    if fit.predicted <= fit.rules.ftol * fit.cost + cost_error(fit):
        if ratio <= ACCEPTED or fit.damping and ratio < GOOD:
            return stall(fit, system)
    return accept(fit, cost) if ratio > ACCEPTED else propose(fit, system, False)


cdef inline int accept(Fit* fit, double cost) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(fit.rules.n):
        fit.v[j].x = fit.v[j].trial
    fit.cost, fit.repeats = cost, 0
    fit.nit += 1
    return measure(fit)
