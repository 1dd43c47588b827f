"""Operations on small arrays, where NumPy's own overhead would be most of the time."""

cimport numpy as cnp
from libc.math cimport fabs
from libc.string cimport memmove

from fastopt._kernels.scalars cimport real

import numpy as np

cnp.import_array()

cdef Py_ssize_t FEW = 2048  # entries; on more, NumPy's vector instructions make up for it


cdef double largest(const real* values, Py_ssize_t count) noexcept:
    cdef double most = 0
    cdef Py_ssize_t i
    for i in range(count):
        if values[i] != values[i]:
            return values[i]
        most = max(most, fabs(values[i]))
    return most


def peak(values):
    """The largest size of any entry; NaN if one is."""
    if isinstance(values, float):
        return fabs(values)
    cdef cnp.ndarray array = values if cnp.PyArray_CheckExact(values) else np.asarray(values)
    cdef Py_ssize_t count = cnp.PyArray_SIZE(array)
    if 0 < count <= FEW and cnp.PyArray_ISCARRAY_RO(array):
        if cnp.PyArray_TYPE(array) == cnp.NPY_DOUBLE:
            return largest(<double*>cnp.PyArray_DATA(array), count)
        if cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT:
            return largest(<float*>cnp.PyArray_DATA(array), count)
    return max(float(array.max()), -float(array.min()))


def views(cnp.ndarray flat, list templates):
    """`flat`, cut into arrays of the templates' shapes."""
    cdef cnp.PyArray_Dims shape
    cdef cnp.ndarray template
    cdef Py_ssize_t stop = 0
    cdef list parts = []
    for template in templates:
        start, stop = stop, stop + cnp.PyArray_SIZE(template)
        shape.ptr, shape.len = cnp.PyArray_DIMS(template), cnp.PyArray_NDIM(template)
        part = flat if len(templates) == 1 else (<object>flat)[start:stop]
        parts.append(cnp.PyArray_Newshape(part, &shape, cnp.NPY_CORDER))
    return parts


def join(arrays, list templates, cnp.ndarray flat):
    """Copy the arrays into `flat`, if each is just like its template. Returns whether they were."""
    cdef char* place = cnp.PyArray_BYTES(flat)
    cdef char* end = place + cnp.PyArray_NBYTES(flat)
    cdef size_t size
    cdef Py_ssize_t k
    for k in range(len(templates)):
        array = arrays[k]
        if not (is_like(array, templates[k]) and cnp.PyArray_ISCARRAY(flat)):
            return False
        size = cnp.PyArray_NBYTES(array)
        if cnp.PyArray_TYPE(array) != cnp.PyArray_TYPE(flat) or place + size > end:
            return False
        memmove(place, cnp.PyArray_DATA(array), size)
        place += size
    return True


def template_of(shape, cnp.dtype dtype):
    """An array of this shape and type that takes no memory, and is never read."""
    return np.ndarray(shape, dtype, bytes(dtype.itemsize), strides=(0,) * len(shape))


cdef bint is_like(array, cnp.ndarray template) noexcept:
    """Whether it is a plain, contiguous array of the template's shape and type."""
    return (
        cnp.PyArray_CheckExact(array)
        and cnp.PyArray_TYPE(array) == cnp.PyArray_TYPE(template)
        and cnp.PyArray_ISCARRAY_RO(array)
        and cnp.PyArray_SAMESHAPE(array, template)
    )
