cimport numpy as cnp

from fastopt._run.descent cimport Descent
from fastopt._step.regulariser cimport Move


cdef class Exact(Descent):
    cdef cnp.ndarray gradient
    cdef char* borrowed  # the gradient at x, while it is only in the objective's loan
    cdef object next_refuge  # the trial point's array, if the objective has x as its refuge
    cdef readonly object x0
    cdef public double penalty
    cdef public int calm_f, calm_x
    cdef bint admitted  # whether the direction has already passed the gradient at x
    cdef double gtol, ftol, xtol, precision

    cdef char* slope(self) noexcept nogil
    cdef int step(self) except -1 nogil
    cdef bint settle(self, double rate, bint admitted) except -1 nogil
    cdef void keep_gradient(self) noexcept nogil
    cdef int accept(self, double rate, double penalty, bint settled) except -1 nogil


cdef class Backtracking(Exact):
    cdef public bint doubling
    cdef public double unit, last_step
    cdef public long long restart_at, doubts
    cdef public int collapses

    cdef Move trial_move(self) noexcept nogil
    cdef int check_noise(self, double penalty, Move move) except -1 nogil
