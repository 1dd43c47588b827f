from libc.stdint cimport int64_t


cpdef enum End:  # the solver's verdicts come first, with their own numbers
    CONVERGED = 4
    STALLED
    SADDLE
    PLATEAU
    RUNAWAY
    GTOL
    GTOL_UNMET
    MAXITER
    MAXFEV
    BAD_START
    UNFINISHED


cdef class Answers:
    cdef readonly object x, jac, hess_inv
    cdef readonly double[::1] fun
    cdef readonly int64_t[::1] nit, nfev, njev
    cdef readonly unsigned char[::1] end
    cdef readonly Py_ssize_t k, n
    cdef bint narrow
    cdef char* xs
    cdef char* jacs
    cdef double* inverses

    cdef void read(self, Py_ssize_t problem, double* x) noexcept nogil
    cdef void write(
        self, Py_ssize_t problem, const double* x, double f, const double* g
    ) noexcept nogil
