cdef class Governor:
    cdef readonly bint parallel
    cdef Py_ssize_t turns
    cdef double busy, gap, tight, stay, wait, balance, lost, cpu, spell
    cdef int failures
    cdef bint crowded

    cdef void observe(self, double busy, double period) noexcept nogil
    cdef void observe_serial(self, double busy, double gap) noexcept nogil
    cdef void observe_parallel(self, double busy, double gap) noexcept nogil
    cdef void switch(self, bint parallel) noexcept nogil
