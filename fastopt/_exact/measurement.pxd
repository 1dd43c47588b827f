cimport cython

from fastopt._exact.curvature cimport DenseBFGS, Model
from fastopt._exact.hessian cimport Hessian
from fastopt._exact.iterate cimport Iterate
from fastopt._exact.storage cimport Stored


cdef struct Goal:
    double fall, reach            # what would count as negligible
    double most_fall, most_reach  # beyond these, the rest of the step is of no interest
    Py_ssize_t products           # the most Hessian-vector products to spend


cdef struct Findings:
    bint complete  # false if `fun` failed all around x
    bint negative  # whether negative curvature was met
    bint shaky     # whether the Hessian's inverse would change as Newton's step is taken
    bint flat      # whether the search direction ended with no curvature
    double grain   # how much f changes, at a minimum, as x moves by its rounding

    Goal goal
    Py_ssize_t products  # so far
    Py_ssize_t vector    # the eigenvector being measured again, or -1
    bint searching       # whether conjugate gradients are in their second run
    double length        # of the probe
    double residual, first_residual, square  # squares in the model's metric, the last of the way


cdef class Newton(Stored):
    cdef Iterate here
    cdef Model model
    cdef Findings* found

    cdef bint begin(self, Goal goal) noexcept nogil
    cdef bint resume(self) noexcept nogil
    cdef void note(self, Py_ssize_t i, double curvature, bint blank) noexcept nogil
    cdef double persistence(self) noexcept nogil
    cdef double find_flat(self, double* way) noexcept nogil
    cdef bint is_long(self) noexcept nogil


@cython.final
cdef class DenseNewton(Newton):
    cdef readonly Hessian hessian
    cdef double* values
    cdef double* vectors
    cdef double* scales
    cdef double* weights

    cdef void forget(self) noexcept nogil
    cdef bint refine(self) noexcept nogil
    cdef void compare(self) noexcept nogil
    cdef bint finish(self) noexcept nogil
    cdef void decompose(self) noexcept nogil
    cdef double flatness(self) noexcept nogil
    cdef double resolution(self) noexcept nogil
    cdef void find_weakest(self) noexcept nogil
    cdef void adopt(self, double* inverse) noexcept nogil


cdef class KrylovNewton(Newton):
    cdef bint is_pinned(self, Py_ssize_t i) noexcept nogil
    cdef bint sketch(self) noexcept nogil
    cdef void mend_diagonal(self) noexcept nogil
    cdef bint start(self) noexcept nogil
    cdef bint multiply(self, const double* way) noexcept nogil
    cdef bint iterate(self) noexcept nogil
    cdef bint turn(self) noexcept nogil
    cdef void confine(self, double* vector) noexcept nogil
    cdef void complete_step(self) noexcept nogil
    cdef bint finish(self, bint aimed) noexcept nogil
