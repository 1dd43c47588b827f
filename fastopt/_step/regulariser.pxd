from fastopt._kernels.spans cimport Step
from fastopt._step.parameters cimport Parameters


cdef struct Move:
    double slope_before  # of the penalised objective along the move, at each end
    double slope_after
    double length        # its largest entry, in the coordinates' units
    double relative      # the same, but relative to x where that is the larger


cdef class Regulariser:
    cdef readonly Parameters parameters
    cdef readonly bint penalised, has_l1, decoupled
    cdef Step step

    cdef void write_residual(self, char* x, char* g, char* out, bint project) noexcept nogil
    cdef double penalty_at(self, char* x) noexcept nogil
    cdef bint flat(self, char* x, char* g, double limit) noexcept nogil
    cdef Move along(self, char* x, char* g, char* out, char* g_out, double unit) noexcept nogil
