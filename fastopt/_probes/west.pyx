"""The arithmetic of `Moments`, which takes in a gradient for every batch of a pass."""

cimport numpy as cnp

import numpy as np

cnp.import_array()


cdef double* doubles(cnp.ndarray array, Py_ssize_t size) except? NULL:
    if cnp.PyArray_TYPE(array) != cnp.NPY_DOUBLE or cnp.PyArray_SIZE(array) != size:
        raise ValueError(f"expected {size} doubles")
    return <double*>cnp.PyArray_DATA(array)


def add_deviation(mean, squares, sums, list signs, g, double share, double weight):
    """West's update. Each row of `sums` takes the weighted deviation, with its sign.

    Returns whether `g` differs from the mean.
    """
    g = np.ascontiguousarray(g, float)
    cdef Py_ssize_t i, k, n = len(g)
    cdef const double* sample = doubles(g, n)
    cdef double* centre = doubles(mean, n)
    cdef double* square = doubles(squares, n)
    cdef double* total = doubles(sums, len(signs) * n)
    cdef double change, signed_weight
    cdef bint differs = False
    for k in range(len(signs)):
        signed_weight = weight if signs[k] else -weight
        for i in range(n):
            total[k * n + i] += (sample[i] - centre[i]) * signed_weight
    for i in range(n):
        change = sample[i] - centre[i]
        differs |= change != 0
        centre[i] += change * share
        square[i] += (change * weight) * (change * weight)
    return differs
