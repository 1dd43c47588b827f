"""What Levenberg–Marquardt asks of the linear algebra. D is the diagonal of the scales."""


cdef class System:
    cdef int solve(self, Fit* fit, double damping) except -1 nogil:
        """Give the free variables the step p that minimises ‖r + Jp‖² + damping·‖Dp‖².

        The others keep their steps. With no damping, it may hold some as `DEPENDENT`.
        """
        raise NotImplementedError

    cdef int invert(self, Fit* fit) except -1 nogil:
        """Multiply `work` by the inverse of the last solve's JᵀJ + damping·D². The held get 0."""
        raise NotImplementedError

    cdef double fall(self, Fit* fit) except? -1 nogil:
        """‖r‖² − ‖r + Jp‖², for the variables' steps."""
        raise NotImplementedError

    cdef double j_error(self, Fit* fit) noexcept nogil:
        """After a solve with no damping: the relative error of J in its weakest directions."""
        return 0
