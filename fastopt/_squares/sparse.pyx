"""A Jacobian that is a sparse matrix or an operator."""

cimport cython
cimport numpy as cnp

from fastopt._squares cimport spacing
from fastopt._squares.fit cimport Fit, view
from fastopt._squares.jacobian cimport Jacobian, trial_point
from fastopt._squares.residuals cimport Point, Residuals, data, vector
from fastopt._squares.system cimport System

import numpy as np

cnp.import_array()


@cython.final
cdef class Delegated(System):
    """Passes each question on to the `NormalEquations`."""

    cdef object equations, variables

    cdef int solve(self, Fit* fit, double damping) except -1 nogil:
        with gil:
            self.equations.solve(self.variables, damping)
        return 0

    cdef int invert(self, Fit* fit) except -1 nogil:
        with gil:
            self.variables["work"] = self.equations.invert(self.variables["work"])
        return 0

    cdef double fall(self, Fit* fit) except? -1 nogil:
        with gil:
            return self.equations.fall(self.variables)


@cython.final
cdef class Sparse(Jacobian):
    """Differences fill in a `pattern` in CSC form, with one probe for each of the `groups`."""

    cdef Delegated delegated
    cdef object pattern, groups

    def __init__(self, Residuals residuals, given, equations, pattern=None, groups=None):
        self.residuals, self.given, self.pattern, self.groups = residuals, given, pattern, groups
        self.system = self.delegated = Delegated()
        self.delegated.equations = equations

    cdef int measure(self, Fit* fit, Point here) except -1:
        variables = self.delegated.variables = view(fit)
        if self.given is None:
            self.take_differences(fit, here, variables)
        else:
            self.matrix = self.given(trial_point(fit))
        self.delegated.equations.load(self.matrix, here.weights, here.residuals, variables)
        fit.squared_values = np.square(here.values * here.gains).sum()
        return 0

    cdef int take_differences(self, Fit* fit, Point here, variables) except -1:
        """The values in each column's rows are gathered, so that columns lie end to end."""
        cdef const Py_ssize_t[::1] starts = self.pattern.indptr.astype(np.intp)
        cdef Py_ssize_t j, first, count
        cdef cnp.ndarray slopes = vector(self.pattern.nnz)
        rows = self.pattern.indices
        cdef cnp.ndarray values = here.values[rows]
        cdef cnp.ndarray weights = None if here.weights is None else here.weights[rows]
        cdef cnp.ndarray ahead = self.probed(variables, "ahead")
        cdef cnp.ndarray behind = self.probed(variables, "behind") if fit.central else None
        for j in range(fit.rules.n):
            first, count = starts[j], starts[j + 1] - starts[j]
            spacing.forward_column(
                &fit.v[j], data(values) + first, data(ahead) + first, data(slopes) + first, count
            )
            if fit.central:
                spacing.central_column(
                    &fit.v[j], data(values) + first, data(behind) + first,
                    NULL if weights is None else data(weights) + first, data(slopes) + first,
                    count,
                )
        self.matrix = type(self.pattern)((slopes, rows, self.pattern.indptr), self.pattern.shape)
        return 0

    cdef cnp.ndarray probed(self, variables, str side):
        cdef cnp.ndarray gathered = vector(self.pattern.nnz)

        def point(columns):
            x = variables["trial"].copy()
            x[columns] = variables[side][columns]
            return x

        if self.residuals.prepare is not None:
            self.residuals.prepare([point(columns) for columns, _ in self.groups])
        for columns, entries in self.groups:
            gathered[entries] = self.residuals.values(point(columns))[self.pattern.indices[entries]]
        return gathered

    cdef int pull_remainder(self, Fit* fit, Point here, Point trial) except -1:
        variables, equations = self.delegated.variables, self.delegated.equations
        remainder = trial.residuals - here.residuals - equations.matrix @ variables["step"]
        variables["work"] = equations.matrix.T @ remainder
        return 0


def group_columns(pattern):
    """Groups of columns that share no row, by Curtis, Powell and Reid's (1974) greedy method.

    Each is its columns, and their entries in the `pattern`.
    """
    cdef const Py_ssize_t[::1] starts = pattern.indptr.astype(np.intp)
    cdef const Py_ssize_t[::1] rows = pattern.indices.astype(np.intp)
    cdef Py_ssize_t[::1] taken = np.full(pattern.shape[0], -1, np.intp)  # by which group
    cdef Py_ssize_t[::1] group_of = np.empty(pattern.shape[1], np.intp)
    cdef Py_ssize_t[::1] waiting = np.arange(pattern.shape[1], dtype=np.intp)
    cdef Py_ssize_t i, j, k, left, count = len(waiting), group = 0
    while count:
        left = 0
        for k in range(count):
            j = waiting[k]
            for i in range(starts[j], starts[j + 1]):
                if taken[rows[i]] == group:
                    waiting[left] = j
                    left += 1
                    break
            else:
                group_of[j] = group
                for i in range(starts[j], starts[j + 1]):
                    taken[rows[i]] = group
        count, group = left, group + 1

    def members(labels):
        ends = np.bincount(labels, minlength=group).cumsum()
        return np.split(np.argsort(labels, kind="stable"), ends[: group - 1])

    return list(zip(members(group_of), members(np.repeat(group_of, np.diff(starts)))))
