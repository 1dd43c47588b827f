from fastopt._step.direction cimport Direction


cdef class Whitening:
    cdef Direction direction
    cdef Py_ssize_t size
    cdef const double[:, ::1] rows, columns, inverse_columns
    cdef const double[::1] scale, decay, means
    cdef bint shifts  # whether the matrices are those of `Standardising`
    cdef double[::1] sums
    cdef object vectors
    cdef char* z
    cdef char* slope
    cdef char* work

    cdef int propose(self, char* x, char* g, char* out, double rate) except -1 nogil
