"""Reads the user's dense arrays where they lie, in whatever type they have."""

import numpy as np

cnp.import_array()

KINDS = {
    np.dtype("f8"): FLOAT64,
    np.dtype("f4"): FLOAT32,
    np.dtype("i8"): INT64,
    np.dtype("i4"): INT32,
    np.dtype("i2"): INT16,
    np.dtype("i1"): INT8,
    np.dtype("u2"): UINT16,
    np.dtype("u1"): UINT8,
    np.dtype("?"): UINT8,
}


cdef Strided strided(cnp.ndarray array):
    cdef cnp.npy_intp* steps = array.strides
    return Strided(cnp.PyArray_BYTES(array), KINDS[array.dtype], steps[0], steps[array.ndim - 1])
