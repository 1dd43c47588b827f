# One row's loss. Each function replaces the margins z by the loss's slopes in them.

from libc.math cimport copysign, exp, fabs, log

from fastopt._kernels.scalars cimport real

cdef enum Loss:
    SQUARED
    HUBER
    LOGISTIC
    SOFTMAX
    POISSON
    SQUARED_HINGE


cdef inline double log_one_plus(double e) noexcept nogil:
    """log1p is several times slower than log, which is exact enough above 1e-4."""
    return e * (1 - e * (0.5 - e / 3)) if e < 1e-4 else log(1 + e)


cdef inline double squared(real* z, double y) noexcept nogil:
    cdef double r = z[0] - y
    z[0] = <real>r
    return r * r / 2


cdef inline double huber(real* z, double y, double delta) noexcept nogil:
    cdef double r = z[0] - y, slope = copysign(min(fabs(r), delta), r)
    z[0] = <real>slope
    return slope * (r - slope / 2)


cdef inline double logistic(real* z, double side) noexcept nogil:
    cdef double margin = side * z[0], e = exp(-fabs(margin))
    z[0] = <real>(-side * (e if margin > 0 else 1) / (1 + e))
    return max(0.0, -margin) + log_one_plus(e)


cdef inline double softmax(real* z, Py_ssize_t classes, Py_ssize_t label) noexcept nogil:
    """The others' shares are summed apart, so that a tiny loss keeps its digits."""
    cdef double top = z[0], others = 0, chosen = z[label], total
    cdef Py_ssize_t c
    for c in range(1, classes):
        top = max(top, <double>z[c])
    for c in range(classes):
        z[c] = <real>exp(max(z[c] - top, -60.0))  # any smaller share would go subnormal
        others += z[c] if c != label else 0
    total, z[label] = others + z[label], <real>-others
    for c in range(classes):
        z[c] = <real>(z[c] / total)
    return log_one_plus(others) if chosen == top else log(total) + (top - chosen)


cdef inline double poisson(real* z, double y) noexcept nogil:
    """exp continues along its tangent from where its square is about to overflow."""
    cdef double margin = z[0], cap = 40 if sizeof(real) == 4 else 300
    cdef double mean = exp(min(margin, cap))
    z[0] = <real>(mean - y)
    return mean * (1 + max(0.0, margin - cap)) - y * margin


cdef inline double squared_hinge(real* z, double side) noexcept nogil:
    cdef double shortfall = 1 - side * z[0]
    if shortfall < 0:
        shortfall = 0
    z[0] = <real>(-2 * side * shortfall)
    return shortfall * shortfall


cdef inline Py_ssize_t class_of(double y, Py_ssize_t classes) noexcept nogil:
    return <Py_ssize_t>y if 0 < y < classes else 0


cdef inline double row_loss(
    Loss loss, real* z, Py_ssize_t classes, double y, double delta
) noexcept nogil:
    cdef double side = 1 if y > 0 else -1
    if loss == LOGISTIC:
        return logistic(z, side)
    if loss == SQUARED:
        return squared(z, y)
    if loss == SOFTMAX:
        return softmax(z, classes, class_of(y, classes))
    if loss == HUBER:
        return huber(z, y, delta)
    if loss == POISSON:
        return poisson(z, y)
    return squared_hinge(z, side)


cdef inline double row_curvature(
    Loss loss, double z, double slope, double y, double delta, double damping
) noexcept nogil:
    """The second derivative, for any loss but softmax.

    Where the loss is steep but straight, it is raised to `damping` times the slope over the
    distance to the bend. At 1 that is iteratively reweighted least squares, which is never far off.
    """
    if loss == LOGISTIC:
        return fabs(slope) * max(1 - fabs(slope), damping / (2 + fabs(z)))
    if loss == HUBER:
        return 1 if fabs(slope) < delta else damping * delta / fabs(z - y)
    if loss == POISSON:
        return max(slope + y, damping * fabs(slope) / (2 + fabs(z)))
    return 1 if loss == SQUARED else 2 * (slope != 0)
