cdef class Governor:
    cdef readonly bint parallel
    cdef Py_ssize_t steps
    cdef double busy, period, tight, stay, wait, balance, cpu
    cdef int failures

    cdef void observe(self, double busy, double period) noexcept nogil
    cdef void observe_serial(self, double busy, double period) noexcept nogil
    cdef void observe_parallel(self, double busy, double period) noexcept nogil
    cdef void switch(self, bint parallel) noexcept nogil
