from fastopt._objective.objective cimport Objective
from fastopt._run.records cimport History
from fastopt._step.direction cimport Direction
from fastopt._step.regulariser cimport Regulariser


cpdef enum Alarm:
    NONE = 0
    NOT_FINITE
    OVERFLOW
    REVIEW  # a tolerance, or the step-length control, asks for a look


cdef class Descent:
    cdef readonly Objective objective
    cdef readonly Direction direction
    cdef readonly Regulariser regulariser
    cdef readonly History history
    cdef readonly long long per_epoch
    cdef public long long nit, npolish
    cdef public double f, first_loss, rate, epoch_loss, epoch_sum
    cdef public long long epoch_steps
    cdef public Alarm alarm
    cdef public bint pending, rejected, polishing
    cdef double lr
    cdef list points
    cdef char* memory[2]
    cdef int side
    cdef const double* factors
    cdef object schedule
    cdef long long first
    cdef bint borrows

    cdef int steps(self, long long until) except -1 nogil
    cdef char* here(self) noexcept nogil
    cdef char* trial(self) noexcept nogil
    cdef int propose(self, char* g, double rate, bint ahead, char* g_copy=*) except -1 nogil
    cdef void end_loan(self) noexcept nogil
    cdef bint is_finite(self) noexcept nogil
    cdef double next_rate(self) except -1 nogil
    cdef void record(self, double f, double rate) noexcept nogil
