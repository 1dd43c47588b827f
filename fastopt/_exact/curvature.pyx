"""What the certificate needs to know of the Hessian. hessian.pyx and krylov.pyx measure it."""

from libc.math cimport fabs

from fastopt._exact.storage cimport padded

cdef double NEARBY = 1e-3  # of its extent: a faint variable whose own step is longer is on a tail


cdef class Curvature(Stored):
    """`measure`, `find_weakest` and `resume` return whether an evaluation is wanted."""

    cdef void* allocate(self, size_t state, Py_ssize_t doubles) except NULL:
        """`reserve`. The caller points `found` into the struct that this returns."""
        cdef Py_ssize_t n = self.here.n, flags = padded(n // 8 + 1)
        cdef void* head = self.reserve(state, flags + n + doubles)
        self.influence, self.stiffness = <unsigned char*>self.take(flags), self.take(n)
        return head

    cdef bint measure(self, Tolerance tolerance) noexcept nogil:
        """Put Newton's step in `direction`. It leaves out what has no measurable curvature."""
        return False

    cdef bint resume(self) noexcept nogil:
        return False

    cdef bint holds_over(self, Step step) noexcept nogil:
        """Whether the measurement can still give Newton's step after this one."""
        return False

    cdef void step_again(self) noexcept nogil:
        """The same from what was measured, after x has taken that step."""

    cdef bint find_weakest(self) noexcept nogil:
        return False

    cdef double* weakest(self) noexcept nogil:
        """The direction of least curvature, once it has been found."""
        return self.model.borrow_pair()

    cdef void classify(self, Py_ssize_t i, double curvature, bint blank) noexcept nogil:
        """Take note of one variable's own curvature. It is `blank` if its whole row is 0."""
        cdef double slope = fabs(self.here.v.slope[i]), extent = self.here.extent(i)
        cdef double rounding = self.here.precision() * self.here.v.x[i]
        self.influence[i], self.stiffness[i] = LIVE, fabs(curvature)
        if self.here.v.held[i]:
            return
        self.found.grain += fabs(curvature) * rounding * rounding
        if (slope + fabs(curvature) * extent) * extent > self.found.tolerance.slight:
            return
        if not slope < NEARBY * extent * curvature:
            self.influence[i] = DEAD if blank and slope == 0 else FAINT
            self.found.idle = True

    cdef tuple split(self, bint distrusted):
        """For a doubt: directions of unit curvature, or None if unknown; and the flat directions.

        Both are rows. A `distrusted` measurement has its weakest direction among the flat ones.
        """
        raise NotImplementedError
