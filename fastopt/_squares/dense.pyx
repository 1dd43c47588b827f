"""A dense Jacobian, factorised a block of rows at a time, while that is in the cache."""

cimport cython
cimport numpy as cnp
from libc.math cimport sqrt
from libc.string cimport memcpy, memset
from scipy.linalg.cython_blas cimport daxpy, ddot

from fastopt._kernels.tiles cimport is_negligible
from fastopt._squares cimport qr, spacing
from fastopt._squares.fit cimport Fit, Variable
from fastopt._squares.jacobian cimport Jacobian, trial_point
from fastopt._squares.residuals cimport Point, Residuals, data, vector, weigh
from fastopt._squares.triangle cimport Triangle

cnp.import_array()

cdef int ENTRIES = 2048  # in a block of rows, for the first cache,
cdef int FEWEST = 256    # unless that leaves it fewer rows than these
cdef int ONE = 1
cdef Triangle TRIANGLE = Triangle()


@cython.final
cdef class Dense(Jacobian):
    cdef cnp.ndarray columns, scratch
    cdef int rows  # in a block

    def __init__(self, Residuals residuals, given, Py_ssize_t n):
        cdef cnp.npy_intp[2] shape = [residuals.m, n]
        self.residuals, self.given, self.system = residuals, given, TRIANGLE
        self.matrix = self.columns = cnp.PyArray_EMPTY(2, shape, cnp.NPY_DOUBLE, 1)
        self.rows = min(max(ENTRIES // (n + 1), FEWEST), residuals.m)
        self.scratch = vector((n + 1) * self.rows + qr.room(n + 1))

    cdef Py_ssize_t room(self, Py_ssize_t n) noexcept:
        return (n + 1) * (n + 1)

    cdef int measure(self, Fit* fit, Point here) except -1:
        if self.given is None:
            self.take_differences(fit, here)
        else:
            self.matrix[...] = self.given(trial_point(fit))
        self.factorise(fit, data(here.values), data(here.residuals), data(here.weights))
        return 0

    cdef int take_differences(self, Fit* fit, Point here) except -1:
        cdef Py_ssize_t j, m = fit.rules.m
        cdef Variable* v
        cdef double* column
        cdef cnp.ndarray found
        if self.residuals.prepare is not None:
            self.residuals.prepare(
                [probe(fit, j, side) for j in range(fit.rules.n) for side in range(1 + fit.central)]
            )
        for j in range(fit.rules.n):
            v, column = &fit.v[j], data(self.columns) + j * m
            found = self.residuals.values(probe(fit, j, False))
            spacing.forward_column(v, data(here.values), data(found), column, m)
            if fit.central:
                found = self.residuals.values(probe(fit, j, True))
                spacing.central_column(
                    v, data(here.values), data(found), data(here.weights), column, m
                )
            found = None  # so that the next call can reuse its memory
        return 0

    cdef void factorise(
        self, Fit* fit, const double* values, const double* r, const double* weights
    ) noexcept:
        cdef int rows, n = fit.rules.n, width = n + 1
        cdef Py_ssize_t first = 0, i, j, m = fit.rules.m
        cdef double* upper = data(self.scratch)  # R, by columns
        cdef double* block = upper + qr.room(width)
        cdef const double* columns = data(self.columns)
        cdef double square, pivot
        memset(upper, 0, width * width * sizeof(double))
        fit.squared_values = 0
        for j in range(n):
            fit.v[j].norm = 0
        while first < m:
            rows = min(self.rows, m - first)
            fit.squared_values += copy_rows(values, weights, first, block, rows)
            for j in range(n):
                square = copy_rows(columns + j * m, weights, first, block + j * rows, rows)
                fit.v[j].norm += square
                if is_negligible(square):
                    memset(block + j * rows, 0, rows * sizeof(double))
            memcpy(block + n * rows, r + first, rows * sizeof(double))
            qr.update(upper, block, rows, width)
            first += rows
        for i in range(n):
            fit.v[i].norm = sqrt(fit.v[i].norm)
            pivot = upper[i * width + i]
            square = fit.factor[i * width + i] = pivot * pivot
            for j in range(i + 1, width):
                fit.factor[i * width + j] = upper[j * width + i] / pivot if square else 0
        TRIANGLE.read_gradient(fit)

    cdef int pull_remainder(self, Fit* fit, Point here, Point trial) except -1:
        cdef Py_ssize_t first = 0, i, j, n = fit.rules.n, m = fit.rules.m
        cdef const double* weights = data(here.weights)
        cdef double* e = data(self.scratch)
        cdef double weight
        cdef int rows
        for j in range(n):
            fit.v[j].work = 0
        while first < m:
            rows = min(self.rows, m - first)
            memset(e, 0, rows * sizeof(double))
            for j in range(n):
                daxpy(&rows, &fit.v[j].step, data(self.columns) + j * m + first, &ONE, e, &ONE)
            for i in range(first, first + rows):
                weight = weights[i] if weights else 1
                e[i - first] = weight * (
                    data(trial.residuals)[i] - data(here.residuals)[i] - weight * e[i - first]
                )
            for j in range(n):
                fit.v[j].work += ddot(&rows, data(self.columns) + j * m + first, &ONE, e, &ONE)
            first += rows
        return 0

    cdef object invert(self, Fit* fit, Point here, cnp.ndarray weights):
        cdef cnp.npy_intp[2] shape = [fit.rules.n, fit.rules.n]
        cdef cnp.ndarray inverse = cnp.PyArray_EMPTY(2, shape, cnp.NPY_DOUBLE, 0)
        if weights is not None:
            self.factorise(fit, data(here.values), data(here.residuals), data(weights))
        return inverse if TRIANGLE.write_inverse(fit, data(inverse)) else None


cdef cnp.ndarray probe(const Fit* fit, Py_ssize_t j, bint behind):
    cdef cnp.ndarray x = trial_point(fit)
    data(x)[j] = fit.v[j].behind if behind else fit.v[j].ahead
    return x


cdef inline double copy_rows(
    const double* column, const double* weights, Py_ssize_t first, double* target, int rows
) noexcept:
    """Those of a block, times their weights. Returns the sum of their squares."""
    weigh(column + first, weights + first if weights else weights, target, rows)
    return ddot(&rows, target, &ONE, target, &ONE)
