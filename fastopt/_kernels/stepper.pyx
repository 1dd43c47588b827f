"""One method's state over some parameters, and the step on them."""

from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.float cimport DBL_MAX, FLT_MAX
from libc.math cimport isfinite, sqrt
from libc.string cimport memset

from fastopt._kernels.spans cimport Kernel, width

import numpy as np

from fastopt._kernels.isa import sweeps

cdef int FLUSH_EVERY = 16  # steps; doing it in each would take a third of Adam's instructions
cdef double SHRINK = 2.0 ** -600  # brings any square of a double into range


cdef char* address(array) except? NULL:
    """The first byte of a contiguous array, or NULL for None or an empty one."""
    if array is None or array.size == 0:
        return NULL
    if not array.flags.forc:
        raise ValueError("the kernels need a contiguous array")
    cdef const unsigned char[::1] memory = array.ravel("K").view(np.uint8)
    return <char*>&memory[0]


def slot_names(str rule):
    """The names of a rule's state arrays."""
    return sweeps.RULES[rule][1].split()


cdef class Stepper:
    """Holds the spans and the rule's scalars. Callers point the spans at x and g, then step."""

    def __init__(
        self, str rule, dict hyper, list parts, *, bint decoupled, double clip_norm, threads
    ):
        kernel, _, squares = sweeps.RULES[rule]
        self.rule = rule
        self.has_momentum = slot_names(rule)[:1] == ["m"]
        self.passes = <Passes*>PyCapsule_GetPointer(sweeps.PASSES, NULL)
        self.step.kernel = <Kernel*>PyCapsule_GetPointer(kernel, NULL)
        self.step.rule = {**<dict>self.step.rule, "product": 1, **hyper}
        self.step.clip = self.step.unit = 1
        self.step.decoupled = decoupled
        self.clip_norm = clip_norm
        # Momentum adds up to g / (1 - beta1). The half leaves room for rounding.
        room = (1 - self.step.rule.beta1) / 2 if self.has_momentum else 1
        self.ceiling[0] = sqrt(FLT_MAX) / 2 if squares else FLT_MAX * room
        self.ceiling[1] = sqrt(DBL_MAX) / 2 if squares else DBL_MAX * room
        self.team = Team(threads)
        self.parts = parts
        self.count = len(parts)
        self.spans = self.own = <Span*>PyMem_Calloc(self.count, sizeof(Span))
        if self.own == NULL:
            raise MemoryError
        cdef Span* span = self.own
        cdef Py_ssize_t offset = 0
        for part in parts:
            span.offset, span.size, span.wide = offset, part.size, part.wide
            span.lr, span.weight_decay, span.l1 = part.lr, part.weight_decay, part.l1
            span.lower, span.upper = address(part.lower), address(part.upper)
            for k, slot in enumerate(part.slots.values()):
                span.slots[k] = address(slot)
            self.penalised |= span.l1 > 0 or (span.weight_decay > 0 and not decoupled)
            offset += span.size
            span += 1

    def __dealloc__(self):
        PyMem_Free(self.own)

    @property
    def scalars(self):
        """The rule's scalars, by name."""
        return self.step.rule

    @scalars.setter
    def scalars(self, dict values):
        self.step.rule = {**<dict>self.step.rule, **values}

    @property
    def unit(self):
        """The factor on the gradient that the rule sees."""
        return self.step.unit

    @unit.setter
    def unit(self, double value):
        self.step.unit = value

    def set_lr(self, rates):
        """Give each part a new learning rate."""
        for k in range(len(self.parts)):
            self.own[k].lr = rates[k]

    def set_scale(self, double length, scale):
        """Measure steps in units of `length`, times a flat array `scale` unless that is None."""
        cdef char* memory = self.whole(scale)
        cdef Span* span = self.own
        self.step.length, self.scale = length, scale
        for _ in range(self.count):
            span.scale = memory + span.offset * width(span) if memory else NULL
            span += 1

    def penalty(self, x):
        """The l1 and coupled weight-decay terms at a flat `x`."""
        self.aim(self.whole(x), NULL, NULL)
        return self.run(self.passes.penalty) if self.penalised else 0.0

    def residual(self, x, g, bint project=True, out=None):
        """The penalised gradient at a flat `x`; with `project`, 0 where a bound blocks it."""
        out = np.empty_like(g) if out is None else out
        self.aim(self.whole(x), self.whole(out), self.whole(g))
        project, self.step.project = self.step.project, project
        self.run(self.passes.residual)
        self.step.project = project
        return out

    def direction(self, g, out):
        """Advance the rule on a flat gradient, and write its bare direction into `out`."""
        cdef Span bare
        cdef Py_ssize_t k
        out.fill(0)
        self.aim(self.whole(out), self.whole(out), self.whole(g))
        self.admit()
        self.prepare(-1)
        for k in range(self.count):
            bare = self.own[k]
            bare.lr, bare.weight_decay, bare.l1, bare.lower = 1, 0, 0, NULL
            self.passes.update(&self.step, &bare, 0, bare.size, self.sums)
        return out

    def is_flat(self, x, g, double limit):
        """`flat`, for flat arrays."""
        self.aim(self.whole(x), NULL, self.whole(g))
        return limit >= 0 and self.flat(limit)

    cdef char* whole(self, array) except? NULL:
        """The address of a flat array with an entry for each parameter."""
        cdef const Span* last = &self.own[len(self.parts) - 1]
        if array is not None and array.nbytes != (last.offset + last.size) * width(last):
            raise ValueError(f"an array of {array.size} {array.dtype} does not fit the parameters")
        return address(array)

    cdef double run(self, Pass work) noexcept nogil:
        """Do a pass and return the first of its `sums`."""
        cdef bint light = work != self.passes.update
        self.team.run(work, light, &self.step, self.spans, self.count, self.sums)
        return self.sums[0]

    cdef void aim(self, char* x, char* out, char* g, char* g_out=NULL) noexcept nogil:
        """Point the spans into flat arrays."""
        cdef Py_ssize_t k, skip
        for k in range(self.count):
            skip = self.spans[k].offset * width(&self.spans[k])
            self.spans[k].x = x + skip
            self.spans[k].out = out + skip if out else NULL
            self.spans[k].g = g + skip if g else NULL
            self.spans[k].g_out = g_out + skip if g_out else NULL

    cdef void halt(self) noexcept nogil:
        """Clear the momentum."""
        cdef Py_ssize_t k
        for k in range(self.count if self.has_momentum else 0):
            if self.spans[k].size:
                memset(self.spans[k].slots[0], 0, self.spans[k].size * width(&self.spans[k]))

    cdef bint finite(self) noexcept nogil:
        """Whether the gradient is finite."""
        self.step.limit[0], self.step.limit[1] = FLT_MAX, DBL_MAX
        return self.run(self.passes.exceeds) == 0

    cdef bint admit(self) noexcept nogil:
        """Set the clipping factor, and say whether the rule can safely take the gradient."""
        cdef double norm
        if self.clip_norm > 0:
            self.step.clip = 1
            norm = sqrt(self.run(self.passes.squares))
            if not isfinite(norm):
                self.step.clip = SHRINK
                norm = sqrt(self.run(self.passes.squares))
            if not isfinite(norm):
                return False
            self.step.clip = min(1.0, self.clip_norm / norm * self.step.clip)
            if self.clip_norm * self.step.unit <= self.ceiling[0]:
                return True
        cdef double gain = self.step.clip * self.step.unit
        self.step.limit[0] = min(<double>FLT_MAX, self.ceiling[0] / gain)
        self.step.limit[1] = min(DBL_MAX, self.ceiling[1] / gain)
        return self.run(self.passes.exceeds) == 0

    cdef void prepare(self, double rate) noexcept nogil:
        self.t += 1
        self.step.rate, self.step.flush = rate, self.t % FLUSH_EVERY == 0
        self.step.kernel.prepare(&self.step.rule, <double>self.t)

    cdef void apply(self, double rate) noexcept nogil:
        """Take one step, at `rate` times each part's learning rate."""
        self.prepare(rate)
        self.run(self.passes.update)
        self.team.end_turn()

    cdef bint flat(self, double limit) noexcept nogil:
        """Whether no entry of the projected, penalised gradient is above `limit`."""
        self.step.limit[0], self.step.limit[1] = min(<double>FLT_MAX, limit), limit
        return self.run(self.passes.steep) == 0
