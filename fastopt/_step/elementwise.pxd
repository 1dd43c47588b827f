from fastopt._kernels.spans cimport Step
from fastopt._step.direction cimport Direction


cdef class Elementwise(Direction):
    cdef Step step
    cdef readonly object rule
    cdef readonly double clip_norm
    cdef double ceiling[2]
    cdef bint has_momentum
    cdef dict slots
    cdef object scale

    cdef bint is_safe(self) noexcept nogil
    cdef void prepare(self, double rate) noexcept nogil
    cdef void apply(self, double rate) noexcept nogil
    cdef set_unit(self, double unit)
