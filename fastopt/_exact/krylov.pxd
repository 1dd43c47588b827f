from fastopt._exact.curvature cimport Curvature, Measured


cdef enum Run:
    SKETCHING  # random products, which gauge the Hessian's rows
    SOLVING    # for Newton's step
    SEARCHING  # for a direction with no positive curvature
    WEIGHING   # one product along the weakest direction


cdef struct Iteration:
    Measured found
    Py_ssize_t falling  # the sketch, from 1, along which f curves down off a bound; or 0
    Run run
    Py_ssize_t products  # in this run,
    Py_ssize_t spent     # and in all, where they have a budget
    double length        # of the probe
    double residual, first_residual  # their squares, in the model's metric


cdef class Krylov(Curvature):
    cdef Iteration* state

    cdef bint is_pinned(self, Py_ssize_t i) noexcept nogil
    cdef bint multiply(self, const double* way) noexcept nogil
    cdef bint sketch(self) noexcept nogil
    cdef double* draw(self, Py_ssize_t number) noexcept nogil
    cdef bint take_sketch(self) noexcept nogil
    cdef bint start(self, Run run) noexcept nogil
    cdef void draw_residual(self, double* residual) noexcept nogil
    cdef bint iterate(self) noexcept nogil
    cdef double square(self, const double* way) noexcept nogil
    cdef bint turn(self) noexcept nogil
    cdef void confine(self, double* vector) noexcept nogil
    cdef bint complete_step(self) noexcept nogil
    cdef bint end_search(self) noexcept nogil
