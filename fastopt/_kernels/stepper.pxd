from fastopt._kernels.spans cimport SUMS, Pass, Passes, Span, Step
from fastopt._kernels.threads cimport Team


cdef class Stepper:
    cdef Step step
    cdef const Passes* passes
    cdef Span* own            # one span a part
    cdef Span* spans          # those that the next pass covers
    cdef Py_ssize_t count
    cdef double sums[SUMS]
    cdef readonly double clip_norm
    cdef double ceiling[2]
    cdef readonly Team team
    cdef readonly list parts
    cdef readonly str rule
    cdef readonly bint penalised, has_momentum
    cdef readonly object scale
    cdef public long long t

    cdef char* whole(self, array) except? NULL
    cdef double run(self, Pass work) noexcept nogil
    cdef void aim(self, char* x, char* out, char* g, char* g_out=*) noexcept nogil
    cdef void halt(self) noexcept nogil
    cdef bint finite(self) noexcept nogil
    cdef bint admit(self) noexcept nogil
    cdef void prepare(self, double rate) noexcept nogil
    cdef void apply(self, double rate) noexcept nogil
    cdef bint flat(self, double limit) noexcept nogil


cdef char* address(array) except? NULL
