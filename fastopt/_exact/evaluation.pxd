cimport cython

from fastopt._exact.iterate cimport Iterate
from fastopt._exact.storage cimport Stored
from fastopt._objective.stencil cimport Stencil


cdef enum Wanted:
    VALUE
    FIRST_GRADIENT  # before there is a model to size the differences by
    GRADIENT


cdef struct Order:
    Wanted wanted
    bint central


@cython.final
cdef class Evaluation(Stored):
    cdef Iterate here
    cdef Order* state
    cdef bint differences  # whether the caller gives only values
    cdef bint probing      # whether the value that is wanted is the stencil's
    cdef Stencil stencil
    cdef double* point     # where `fun` is to be called
    cdef double* scale
    cdef object weights
    cdef const double* decay  # or NULL
    cdef double f, own_f      # the outcome, with and without the decay
    cdef const double* g      # NULL if only the value was wanted
    cdef const double* own_g

    cdef Py_ssize_t told  # values, in this evaluation

    cdef void begin(self, Wanted wanted) noexcept nogil
    cdef bint tell(self, double f, const double* g) noexcept nogil
    cdef bint has_just_begun(self) noexcept nogil
    cdef void add_decay(self) noexcept nogil
    cdef void keep_gradient(self) noexcept nogil
    cdef void guide(self) noexcept nogil
    cdef long long cost(self) noexcept nogil

    cdef inline bint is_forward(self) noexcept nogil:
        return self.differences and not self.state.central
