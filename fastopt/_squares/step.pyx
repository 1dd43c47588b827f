"""The steps of a fit. Each is left in the variables' `step`, and keeps them within their bounds."""

from libc.float cimport DBL_EPSILON
from libc.math cimport fabs, isfinite, sqrt

from fastopt._kernels.scalars cimport larger, smaller
from fastopt._objective.stencil cimport with_room
from fastopt._squares.fit cimport BOUND, CUT, INERT, Variable, inside
from fastopt._squares.spacing cimport is_curved

from fastopt import _vectors

cdef double LEAP = 10      # times itself, the most that the first step may change x by
cdef double STRIDE = 3     # the same for each variable, if they share that step equally
cdef double SLACK = 0.2    # by which a damped step's length may miss the radius
cdef double LEAST = 1e-10  # damping, where there are fewer residuals than variables
cdef double LINEAR = 1e-3  # a gain ratio this near 1 lets the radius grow faster
cdef double TAIL = 0.1     # a decrement under this share of the cost is near a minimum
cdef double FAR = 5        # the most by which acceleration may change the predicted fall
cdef double SEEN = 1e-3    # the error of a column, above which a bend in it could be missed
cdef double GOLDEN = _vectors.GOLDEN
cdef double STILL = 1e-12  # a squared change in r, under this share of the cost, is no move


# The trust region.


cdef void open_region(Fit* fit) noexcept nogil:
    """Make it large enough to remove r, but to change x by from one to `LEAP` times itself."""
    cdef double own = 0, least = 1e-20 * fit.cost  # no shorter step would change the cost
    cdef Py_ssize_t j
    for j in range(fit.rules.n):
        own += (fit.v[j].scale * fit.v[j].x) ** 2
    fit.radius = sqrt(max(own, min(fit.cost, LEAP * LEAP * own), least) if own else fit.cost)
    if not fit.scale_floor:
        fit.scale_floor = fit.radius / (STRIDE * sqrt(fit.rules.n))
        rescale(fit)
        fit.full_length = length_of(fit, True)


cdef void rescale(Fit* fit) noexcept nogil:
    """A scale is its column's largest norm. A weak column would let its variable leap onto a
    plateau, so there is a floor, where the guess has given it a magnitude.
    """
    cdef Py_ssize_t j
    cdef Variable* v
    for j in range(0 if fit.rules.scaled else fit.rules.n):
        v = &fit.v[j]
        v.scale = v.max_norm
        if v.guess and v.max_norm * v.max_abs < fit.scale_floor and v.max_norm:
            v.scale = fit.scale_floor / v.max_abs


cdef void resize_region(Fit* fit, double cost, double ratio) noexcept nogil:
    """By the `cost` at the trial point, and the gain `ratio`."""
    cdef double factor, slope = 0
    cdef Py_ssize_t j
    if ratio < 0.25:  # to the minimum of a parabola along the step
        for j in range(fit.rules.n):
            slope -= 2 * fit.v[j].gradient * fit.v[j].step
        factor = smaller(larger(slope / (slope + cost - fit.cost) / 2, 0.1), 0.5)
        fit.radius, fit.damping = factor * smaller(fit.radius, fit.length), fit.damping / factor
    elif ratio > 0.75 and 2 * fit.length > fit.radius:
        factor = 8 if fabs(ratio - 1) < LINEAR else 2
        fit.radius, fit.damping = factor * fit.length, fit.damping / factor


cdef int within_region(Fit* fit, System system, bint solved) except -1 nogil:
    """`solved` says that the variables have the undamped step. Cuts may turn a step uphill."""
    if solved and fit.full_length <= (1 + SLACK) * fit.radius and fit.rules.m >= fit.rules.n:
        fit.damping, fit.length, fit.predicted = 0, fit.full_length, fit.full_fall
    else:
        release(fit, CUT)
        damp(fit, system, fit.full_length > fit.radius)
    while cut(fit):
        damp(fit, system, False)
    return 0


cdef int damp(Fit* fit, System system, bint too_long) except -1 nogil:
    """Solve for a step that fits the radius, by Hebden's iteration from the last damping.

    `too_long` says that the undamped step is known not to fit.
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
    fit.length, fit.predicted = length_of(fit, False), system.fall(fit)
    return 0


cdef inline bint cut(Fit* fit) noexcept nogil:
    """Hold at its bound each variable whose step would cross one. Returns whether any did."""
    cdef bint found = False
    cdef Variable* v
    cdef Py_ssize_t j
    for j in range(fit.rules.n if fit.rules.bounded else 0):
        v = &fit.v[j]
        if not v.hold and not v.lower <= v.x + v.step <= v.upper:
            v.hold, v.step, found = CUT, inside(v, v.x + v.step) - v.x, True
            v.step *= 1 + 4 * DBL_EPSILON  # so that rounding does not leave it short
    return found


# Other steps.


cdef void accelerate(Fit* fit, double before) noexcept nogil:
    """Anderson's (1965) mixing of the Gauss–Newton step with the last, in the norm of JᵀJ.

    Large residuals leave those steps converging only linearly. `before` is the last decrement.
    """
    cdef bint near = before < TAIL * fit.cost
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
    fit.full_fall = fit.decrement
    if near and across < 0:
        share = along / across
        if fit.decrement / FAR < fit.decrement + share * slope < FAR * fit.decrement:
            fit.full_fall += share * slope
            for j in range(fit.rules.n):
                fit.v[j].step -= share * fit.v[j].work
    fit.full_length = length_of(fit, True)


cdef int project(Fit* fit, System system) except -1 nogil:
    """Solve for the variables in which r is linear, as Golub and Pereyra (1973) do at each step.

    Central differences must have shown which they are.
    """
    cdef Py_ssize_t j
    cdef Variable* v
    for j in range(fit.rules.n):
        v = &fit.v[j]
        if not v.hold and (v.error > SEEN or is_curved(fit, v)):
            v.hold = CUT
    system.solve(fit, 0)
    while cut(fit):
        system.solve(fit, 0)
    return 0


cdef bint shift(Fit* fit) noexcept nogil:
    """Move the inert variables to their farther bounds, or the second time halfway back.

    An amplitude that is held at 0 makes its term's variables inert. With other values of them,
    it may be free to rise. Returns whether any variable is held, and any has moved.
    """
    cdef bint held = False, found = False
    cdef double target
    cdef Py_ssize_t j
    cdef Variable* v
    for j in range(fit.rules.n):
        v = &fit.v[j]
        target = v.lower if v.x - v.lower > v.upper - v.x else v.upper
        target = (v.lower + v.upper) / 2 if fit.shifts else target
        v.work = target - v.x if v.hold == INERT and isfinite(target) else 0
        held, found = held or v.hold == BOUND, found or v.work != 0
    return take_work(fit, held and found)


cdef inline bint take_work(Fit* fit, bint wanted) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(fit.rules.n if wanted else 0):
        fit.v[j].step = fit.v[j].work
    return wanted


cdef bint nudge(Fit* fit) noexcept nogil:
    """Move the variables that are still at their guess, if there are any, by unequal amounts.

    Symmetry may have held them at a saddle or a maximum, which JᵀJ cannot tell from a minimum.
    It may also have kept two variables alike. That makes J singular, which goes unseen in a
    sparse one, so there all are moved.
    """
    cdef double least = sqrt(larger(fit.rules.ftol, STILL) * fit.cost), change
    cdef bint found = False
    cdef Py_ssize_t j
    cdef Variable* v
    for j in range(fit.rules.n):
        v, fit.v[j].work = &fit.v[j], 0
        if not v.hold and (fit.rules.sparse or v.norm * fabs(v.x - v.guess) <= least):
            change = smaller(100 * least / v.norm, v.size / 100) / sqrt(fit.rules.n)
            change *= 0.5 + (j * GOLDEN) % 1
            v.work, found = with_room(change, v.x - v.lower, v.upper - v.x), True
    return take_work(fit, found)
