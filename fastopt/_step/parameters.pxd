from fastopt._kernels.spans cimport SUMS, Pass, Passes, Span, Step
from fastopt._kernels.threads cimport Team


cdef class Parameters:
    cdef readonly list leaves, arrays
    cdef readonly object vector
    cdef readonly Team team
    cdef const Passes* passes
    cdef Span* own            # these cover all the parameters
    cdef Span* spans          # those that the next pass covers
    cdef Py_ssize_t own_count, count
    cdef double sums[SUMS]

    cdef char* memory(self, Py_ssize_t k, list arrays) except? NULL
    cdef char* whole(self, array) except? NULL
    cdef void aim(self, char* x, char* out, char* g, char* g_out=*) noexcept nogil
    cdef void ask_copies(self, char* out_copy, char* g_copy) noexcept nogil
    cdef void copy(self, const char* x, char* out) noexcept nogil
    cdef double run(self, Pass work, const Step* step) noexcept nogil
    cdef bint is_partly_frozen(self) noexcept nogil
    cdef bint finite(self) noexcept nogil
    cdef bint is_finite(self, char* g) noexcept nogil
    cdef bint is_near(self, char* x, char* out, double share) noexcept nogil
