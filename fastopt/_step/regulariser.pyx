"""What is added to the user's function: the l1 and weight-decay penalties, and the bounds."""

from libc.float cimport FLT_MAX

import numpy as np


cdef class Regulariser:
    """Its methods take flat arrays. A `decoupled` decay is no penalty: the direction applies it."""

    def __init__(self, Parameters parameters, bint decoupled):
        self.parameters = parameters
        self.step.decoupled = self.decoupled = decoupled
        self.has_l1 = any([leaf.l1 for leaf in parameters.leaves])
        decays = any([leaf.weight_decay for leaf in parameters.leaves])
        self.penalised = self.has_l1 or (decays and not decoupled)

    def penalty(self, x):
        """The penalties' value."""
        return self.penalty_at(self.parameters.whole(x))

    def residual(self, x, g, bint project=True, out=None):
        """The penalised gradient; with `project`, 0 where a bound blocks it."""
        cdef Parameters p = self.parameters
        out = np.empty_like(g) if out is None else out
        self.write_residual(p.whole(x), p.whole(g), p.whole(out), project)
        return out

    def project(self, x):
        """Bring `x` inside the bounds, in place, and return it."""
        box = self.parameters.vector.box
        return np.clip(x, *box, out=x) if box else x

    def is_flat(self, x, g, double limit):
        """Whether no entry of the projected `residual` is above `limit`."""
        return limit >= 0 and self.flat(self.parameters.whole(x), self.parameters.whole(g), limit)

    def l1_weights(self):
        """The l1 weight of each parameter."""
        leaves = self.parameters.leaves
        return np.repeat([a.l1 for a in leaves], [a.place.stop - a.place.start for a in leaves])

    def decay_weights(self):
        """The curvature that weight decay gives each parameter."""
        leaves = self.parameters.leaves
        weights = np.array([a.weight_decay * (not self.decoupled) for a in leaves], float)
        return weights.repeat([a.place.stop - a.place.start for a in leaves])

    cdef void write_residual(self, char* x, char* g, char* out, bint project) noexcept nogil:
        self.parameters.aim(x, out, g)
        self.step.project = project
        self.parameters.run(self.parameters.passes.residual, &self.step)

    cdef double penalty_at(self, char* x) noexcept nogil:
        if not self.penalised:
            return 0
        self.parameters.aim(x, NULL, NULL)
        return self.parameters.run(self.parameters.passes.penalty, &self.step)

    cdef bint flat(self, char* x, char* g, double limit) noexcept nogil:
        self.parameters.aim(x, NULL, g)
        self.step.limit[0], self.step.limit[1] = min(<double>FLT_MAX, limit), limit
        return self.parameters.run(self.parameters.passes.steep, &self.step) == 0

    cdef Move along(self, char* x, char* g, char* out, char* g_out, double unit) noexcept nogil:
        """Describe the move from `x` to `out`. A coordinate's unit is `unit` times its scale."""
        cdef const double* sums = self.parameters.sums
        self.parameters.aim(x, out, g, g_out)
        self.step.length = unit
        self.parameters.run(self.parameters.passes.slopes, &self.step)
        return Move(sums[0], sums[1], sums[2], sums[3])
