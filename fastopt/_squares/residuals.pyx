"""Calls the function of one fit, and turns its values into residuals."""

cimport cython
cimport numpy as cnp
from cpython.ref cimport Py_REFCNT
from libc.float cimport DBL_EPSILON
from libc.math cimport NAN

from fastopt._kernels.passes cimport dot

import numpy as np

from fastopt._squares.values import as_values

cnp.import_array()

cdef int OWNS_DATA = cnp.NPY_ARRAY_OWNDATA


@cython.final
cdef class Point:
    """The function's `values`; the `residuals`, whose squares sum to the `cost`; and the `weights`,
    which are the residuals' slopes in the values, or None if those are 1.
    """

    @property
    def gains(self):
        """The weights, or 1."""
        return 1.0 if self.weights is None else self.weights


@cython.final
cdef class Residuals:
    """Those of `fun(x, *arguments)`, or with `spread` of `fun(*arguments, *x)`.

    They are the values, less any `y`, times any `weights`, through any robust `loss`.
    `prepare` may be set, to be told of the points of differences before they are asked for.
    """

    def __init__(self, fun, tuple arguments, bint spread=False, y=None, weights=None, loss=None):
        self.fun, self.arguments, self.spread = fun, arguments, spread
        self.y, self.weights, self.loss = y, weights, loss
        self.m, self.precision = -1 if y is None else len(y), DBL_EPSILON

    cdef object call(self, cnp.ndarray x):
        cdef Py_ssize_t j
        self.calls += 1
        if not self.spread:
            return self.fun(x, *self.arguments)
        return self.fun(
            *self.arguments,
            *[cnp.PyArray_ToScalar(data(x) + j, x) for j in range(cnp.PyArray_DIM(x, 0))],
        )

    cpdef cnp.ndarray values(self, cnp.ndarray x):
        """`fun` may keep `x`, and the result may be its own array.

        As in `minimize`, an error at a trial point stands only if `fun` fails at the `refuge` too.
        """
        try:
            returned = self.call(x)
        except (ValueError, ArithmeticError):
            if self.refuge is None:
                raise
            self.call(self.refuge.copy())
            return np.full(self.m, NAN)
        return self.read(returned)

    cdef cnp.ndarray read(self, returned):
        cdef cnp.ndarray array
        if type(returned) is np.ndarray:
            array = returned
            if cnp.PyArray_TYPE(array) == cnp.NPY_DOUBLE and cnp.PyArray_ISCARRAY_RO(array):
                if cnp.PyArray_NDIM(array) == 1 and self.m in (-1, cnp.PyArray_DIM(array, 0)):
                    self.m = cnp.PyArray_DIM(array, 0)
                    return array
        array, precision = as_values(returned, self.m, self.y is not None)
        self.m, self.precision = len(array), max(self.precision, precision)
        return array

    cpdef cnp.ndarray plain(self, Point point):
        """Its residuals before any robust loss."""
        if self.y is None:
            return point.values
        cdef cnp.ndarray r = vector(self.m)
        subtract(data(point.values), data(self.y), data(self.weights), data(r), self.m)
        return r

    cpdef Point at(self, cnp.ndarray x):
        cdef Point point = Point.__new__(Point)
        point.values = self.values(x)
        if Py_REFCNT(point.values) > 1 or not cnp.PyArray_CHKFLAGS(point.values, OWNS_DATA):
            point.values = cnp.PyArray_NewCopy(point.values, cnp.NPY_CORDER)  # fun may reuse it
        point.residuals, point.weights = self.plain(point), self.weights
        if self.loss is not None:
            point.residuals, point.weights = self.loss.transform(point.residuals, self.weights)
        point.cost = dot(data(point.residuals), data(point.residuals), self.m, 1)
        return point
