"""The iterated extended Kalman filter, over a basis's coordinates and the features that it misses.

The first have a full covariance for each class, and each of the others has its own variance. The
rows go in order, but the matrices are updated for `BLOCK` rows at once, in their lower triangles.
"""

from libc.math cimport fabs, sqrt
from libc.string cimport memmove
from scipy.linalg.cython_blas cimport dsymm, dsyrk

from fastopt._exact.linalg cimport add_multiple, inner
from fastopt._linear.losses cimport Loss
from fastopt._stream.observation cimport Observation, differentiate, find_mode
from fastopt._stream.rows cimport Rows, column_of

import numpy as np

from fastopt._linear.model import LOSSES

cdef enum:
    BLOCK = 16
    RECENT = 31  # residuals, whose median gives the scale of the noise

cdef double MEDIANS = 1.5  # of its size make about one standard deviation of a normal error
cdef double BEND = 1.5  # standard deviations of a normal error are not clipped

RESIDUALS, DEVIATION = RECENT, MEDIANS


cpdef double huber_factor(const double[::1] residuals) noexcept nogil:
    """About one over the Huber loss's mean curvature, from the sizes of recent residuals."""
    cdef double ordered[RECENT]
    cdef Py_ssize_t i, j
    for i in range(RECENT):
        j = i
        while j and ordered[j - 1] > residuals[i]:
            ordered[j], j = ordered[j - 1], j - 1
        ordered[j] = residuals[i]
    return max(MEDIANS * ordered[RECENT // 2], 1.0)


cdef class Filter:
    """Takes rows into a `Stream`'s arrays, in place. Its `coordinates` are a row for each class.

    Without a covariance the weights stay as they are, and only the rows' curvature is added.
    """

    cdef Observation row
    cdef bint learns, is_huber
    cdef const Py_ssize_t[::1] places, head
    cdef const double[::1] ridge, coverage
    cdef double[::1] residuals, information
    cdef double[:, ::1] w, diagonal, coordinates, by_class
    cdef double[:, :, ::1] curvature, covariance
    # For each class and each row z of a block, covariance @ z and z. Once the row is taken, they
    # are scaled so that their squares are its changes to the covariance and the curvature.
    cdef double[:, :, ::1] gains, roots
    cdef double[::1] covered  # each class's variance from the coordinates alone
    # The row's other features.
    cdef Py_ssize_t[::1] columns
    cdef double[::1] values
    cdef Py_ssize_t length

    def __init__(self, stream, coordinates):
        self.places, self.head = stream.basis.places, stream.basis.head
        self.w, self.coordinates, self.ridge = stream.w, coordinates, stream.ridge
        self.diagonal, self.curvature = stream.diagonal, stream.curvature
        self.covariance, self.residuals = stream.covariance, stream.residuals
        self.information, self.coverage = stream.information, stream.basis.coverage
        self.learns, self.is_huber = stream.covariance is not None, stream.model.loss == "huber"
        cdef Py_ssize_t classes = len(coordinates)
        self.gains, self.roots = np.zeros((2, classes, BLOCK, coordinates.shape[1]))
        self.by_class, self.covered = np.zeros((5, classes)), np.zeros(classes)
        self.row = Observation(
            <Loss>LOSSES["squared" if self.is_huber else stream.model.loss], classes, 0, 0,
            &self.by_class[0, 0], &self.by_class[1, 0], &self.by_class[2, 0],
            &self.by_class[3, 0], &self.by_class[4, 0],
        )

    def run(
        self, Rows rows, const double[:, ::1] Z, const double[:, ::1] rest, const double[::1] y,
        const double[::1] weights,
    ):
        """`Z` holds the rows' coordinates, and `rest` what those miss of the basis's head."""
        cdef int rank = Z.shape[1], count
        cdef double one = 1, minus = -1, zero = 0
        cdef Py_ssize_t c, i, first = 0, most = 0
        for i in range(rows.count):
            most = max(most, rest.shape[1] + rows.starts[i + 1] - rows.starts[i])
        self.columns, self.values = np.empty(most, np.intp), np.empty(most)
        with nogil:
            while first < rows.count:
                count = min(BLOCK, rows.count - first)
                for c in range(self.row.classes if self.learns else 0):
                    dsymm(
                        b"L", b"U", &rank, &count, &one, &self.covariance[c, 0, 0], &rank,
                        <double*>&Z[first, 0], &rank, &zero, &self.gains[c, 0, 0], &rank,
                    )
                for i in range(first, first + count):
                    self.gather(rows, rest, i)
                    self.predict(&Z[i, 0], i - first)
                    self.observe(y[i], weights[i])
                    self.correct(&Z[i, 0], i - first)
                for c in range(self.row.classes):
                    dsyrk(
                        b"U", b"N", &rank, &count, &one, &self.roots[c, 0, 0], &rank,
                        &one, &self.curvature[c, 0, 0], &rank,
                    )
                    if self.learns:
                        dsyrk(
                            b"U", b"N", &rank, &count, &minus, &self.gains[c, 0, 0], &rank,
                            &one, &self.covariance[c, 0, 0], &rank,
                        )
                first += count

    cdef void gather(self, Rows rows, const double[:, ::1] rest, Py_ssize_t i) noexcept nogil:
        cdef Py_ssize_t j, k, n = rest.shape[1]
        for k in range(n):
            self.columns[k], self.values[k] = self.head[k], rest[i, k]
        for k in range(rows.starts[i], rows.starts[i + 1]):
            j = column_of(rows, i, k)
            if rows.values[k] and self.places[j] < 0:
                self.columns[n], self.values[n], n = j, rows.values[k], n + 1
        self.length = n

    cdef void predict(self, const double* z, Py_ssize_t i) noexcept nogil:
        """The margins' means and variances, for row `i` of the block."""
        cdef Py_ssize_t c, j, k, rank = self.coordinates.shape[1]
        cdef Observation row = self.row
        cdef double* gain
        cdef double* earlier
        cdef double x
        for c in range(row.classes):
            gain = &self.gains[c, i, 0]
            for k in range(i if self.learns else 0):
                earlier = &self.gains[c, k, 0]
                add_multiple(gain, -inner(earlier, z, rank), earlier, rank)
            row.means[c] = inner(&self.coordinates[c, 0], z, rank)
            row.variances[c] = self.covered[c] = max(inner(gain, z, rank), 0.0)
        for k in range(self.length):
            j, x = self.columns[k], self.values[k]
            for c in range(row.classes):
                row.means[c] += x * self.w[j, c]
                if self.learns:
                    row.variances[c] += x * x / (self.diagonal[j, c] + self.ridge[j])

    cdef void observe(self, double y, double weight) noexcept nogil:
        """A row's Huber curvature is 0 or 1, which says little. So that loss is filtered as least
        squares, on clipped residuals over the mean curvature (Martin and Masreliez, 1975).
        The part of a residual that is the estimate's own error is normal, so it is clipped later.
        """
        cdef double residual = y - self.row.means[0], scale, bend
        cdef double variance = weight * self.row.variances[0]
        if self.is_huber:
            memmove(&self.residuals[1], &self.residuals[0], (RECENT - 1) * sizeof(double))
            self.residuals[0] = fabs(residual)
            scale = huber_factor(self.residuals)
            bend = max(BEND * scale * sqrt(variance / (1 + variance)), 1.0)
            y = self.row.means[0] + max(scale, bend) * max(-1.0, min(residual / bend, 1.0))
        self.row.y, self.row.weight = y, weight
        if self.learns:
            find_mode(&self.row)
        else:  # damped, or rows that a classifier is sure of would hold nothing in place
            differentiate(&self.row, 1)

    cdef void correct(self, const double* z, Py_ssize_t i) noexcept nogil:
        """To each group of weights, the others' uncertainty is more noise in the row."""
        cdef Py_ssize_t c, j, k, rank = self.coordinates.shape[1]
        cdef Observation row = self.row
        cdef double x, square, gain = 0, of_all, of_others
        for c in range(row.classes):
            add_multiple(&self.coordinates[c, 0], row.pulls[c], &self.gains[c, i, 0], rank)
            of_all = sqrt(blurred(row.curvatures[c], row.variances[c]))
            of_others = sqrt(blurred(row.curvatures[c], row.variances[c] - self.covered[c]))
            self.information[0] += of_others * of_others
            self.information[1] += row.curvatures[c]
            for k in range(rank):
                self.gains[c, i, k] *= of_all
                self.roots[c, i, k] = of_others * z[k]
        for k in range(self.length):
            j, x = self.columns[k], self.values[k]
            square = x * x / (1 - self.coverage[k]) if k < len(self.coverage) else x * x
            for c in range(row.classes):
                if self.learns:
                    gain = x / (self.diagonal[j, c] + self.ridge[j])
                self.w[j, c] += row.pulls[c] * gain
                self.diagonal[j, c] += square * blurred(
                    row.curvatures[c], row.variances[c] - gain * x
                )


cdef inline double blurred(double precision, double variance) noexcept nogil:
    """An observation's precision, once noise of that variance is added to it."""
    return precision / (1 + precision * max(variance, 0.0))
