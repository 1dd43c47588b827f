"""The value and the gradient at the iterate's point: from one call of `fun`, or by differences."""

cimport cython
from libc.math cimport INFINITY
from libc.string cimport memcpy

from fastopt._exact.iterate cimport address
from fastopt._objective cimport stencil


@cython.final
cdef class Evaluation(Stored):
    """It adds the weight `decay` of each variable.

    Its state is only what was wanted: one that was interrupted begins again.
    """

    def __init__(self, Iterate here, bint differences, decay):
        cdef Py_ssize_t stride = here.v.stride * differences
        self.here, self.differences = here, differences
        self.weights, self.decay = decay, address(decay, here.n)
        self.state = <Order*>self.reserve(sizeof(Order), 3 * stride)
        self.point = self.take(stride) if differences else here.v.point
        self.stencil.scale = self.scale = self.take(stride)
        self.stencil.n, self.stencil.x, self.stencil.g = here.n, here.v.point, self.take(stride)
        self.stencil.lower, self.stencil.upper = here.v.lower, here.v.upper
        self.stencil.narrow, self.stencil.guided = here.v.narrow, True

    cdef void begin(self, Wanted wanted) noexcept nogil:
        self.state.wanted, self.probing, self.told = wanted, False, 0
        if self.differences:
            memcpy(self.point, self.here.v.point, self.here.n * sizeof(double))

    cdef bint tell(self, double f, const double* g) noexcept nogil:
        """Take what `fun` gave at `point`, and say whether the evaluation is complete."""
        cdef Stencil* s = &self.stencil
        self.told += 1
        if not self.differences or self.state.wanted == VALUE:
            self.own_f, self.own_g = f, <const double*>NULL if self.differences else g
        elif self.probing:
            self.point[s.i] = s.x[s.i]
            self.probing = stencil.resume(s, f)
        else:
            self.guide()
            self.own_f, self.own_g, self.probing = f, s.g, stencil.begin(s, f)
        if self.probing:
            self.point[s.i] = s.at
        else:
            self.add_decay()
        return not self.probing

    cdef bint has_just_begun(self) noexcept nogil:
        """Whether differences have been told only the value at their point."""
        return self.probing and self.told == 1

    cdef void add_decay(self) noexcept nogil:
        cdef const double* x = self.here.v.point
        cdef double penalty = 0
        cdef Py_ssize_t i
        for i in range(self.here.n if self.decay else 0):
            penalty += self.decay[i] * x[i] * x[i]
            if self.own_g:
                self.here.v.g_point[i] = self.own_g[i] + self.decay[i] * x[i]
        self.f = self.own_f + penalty / 2
        self.g = <const double*>self.here.v.g_point if self.decay and self.own_g else self.own_g

    cdef void keep_gradient(self) noexcept nogil:
        """Copy one that is still in the caller's memory."""
        if self.g and self.g != self.here.v.g_point:
            self.g = <double*>memcpy(self.here.v.g_point, self.g, self.here.n * sizeof(double))

    cdef void guide(self) noexcept nogil:
        """Give the stencil each variable's scale, and what is known of the errors in f."""
        cdef Stencil* s = &self.stencil
        cdef bint first = self.state.wanted == FIRST_GRADIENT
        cdef Py_ssize_t i
        s.central, s.precision = self.state.central, self.here.precision()
        s.level, s.noise = INFINITY if first else self.here.level(), self.here.at.roughness
        for i in range(s.n):
            self.scale[i] = self.here.extent(i) if first else self.here.unit(i)

    cdef long long cost(self) noexcept nogil:
        """The calls that are sure to be needed, from here on."""
        if not self.differences or self.probing or self.state.wanted == VALUE:
            return 1
        cdef Py_ssize_t i, moving = self.here.n
        for i in range(self.here.n if self.here.v.lower else 0):
            moving -= self.here.v.lower[i] == self.here.v.upper[i]
        return 1 + moving * (1 + self.state.central)
