"""The steps of the Jacobian's differences. Each balances its column's rounding and truncation.

Both errors are estimated from the last Jacobian, so that costs no calls of its own.
"""

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, cbrt, copysign, fabs, isfinite, sqrt

from fastopt._kernels.scalars cimport larger, smaller
from fastopt._objective.stencil cimport with_room
from fastopt._squares.fit cimport inside

cdef double LONGEST = 1e-2  # step, as a share of the variable's size
cdef double FAINT = 0.1     # a column with this much rounding error shows no effect
cdef double LONG = 1e-4     # the share of the signal by which a forward probe may change r


cdef void begin(Fit* fit) noexcept nogil:
    cdef Py_ssize_t j
    cdef Variable* v
    cdef double share = sqrt(fit.rules.precision)
    for j in range(fit.rules.n):
        v = &fit.v[j]
        v.error = 0
        v.size = v.max_abs = fabs(v.x) or smaller(1.0, v.upper - v.lower)
        v.h = v.size * (fit.rules.shares[j] if fit.rules.shares else share)
    fit.central = False
    if fit.rules.central:
        turn_central(fit)


cdef void turn_central(Fit* fit) noexcept nogil:
    """The best forward step is the root of the relative rounding, and this is its cube root."""
    cdef Py_ssize_t j
    fit.central = True
    for j in range(0 if fit.rules.shares else fit.rules.n):
        fit.v[j].h = smaller(cbrt(fit.v[j].h ** 2 * fit.v[j].size), LONGEST * fit.v[j].size)


cdef void place(Fit* fit) noexcept nogil:
    """Put the probes around the trial point, inside the bounds."""
    cdef Py_ssize_t j
    cdef Variable* v
    cdef double h, below, above
    for j in range(fit.rules.n):
        v = &fit.v[j]
        below, above = v.trial - v.lower, v.upper - v.trial
        h = larger(fabs(v.h), 8 * DBL_EPSILON * fabs(v.trial))
        if fabs(v.trial) > 2 * v.size:
            h = larger(h, fabs(v.h * v.trial) / v.size)
        h = with_room(h, below, above) if v.h > 0 else -with_room(h, above, below)
        v.ahead = inside(v, v.trial + h)
        v.behind = v.trial - h
        if not (v.h > 0 and v.lower <= v.behind <= v.upper):
            v.behind = v.trial + h / 2


cdef inline double signal(const Fit* fit) noexcept nogil:
    """A change in r over which it is taken to be nearly linear in each variable."""
    return sqrt(fit.cost + 1e-4 * fit.squared_values)


cdef bint are_long(const Fit* fit) noexcept nogil:
    """Whether forward steps may be long beside the model's features, as of a peak far from 0."""
    cdef double most = LONG * signal(fit)
    cdef Py_ssize_t j
    for j in range(0 if fit.rules.shares else fit.rules.n):
        if fit.v[j].norm * fabs(fit.v[j].ahead - fit.v[j].x) > most:
            return True
    return False


cdef bint adapt(Fit* fit, double magnitude, double tolerated) noexcept nogil:
    """Estimate each column's error, and choose its next step. `magnitude` is the norm of r's terms.

    Returns whether a column has more than the `tolerated` error, and the new step will mend that.
    """
    cdef Py_ssize_t j
    cdef Variable* v
    cdef double used, best, lost, per_change, length, error
    cdef bint repeat = False
    for j in range(fit.rules.n):
        v = &fit.v[j]
        used, v.max_abs = fabs(v.ahead - v.x), larger(v.max_abs, fabs(v.x))
        if not isfinite(v.norm):  # the edge of the model's domain: try the other side, then nearer
            v.h, repeat = -used if v.h > 0 else used / 100, True
            continue
        per_change = 1 / v.norm if v.norm else INFINITY
        lost = fit.noise * per_change  # a change in the variable that r's error hides
        if tolerated == 0 and lost < FAINT * used and v.bend * used * used < 8 * fit.noise:
            v.max_abs = larger(v.max_abs, 100 * used / LONGEST)  # r is linear: try longer steps
        v.size = larger(fabs(v.x), smaller(0.1 * magnitude * per_change, v.max_abs)) or v.max_abs
        if fit.rules.shares:
            best, error = fit.rules.shares[j] * v.size, lost / used
        elif fit.central and v.bend * used * used > signal(fit):  # it stepped over a feature
            best, error, repeat = used / 100, INFINITY, True
        elif not lost < FAINT * used:
            best, error = smaller(1000 * used, LONGEST * v.size), INFINITY
            if fit.central and is_curved(fit, v):  # r is stationary
                best = used
            repeat |= best > 2 * used and (fit.rules.noise > 0 or tolerated == 0)
        else:
            if fit.central:  # `length` is the distance over which the slope changes by itself
                length = v.norm / larger(v.bend, 4 * fit.noise / (used * used))
                best = smaller(cbrt(3 * lost * length * length), LONGEST * v.size)
                best = larger(best, used / 1000)
                error = lost / used + (used / length) ** 2 / 6
                if error > tolerated:
                    repeat |= error > 10 * (lost / best + (best / length) ** 2 / 6)
            else:
                best = smaller(2 * sqrt(lost * v.size), LONGEST * v.size)
                error = lost / used + used / (4 * v.size)
                if error > tolerated:
                    repeat |= error > 5 * best / v.size
            error = smaller(error, FAINT / 2)
        v.h, v.error = copysign(best or used, v.h), error if error < FAINT else INFINITY
    return repeat
