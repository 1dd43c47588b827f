"""When a fit ends, and with what verdict.

Each test is of the Gauss–Newton step, which a small trust region cannot shorten. The change in r
along it, over ‖r‖, is free of units: it is the distance left in standard errors, over √(m − n).
"""

from libc.math cimport fabs, sqrt

from fastopt._kernels.scalars cimport larger
from fastopt._squares cimport spacing
from fastopt._squares.fit cimport BOUND, DEPENDENT, INERT, Rules, Variable, inside, is_resolved

cdef double SMALL = 1e-4     # such a change: enough for a run that can get no further
cdef double ACCURATE = 1e-6     # the most of it that the error of J should leave
cdef double NEAR = 1e-3      # share of the cost; a larger decrement is never put down to that error
cdef double FAR = 0.01       # share of a variable's size; a longer step that gains nothing is flat
cdef double VANISHED = 1e-60  # share of a variable's largest size: a step to a minimum at 0


cdef bint is_stationary(Fit* fit, System system, double before) noexcept nogil:
    """Whether a tolerance is met, or the decrement has stopped falling for errors in J and r."""
    if meets_tolerances(fit):
        return True
    if not before / 4 < fit.decrement < NEAR * fit.cost + cost_error(fit):
        return False
    return is_within_error(fit, system.j_error(fit))


cdef inline bint meets_tolerances(const Fit* fit) noexcept nogil:
    cdef const Rules* rules = fit.rules
    cdef const Variable* v
    cdef bint still = True, level = rules.gtol > 0
    cdef double unit
    cdef Py_ssize_t j
    if fit.decrement <= rules.ftol * fit.cost + fit.noise * fit.noise:
        return True
    for j in range(rules.n):
        v = &fit.v[j]
        still &= fabs(v.step) <= rules.xtol * fabs(v.x) + VANISHED * v.max_abs
        if level and v.hold != BOUND:
            unit = v.norm * sqrt(fit.cost) if rules.cosine else 1
            level = fabs(v.gradient) <= rules.gtol * unit
    return still or level


cdef inline bint is_within_error(const Fit* fit, double j_error) noexcept nogil:
    return fit.decrement <= j_error * j_error * fit.cost + cost_error(fit)


cdef bint has_stalled_near(const Fit* fit, double j_error) noexcept nogil:
    """Whether a fit that no step improves is as good as stationary."""
    return is_within_error(fit, SMALL + j_error)


cdef bint has_dependent(const Fit* fit) noexcept nogil:
    """With fewer residuals than variables, some must be, and that does not count."""
    cdef Py_ssize_t j
    for j in range(fit.rules.n if fit.rules.m >= fit.rules.n else 0):
        if fit.v[j].hold == DEPENDENT:
            return True
    return False


cdef bint refine_differences(Fit* fit, double j_error, bint stationary) noexcept nogil:
    """Make the differences more accurate, if the verdict needs that and it can be done."""
    cdef bint needed = not stationary or has_dependent(fit)
    cdef Py_ssize_t j
    needed |= j_error > larger(ACCURATE, sqrt(fit.rules.ftol))
    for j in range(fit.rules.n):  # but not for a column that has been seen, and is now exactly 0
        needed |= fit.v[j].hold == INERT and (fit.v[j].norm > 0 or fit.v[j].max_norm == 0)
    if fit.central:
        return needed and spacing.adapt(fit, magnitude(fit), 0)
    if needed or not is_exact(fit) and spacing.are_long(fit):
        spacing.turn_central(fit)
    return fit.central


cdef Verdict conclude(Fit* fit, double j_error, bint stationary) noexcept nogil:
    """Only an accurate J of full rank can show a minimum. The trial point is put one step on."""
    cdef bint inert = False, flat = False, last_step = stationary and is_resolved(j_error)
    cdef Py_ssize_t j
    cdef Variable* v
    for j in range(fit.rules.n if has_stalled_near(fit, j_error) else 0):
        flat |= fabs(fit.v[j].step) > FAR * fit.v[j].size
    last_step &= not flat and is_within_error(fit, SMALL)
    last_step &= fit.full_length <= fit.radius or not fit.nit
    for j in range(fit.rules.n):
        v = &fit.v[j]
        v.trial, inert = inside(v, v.x + v.step) if last_step else v.x, inert or v.hold == INERT
    if not stationary:
        return Verdict.STALLED
    if is_exact(fit):
        return Verdict.CONVERGED
    if flat or has_dependent(fit) or not is_resolved(j_error):
        return Verdict.UNEXPLAINED
    return Verdict.PLATEAU if inert else Verdict.CONVERGED
