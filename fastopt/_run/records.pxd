cdef enum:
    CAPACITY = 2048


cdef class History:
    cdef double values[CAPACITY]
    cdef double rates[CAPACITY]
    cdef readonly long long count
    cdef int shift
    cdef bint averaged

    cdef void add(self, double value, double rate) noexcept nogil


cdef class Tally:
    cdef readonly long long count
    cdef readonly double first
    cdef double total, squares

    cdef void add(self, double value) noexcept nogil
