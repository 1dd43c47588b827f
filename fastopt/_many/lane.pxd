from fastopt._exact.request cimport Request
from fastopt._exact.solver cimport Solver
from fastopt._exact.storage cimport Stored
from fastopt._many.answers cimport Answers, End
from fastopt._objective.stencil cimport Stencil


cdef struct Progress:
    long long nit, nfev, njev
    double first       # the value at the start
    double stalled_at  # the value at the last restart
    bint started       # whether the solver has begun
    bint probing       # whether the value that is wanted is the stencil's
    End end            # once it is known. The Hessian may then remain to be measured.
    bint inverting


cdef class Lane(Stored):
    cdef Solver solver
    cdef Answers answers
    cdef const double[:, :] lowers, uppers
    cdef long long maxiter, maxfev, calls
    cdef double gtol
    cdef bint bounded, differenced, central

    cdef Py_ssize_t problem  # or -1
    cdef Progress* at
    cdef Stencil stencil
    cdef double* point  # where an evaluation is wanted
    cdef double* x0
    cdef double* centre
    cdef double* scale
    cdef double* lower
    cdef double* upper

    cdef bint admit(self, Py_ssize_t problem) noexcept nogil
    cdef bint tell(self, double f, const double* g) noexcept nogil
    cdef bint difference(self, double f) noexcept nogil
    cdef void guide(self) noexcept nogil
    cdef void start(self, const double* x, double f, const double* g) noexcept nogil
    cdef bint go_on(self) noexcept nogil
    cdef bint is_flat(self) noexcept nogil
    cdef void conclude(self, Request verdict) noexcept nogil
    cdef bint afford(self, long long calls) noexcept nogil
    cdef bint close(self, End end) noexcept nogil
