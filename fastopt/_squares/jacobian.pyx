"""What the solver of one fit asks of its Jacobian."""

cimport numpy as cnp

cnp.import_array()


cdef class Jacobian:
    """It comes from `given(x)`, or by differences if that is None.

    Its `matrix` is that of the values, which the point's weights turn into that of the residuals.
    """

    cdef Py_ssize_t room(self, Py_ssize_t n) noexcept:
        """The entries that its `system` needs in each of the fit's two factors."""
        return 0

    cdef int measure(self, Fit* fit, Point here) except -1:
        """At the trial point. Set the variables' norms and gradients, and `squared_values`."""
        raise NotImplementedError

    cdef int pull_remainder(self, Fit* fit, Point here, Point trial) except -1:
        """work = Jᵀ·e, where e is the part of the residuals' change that J did not predict."""
        raise NotImplementedError

    cdef object invert(self, Fit* fit, Point here, cnp.ndarray weights):
        """(JᵀJ)⁻¹, with any other `weights` on the rows; or None if it is singular."""
        raise NotImplementedError
