"""Which way next: all that a run knows of its method."""


cdef class Direction:
    """Turns flat gradients into steps. `parameters.leaves` has each array's shape, place and rate.

    `t` counts the steps since the last reset, and `memory` is the share of its momentum that a
    step keeps.
    """

    def __init__(self, Regulariser regulariser, double memory):
        self.regulariser, self.parameters, self.memory = regulariser, regulariser.parameters, memory

    cdef bint admit(self, char* g) except -1 nogil:
        """Whether a step can safely take this gradient. It comes before each `propose`."""
        return self.parameters.is_finite(g)

    cdef int propose(self, char* x, char* g, char* out, double rate) except -1 nogil:
        """Advance the state, and write the next point, inside the bounds, to `out`.

        `rate` multiplies each leaf's own. It makes the copies that `parameters` was asked for.
        """
        with gil:
            raise NotImplementedError

    def reset(self):
        """Forget every step."""
        raise NotImplementedError

    def save(self):
        """The state, as a checkpoint's `update` part."""
        raise NotImplementedError

    def load(self, saved):
        raise NotImplementedError

    # Only an automatic rate uses the rest.

    cdef void halt(self) noexcept nogil:
        """Clear the momentum, after a step that was taken back."""

    def normalise(self, double slope):
        """Take a gradient of this size as 1, so that the units of f do not matter."""
        raise NotImplementedError

    def precondition(self, scale):
        """Step downhill on the projected gradient, in the units of a flat `scale` or None."""
        raise NotImplementedError
