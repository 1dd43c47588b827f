cimport cython

from fastopt._exact.iterate cimport Iterate
from fastopt._exact.storage cimport Stored


cdef struct Trial:  # what a probe shows of one candidate
    double evenness  # of the Hessian's rows, from 1/n to 1
    double promised  # the fall, if each variable took its own Newton step, up to its size
    double stretch   # those steps' length in the variables' sizes, on average
    bint cramped     # whether that step dwarfs some variable's size


cdef struct Candidates:
    double common  # the one size that all the variables may share
    bint shared    # whether that is on trial
    Trial own


@cython.final
cdef class Sizes(Stored):
    cdef Iterate here
    cdef Candidates* state

    cdef void set_magnitudes(self, const double* x0) noexcept nogil
    cdef void begin(self, const double* x0) noexcept nogil
    cdef bint resume(self) noexcept nogil
    cdef bint guess(self, const double* x0) noexcept nogil
    cdef double on_trial(self, Py_ssize_t i) noexcept nogil
    cdef double share(self) noexcept nogil
    cdef void probe(self) noexcept nogil
    cdef Trial weigh(self, double* bends) noexcept nogil
    cdef void narrow(self, const double* bends, double promised) noexcept nogil
