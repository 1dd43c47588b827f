"""The linear algebra of a dense fit, on the QR factorisation of [J r] without square roots.

A factor has n rows of n + 1 entries. Row i has a weight dᵢ on the diagonal, then the rest of a row
of the unit triangle U, and last θᵢ, so that ‖r + Jp‖² = Σ dᵢ·(Up + θ)ᵢ² + a constant.
"""

from libc.math cimport INFINITY, sqrt
from libc.string cimport memcpy

from fastopt._squares.fit cimport DEPENDENT, FREE, Variable, is_resolved

cdef double RESOLVED = 10  # times its error, a column must stand out from the earlier ones


cdef inline void absorb(
    double* factor, Py_ssize_t n, Py_ssize_t first, double* row, double weight
) noexcept nogil:
    """Add a row that is 0 before column `first`, by Gentleman's (1973) rotations."""
    cdef Py_ssize_t i, k
    cdef double entry, total, keep, take, old
    cdef double* pivot
    for i in range(first, n):
        pivot, entry = factor + i * (n + 1), row[i]
        total = pivot[i] + weight * entry * entry
        if not (entry and total):
            continue
        keep, take = pivot[i] / total, weight * entry / total
        pivot[i], weight = total, weight * keep
        for k in range(i + 1, n + 1):
            old = row[k]
            row[k] = old - entry * pivot[k]
            pivot[k] = keep * pivot[k] + take * old


cdef inline void eliminate(Fit* fit, double damping) noexcept nogil:
    """Make the `damped` factor. Damping a variable shrinks its row, and passes what is removed
    on to the later rows. A hold is infinite damping.
    """
    cdef Py_ssize_t j, k, n = fit.rules.n
    cdef Variable* v = fit.v
    cdef double* row
    cdef double* removed = fit.damped + n * (n + 1)
    cdef double weight, keep
    memcpy(fit.damped, fit.factor, n * (n + 1) * sizeof(double))
    for j in range(n):
        row, weight = fit.damped + j * (n + 1), damping * v[j].scale * v[j].scale
        if not (v[j].hold or weight or row[j] > (RESOLVED * v[j].error * v[j].norm) ** 2):
            v[j].hold, v[j].step = DEPENDENT, 0
        if v[j].hold:
            keep, weight = 0, row[j]
            row[n] += v[j].step
        elif weight:
            keep = row[j] / (row[j] + weight)
            row[j], weight = row[j] + weight, weight * keep
        else:
            continue
        for k in range(j + 1, n + 1):
            removed[k], row[k] = row[k], keep * row[k]
        absorb(fit.damped, n, j + 1, removed, weight)


cdef inline void substitute(Fit* fit, Py_ssize_t first) noexcept nogil:
    """work = (Uᵀ·diag(d)·U)⁻¹·work, for one that is 0 before `first`."""
    cdef Py_ssize_t i, k, n = fit.rules.n
    cdef Variable* v = fit.v
    cdef const double* row
    cdef double entry
    for i in range(first, n):
        row, entry = fit.damped + i * (n + 1), v[i].work
        for k in range(i + 1, n):
            v[k].work -= row[k] * entry
        v[i].work = 0 if v[i].hold else entry / row[i]
    for i in range(n - 2, -1, -1):
        row, entry = fit.damped + i * (n + 1), v[i].work
        for k in range(i + 1, n):
            entry -= row[k] * v[k].work
        v[i].work = entry


cdef inline double invert_column(Fit* fit, Py_ssize_t j) noexcept nogil:
    """Leave a column of the inverse in `work`, and return that variable's term of `j_error`."""
    cdef Py_ssize_t i
    for i in range(fit.rules.n):
        fit.v[i].work = i == j
    substitute(fit, j)
    return fit.v[j].error * fit.v[j].norm * sqrt(fit.v[j].work)


cdef class Triangle(System):
    """It keeps nothing of its own, so one serves any number of fits and threads."""

    cdef void read_gradient(self, Fit* fit) noexcept nogil:
        cdef Py_ssize_t i, k, n = fit.rules.n
        cdef const double* row
        for i in range(n - 1, -1, -1):
            row = fit.factor + i * (n + 1)
            fit.v[i].gradient = row[i] * row[n]
            for k in range(i + 1, n):
                fit.v[k].gradient += fit.v[i].gradient * row[k]

    cdef int solve(self, Fit* fit, double damping) except -1 nogil:
        cdef Py_ssize_t j, k, n = fit.rules.n
        cdef Variable* v = fit.v
        cdef const double* row
        cdef double step
        eliminate(fit, damping)
        for j in range(n - 1, -1, -1):
            if not v[j].hold:
                row = fit.damped + j * (n + 1)
                step = -row[n]
                for k in range(n - 1, j, -1):
                    step -= row[k] * v[k].step
                v[j].step = step
        return 0

    cdef int invert(self, Fit* fit) except -1 nogil:
        substitute(fit, 0)
        return 0

    cdef double fall(self, Fit* fit) except? -1 nogil:
        cdef Py_ssize_t i, k, n = fit.rules.n
        cdef const double* row
        cdef double change, total = 0
        for i in range(n):
            row, change = fit.factor + i * (n + 1), fit.v[i].step
            for k in range(i + 1, n):
                change += row[k] * fit.v[k].step
            total -= row[i] * change * (2 * row[n] + change)
        return total

    cdef double j_error(self, Fit* fit) noexcept nogil:
        """A column's error counts as many times as correlation inflates its standard error."""
        cdef Py_ssize_t j
        cdef double total = 0
        for j in range(fit.rules.n):
            if not fit.v[j].hold:
                total += invert_column(fit, j)
        return total

    cdef bint write_inverse(self, Fit* fit, double* inverse) noexcept nogil:
        """(JᵀJ)⁻¹ over all the variables, as in SciPy; or infinities, and False, if it is singular.

        It ends the fit: only the `DEPENDENT` are then held.
        """
        cdef Py_ssize_t i, j, n = fit.rules.n
        cdef double total = 0
        for j in range(n):
            fit.v[j].hold = FREE
        eliminate(fit, 0)
        for j in range(n):
            total += INFINITY if fit.v[j].hold else invert_column(fit, j)
            for i in range(j, n):
                inverse[i * n + j] = inverse[j * n + i] = fit.v[i].work
        for i in range(0 if is_resolved(total) else n * n):
            inverse[i] = INFINITY
        return is_resolved(total)
