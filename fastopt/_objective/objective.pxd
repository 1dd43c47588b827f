cimport numpy as cnp

from fastopt._step.parameters cimport Parameters


cdef class Objective:
    cdef public long long nfev, njev, limit, cost, bulk, errors
    cdef public double passes, most_passes
    cdef public bint joined, under_way
    cdef double before[3]
    cdef public object refuge, tick
    cdef readonly object layout, feed
    cdef readonly bint compiled
    cdef public bint noisy, deterministic, differenced, delegates
    cdef object batch
    cdef double f
    cdef cnp.ndarray gradient
    cdef char* g
    cdef object loan
    cdef Parameters borrower

    cdef bint begin(self) noexcept nogil
    cdef int draw(self, long long step) except -1 nogil
    cdef int select(self, batch) except -1
    cdef int evaluate(self, const char* x) except -1 nogil
    cdef char* copy_ahead(self, const char* x) noexcept nogil
    cdef int call_python(self, const char* x) except -1
    cdef int retreat(self) except -1
    cdef int afford(self) except -1 nogil
    cdef int hold(self, cnp.ndarray gradient) except -1
    cdef cnp.ndarray release(self)
    cdef cnp.ndarray room(self)


cdef class Function(Objective):
    cdef object fun, jac
    cdef tuple args
    cdef readonly tuple arguments
    cdef cnp.ndarray copy, template
    cdef const char* copied  # the point that `copy` holds already, or NULL
    cdef bint adopted

    cpdef call(self, cnp.ndarray x)
    cdef bint clean(self, gradient) except -1
    cdef bint is_free(self) noexcept nogil
    cdef object handout(self, const char* x)
    cdef object shaped(self, cnp.ndarray flat)
