cdef class Stored:
    cdef readonly object storage
    cdef double* head
    cdef double* unused

    cdef void* reserve(self, size_t state, Py_ssize_t doubles) except NULL
    cdef double* take(self, Py_ssize_t doubles) noexcept
    cdef object array(self, double* start, Py_ssize_t doubles)
    cdef void wipe(self) noexcept nogil


cdef inline Py_ssize_t padded(Py_ssize_t doubles) noexcept nogil:
    """Rounded up to whole cache lines."""
    return (doubles + 7) // 8 * 8
