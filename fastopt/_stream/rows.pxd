cdef class Rows:
    cdef const double[::1] values
    cdef const Py_ssize_t[::1] columns, starts
    cdef readonly Py_ssize_t count
    cdef bint is_dense


cdef inline Py_ssize_t column_of(Rows rows, Py_ssize_t row, Py_ssize_t k) noexcept nogil:
    """That of `values[k]`."""
    return k - rows.starts[row] if rows.is_dense else rows.columns[k]
