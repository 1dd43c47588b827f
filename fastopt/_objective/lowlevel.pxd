from libc.stdint cimport intptr_t

ctypedef double (*Pointer)(
    intptr_t n, double* x, double* grad, double* row, void* user_data
) noexcept nogil


cdef class LowLevel:
    cdef Pointer function
    cdef void* user_data
    cdef object owner
