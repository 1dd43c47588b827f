"""A block of dense or sparse rows, and what a stream measures of their columns."""

import numpy as np


cdef class Rows:
    """Row i holds `values[starts[i]:starts[i + 1]]`. A zero counts as absent in either kind."""

    def __init__(self, X):
        self.count, self.is_dense = X.shape[0], isinstance(X, np.ndarray)
        if self.is_dense:
            self.values = np.require(X, float, ["C", "A"]).ravel()
            self.starts = np.arange(0, X.size + 1, X.shape[1], np.intp)
            return
        if not X.has_canonical_format:
            X = X.astype(float)
            X.sum_duplicates()
        self.values = np.require(X.data, float, ["C", "A"])
        self.columns = np.require(X.indices, np.intp, ["C", "A"])
        self.starts = np.require(X.indptr, np.intp, ["C", "A"])

    def tally(self, const double[::1] weights, double[:, ::1] moments):
        """Add the non-zeros to each column's weight, mean and sum of squares (Welford's way)."""
        cdef Py_ssize_t i, j, k
        cdef double deviation
        with nogil:
            for i in range(self.count):
                for k in range(self.starts[i], self.starts[i + 1]):
                    if self.values[k]:
                        j = column_of(self, i, k)
                        moments[j, 0] += weights[i]
                        deviation = self.values[k] - moments[j, 1]
                        moments[j, 1] += deviation * (weights[i] / moments[j, 0])
                        moments[j, 2] += weights[i] * deviation * (self.values[k] - moments[j, 1])

    def standardised(
        self, const Py_ssize_t[::1] places, const double[::1] shift, const double[::1] scale
    ):
        """The columns that have a place, which is not -1, as a dense array."""
        cdef double[:, ::1] out = np.zeros((self.count, len(shift)))
        cdef Py_ssize_t i, j, k
        with nogil:
            for i in range(self.count):
                for k in range(self.starts[i], self.starts[i + 1]):
                    j = places[column_of(self, i, k)]
                    if j >= 0:
                        out[i, j] = self.values[k]
                for j in range(out.shape[1]):
                    out[i, j] = (out[i, j] - shift[j]) / scale[j]
        return out.base
