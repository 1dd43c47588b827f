cimport numpy as cnp
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t

from fastopt._kernels.prefetch cimport prefetch_range
from fastopt._kernels.scalars cimport real

cdef enum Kind:
    FLOAT64
    FLOAT32
    INT64
    INT32
    INT16
    INT8
    UINT16
    UINT8


cdef struct Strided:
    # A vector or a dense matrix. Steps are in bytes.
    const char* data
    Kind kind
    Py_ssize_t row_step
    Py_ssize_t column_step


cdef Strided strided(cnp.ndarray array)


cdef inline double read(const char* p, Kind kind) noexcept nogil:
    if kind == FLOAT64:
        return (<const double*>p)[0]
    if kind == FLOAT32:
        return (<const float*>p)[0]
    if kind == INT64:
        return <double>(<const int64_t*>p)[0]
    if kind == INT32:
        return (<const int32_t*>p)[0]
    if kind == INT16:
        return (<const int16_t*>p)[0]
    if kind == UINT16:
        return (<const uint16_t*>p)[0]
    if kind == INT8:
        return (<const int8_t*>p)[0]
    return (<const uint8_t*>p)[0]


cdef inline double item(const Strided* a, Py_ssize_t row) noexcept nogil:
    return read(a.data + row * a.row_step, a.kind)


cdef inline void copy_row(const Strided* a, Py_ssize_t row, real* out, Py_ssize_t n) noexcept nogil:
    cdef const char* p = a.data + row * a.row_step
    cdef Py_ssize_t j, step = a.column_step
    cdef Kind kind = a.kind
    if kind == FLOAT64 and step == 8:  # the usual layouts have loops that vectorise
        for j in range(n):
            out[j] = <real>(<const double*>p)[j]
    elif kind == FLOAT32 and step == 4:
        for j in range(n):
            out[j] = (<const float*>p)[j]
    elif kind == UINT8 and step == 1:
        for j in range(n):
            out[j] = (<const uint8_t*>p)[j]
    else:
        for j in range(n):
            out[j] = <real>read(p + j * step, kind)


cdef inline void fetch(const Strided* a, Py_ssize_t row, Py_ssize_t n) noexcept nogil:
    """Ask early for a row, if it is in one piece."""
    prefetch_range(a.data + row * a.row_step, n * a.column_step if 0 < a.column_step <= 8 else 0)
