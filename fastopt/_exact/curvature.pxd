from fastopt._exact.iterate cimport Iterate, Step
from fastopt._exact.model cimport Model
from fastopt._exact.storage cimport Stored


cdef struct Tolerance:
    double fall, reach                  # of a negligible step
    double stalled_fall, stalled_reach  # the same, should the run stall
    double slight                       # a fall that is negligible however loose the others are
    double near                         # a reach over which the Hessian is as good as constant
    double final_fall                   # closing steps go on down to this, while they pay
    Py_ssize_t products                 # the most that conjugate gradients may take


cdef enum Influence:
    LIVE
    FAINT  # it changes f by next to nothing over its extent, and has no minimum nearby
    DEAD   # it has neither slope nor curvature


cdef struct Measured:
    Tolerance tolerance
    bint complete  # false if `fun` failed all around x
    bint idle      # whether a variable has shown no clearly positive curvature,
    bint flat      # and whether a direction among the others has
    double grain   # how much f changes, at a minimum, as x moves by its rounding
    double least   # the curvature along the `weakest` direction, or 0 if that is unknown


cdef class Curvature(Stored):
    cdef Iterate here
    cdef Model model
    cdef Measured* found
    cdef unsigned char* influence
    cdef double* stiffness  # the Hessian's diagonal, or an estimate of it

    cdef void* allocate(self, size_t state, Py_ssize_t doubles) except NULL
    cdef bint measure(self, Tolerance tolerance) noexcept nogil
    cdef bint resume(self) noexcept nogil
    cdef bint holds_over(self, Step step) noexcept nogil
    cdef void step_again(self) noexcept nogil
    cdef bint find_weakest(self) noexcept nogil
    cdef double* weakest(self) noexcept nogil
    cdef void classify(self, Py_ssize_t i, double curvature, bint blank) noexcept nogil
    cdef tuple split(self, bint distrusted)

    cdef inline bint is_idle(self, Py_ssize_t i) noexcept nogil:
        return self.influence[i] != LIVE or self.here.v.held[i]
