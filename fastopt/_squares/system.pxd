from fastopt._squares.fit cimport Fit


cdef class System:
    cdef int solve(self, Fit* fit, double damping) except -1 nogil
    cdef int invert(self, Fit* fit) except -1 nogil
    cdef double fall(self, Fit* fit) except? -1 nogil
    cdef double j_error(self, Fit* fit) noexcept nogil
