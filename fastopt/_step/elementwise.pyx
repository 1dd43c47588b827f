"""The direction of a rule that treats each parameter by itself, such as Adam."""

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.float cimport DBL_MAX, DBL_MIN, FLT_MAX, FLT_MIN
from libc.math cimport isfinite, pow, sqrt
from libc.string cimport memset

from fastopt._kernels.address cimport address
from fastopt._kernels.spans cimport Kernel, Span, width
from fastopt._step.parameters cimport Parameters
from fastopt._step.regulariser cimport Regulariser

import math

import numpy as np

from fastopt._input.arrays import real_view
from fastopt._input.checks import Default
from fastopt._kernels.isa import sweeps

cdef int FLUSH_EVERY = 16  # steps; doing it in each would take a third of Adam's instructions
cdef double SHRINK = 2.0 ** -600  # brings any square of a double into range
cdef size_t CACHE_LINE = 64


cdef aligned_zeros(like):
    size = math.prod(like.shape) * like.dtype.itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    skip = -<size_t>address(memory) % CACHE_LINE
    return memory[skip:skip + size].view(like.dtype).reshape(like.shape, order=like.order)


cdef class Elementwise(Direction):
    """A compiled rule and its state. Its one pass also applies the regulariser's terms.

    `slots` maps each name in the rule's state to arrays that are laid out like the parameters.
    """

    def __init__(self, rule, Regulariser regulariser, double clip_norm):
        super().__init__(regulariser, rule.memory)
        kernel, names, squares = sweeps.RULES[rule.name]
        names = names.split()
        self.rule, self.has_momentum = rule, names[:1] == ["m"]
        self.step.kernel = <Kernel*>PyCapsule_GetPointer(kernel, NULL)
        self.step.rule = {**<dict>self.step.rule, "product": 1, **rule.scalars}
        self.step.clip, self.step.decoupled = 1, regulariser.decoupled
        self.clip_norm = clip_norm
        # Momentum adds up to g / (1 - beta1). The half leaves room for rounding.
        room = (1 - self.step.rule.beta1) / 2 if self.has_momentum else 1
        self.ceiling[0] = sqrt(FLT_MAX) / 2 if squares else FLT_MAX * room
        self.ceiling[1] = sqrt(DBL_MAX) / 2 if squares else DBL_MAX * room
        cdef Parameters p = self.parameters
        self.slots = {name: [aligned_zeros(array) for array in p.arrays] for name in names}
        for j, arrays in enumerate(self.slots.values()):
            for k in range(p.own_count):
                p.own[k].slots[j] = p.memory(k, arrays)
        self.set_unit(1)
        if rule.initial_v:
            self.reset()

    cdef bint admit(self, char* g) except -1 nogil:
        self.parameters.aim(NULL, NULL, g)
        return self.is_safe()

    cdef int propose(self, char* x, char* g, char* out, double rate) except -1 nogil:
        self.parameters.aim(x, out, g)
        self.apply(rate)
        return 0

    def reset(self):
        self.t, self.step.rule.product = 0, 1
        first_v = self.rule.initial_v * self.step.unit * self.step.unit
        for name, arrays in self.slots.items():
            for array in arrays:
                real_view(array)[:] = first_v if name == "v" else 0

    def save(self):
        saved = {"t": self.t, "unit": self.step.unit, "product": self.step.rule.product}
        for name, arrays in self.slots.items():
            saved |= {f"{name}{k}": array for k, array in enumerate(arrays)}
        return saved

    def load(self, saved):
        self.t, self.step.rule.product = saved["t"], saved["product"]
        self.set_unit(saved["unit"])
        for name, arrays in self.slots.items():
            for k, array in enumerate(arrays):
                array[...] = saved[f"{name}{k}"]

    cdef void halt(self) noexcept nogil:
        cdef Span* span = self.parameters.own
        for _ in range(self.parameters.own_count if self.has_momentum else 0):
            if span.size:
                memset(span.slots[0], 0, span.size * width(span))
            span += 1

    def normalise(self, double slope):
        cdef double most = pow(2, 1000 if self.parameters.own.wide else 120)
        self.set_unit(min(max(1 / min(slope, self.clip_norm), 1 / most), most) if slope else 1)

    def precondition(self, scale):
        self.scale, self.step.project = scale, True
        for k in range(self.parameters.own_count):
            self.parameters.own[k].scale = self.parameters.memory(k, [scale])

    cdef set_unit(self, double unit):
        """Show the rule `unit` times the gradient. An `eps` the user gave keeps its meaning."""
        eps, power = self.rule.scalars.get("eps", 0.0), self.rule.eps_power
        if not isinstance(eps, Default):
            eps *= math.prod([unit] * power)
        # Squares near the smallest normal number are flushed to 0, so eps must stand in for them.
        wide = all([array.dtype.char in "dD" for array in self.parameters.arrays])
        cdef double least = pow(64 * (DBL_MIN if wide else <double>FLT_MIN), power / 2)
        cdef double most = sqrt(DBL_MAX if wide else <double>FLT_MAX)
        self.step.unit, self.step.rule.eps = unit, min(max(<double>eps, least), most)

    cdef bint is_safe(self) noexcept nogil:
        """Set the clipping factor, and say whether the rule can take the spans' gradient."""
        cdef double norm
        if isfinite(self.clip_norm):
            self.step.clip, self.step.spares = 1, self.parameters.is_partly_frozen()
            norm = sqrt(self.parameters.run(self.parameters.passes.squares, &self.step))
            if not isfinite(norm):
                self.step.clip = SHRINK
                norm = sqrt(self.parameters.run(self.parameters.passes.squares, &self.step))
            if not isfinite(norm):
                return False
            self.step.clip = min(1.0, self.clip_norm / norm * self.step.clip)
            if self.clip_norm * self.step.unit <= self.ceiling[0] and not self.step.spares:
                return True
        cdef double gain = self.step.clip * self.step.unit
        self.step.limit[0] = min(<double>FLT_MAX, self.ceiling[0] / gain)
        self.step.limit[1] = min(DBL_MAX, self.ceiling[1] / gain)
        return self.parameters.run(self.parameters.passes.exceeds, &self.step) == 0

    cdef void prepare(self, double rate) noexcept nogil:
        self.t += 1
        self.step.rate, self.step.flush = rate, self.t % FLUSH_EVERY == 0
        self.step.kernel.prepare(&self.step.rule, <double>self.t)

    cdef void apply(self, double rate) noexcept nogil:
        """Take one step on the spans, wherever they point."""
        self.prepare(rate)
        self.parameters.run(self.parameters.passes.update, &self.step)
        self.parameters.team.end_turn()
