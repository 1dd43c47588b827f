# What one row says of its margins, whose estimates are normal with known means and variances.

from libc.math cimport fabs

from fastopt._linear.losses cimport (
    LOGISTIC, SOFTMAX, SQUARED, Loss, class_of, row_curvature, row_loss,
)

cdef enum:
    ITERATIONS = 400  # Newton's method comes down the Poisson loss by one unit at a time


cdef struct Observation:
    Loss loss
    Py_ssize_t classes
    double y
    double weight
    # Each has an entry for each class. The margins move by `pulls` times their variances.
    double* means
    double* variances
    double* pulls
    double* slopes
    double* curvatures


cdef inline void differentiate(Observation* row, double damping) noexcept nogil:
    """The weighted loss's slopes and curvatures, where the pulls lead."""
    cdef Py_ssize_t c, label = class_of(row.y, row.classes)
    cdef Loss loss = LOGISTIC if row.loss == SOFTMAX else row.loss  # it has softmax's diagonal
    cdef double* margins = row.curvatures
    for c in range(row.classes):
        margins[c] = row.slopes[c] = row.means[c] + row.variances[c] * row.pulls[c]
    cdef double origin = margins[label] if row.loss == SOFTMAX else 0
    if row.loss == SOFTMAX or row.classes == 1:
        row_loss(row.loss, row.slopes, row.classes, row.y, 1)
    else:  # each class against the rest
        for c in range(row.classes):
            row_loss(row.loss, row.slopes + c, 1, c == label, 1)
    for c in range(row.classes):
        row.curvatures[c] = row.weight * row_curvature(
            loss, margins[c] - origin, row.slopes[c], row.y, 1, damping
        )
        row.slopes[c] *= row.weight


cdef inline void find_mode(Observation* row) noexcept nogil:
    """Set the pulls to the posterior's mode, by damped Newton steps, and differentiate there."""
    cdef Py_ssize_t c
    cdef double step, steps, pulls
    for c in range(row.classes):
        row.pulls[c] = 0
    for _ in range(ITERATIONS):
        differentiate(row, 1)
        steps = pulls = 0
        for c in range(row.classes):
            step = (row.pulls[c] + row.slopes[c]) / (1 + row.curvatures[c] * row.variances[c])
            row.pulls[c] -= step
            steps, pulls = steps + fabs(step), pulls + fabs(row.pulls[c])
        if row.loss == SQUARED or not steps > 1e-3 * pulls:
            break
    differentiate(row, 0)
