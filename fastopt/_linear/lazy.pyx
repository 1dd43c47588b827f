"""Plain SGD on single sparse rows, at a cost that follows the row's non-zeros.

This is the one second form of a rule. The l2 term shrinks every weight at every step, so the
weights are kept as scale·v: the shrinking goes into the scale, and the row's part into v.
"""

from libc.math cimport copysign, fabs, isfinite

from fastopt._kernels.address cimport address
from fastopt._kernels.passes cimport dot
from fastopt._kernels.scalars cimport real
from fastopt._linear.blocks cimport Task, finish_row
from fastopt._linear.model cimport Model
from fastopt._linear.storage cimport Sparse, column, entry, look_ahead, row_times, start
from fastopt._run.descent cimport Alarm
from fastopt._step.direction cimport Direction
from fastopt._step.elementwise cimport Elementwise
from fastopt._stochastic.steps cimport Stochastic

import numpy as np

cdef double LEAST_SCALE = 1e-9  # below this, the scale is multiplied into v


cdef class SparseModel(Model):
    """A model on CSR rows, which offers the lazy form where that gives the ordinary steps."""

    def own_steps(self, Direction direction):
        suits = (
            self.sampler is not None and self.sampler.batch_size == 1
            and isinstance(direction, Elementwise)
            and direction.rule.name == "sgd" and not isfinite(direction.clip_norm)
            and not direction.regulariser.penalised and not direction.parameters.vector.box
        )
        return LazySGD if suits else None


cdef class LazySGD(Stochastic):
    """The current array holds v, then the intercept as it is.

    `undo` holds what the last step overwrote, so that the point before it can be rebuilt.
    """

    cdef Model model
    cdef Elementwise sgd
    cdef double scale, squares
    cdef double scale_before
    cdef Py_ssize_t size, last_row
    cdef object undo, margins
    cdef char* undo_memory
    cdef char* margin_memory

    def __init__(self, Model model, Elementwise sgd, x, long long per_epoch):
        super().__init__(model, sgd, x, per_epoch)
        self.model, self.sgd = model, sgd
        self.size = model.p.features * model.p.classes
        cdef Py_ssize_t row, longest = 0
        for row in range(model.total):
            longest = max(longest, start(model.p.sparse, row + 1) - start(model.p.sparse, row))
        self.undo = np.empty((longest + 1, model.p.classes), x.dtype)
        self.margins = np.empty(model.p.classes, x.dtype)
        self.undo_memory, self.margin_memory = address(self.undo), address(self.margins)
        self.rebase()

    @property
    def x(self):
        return self.scaled(self.points[self.side].copy(), self.scale)

    @property
    def other(self):
        if self.last_row < 0:
            return self.points[1 - self.side]
        cdef Task p = self.model.p
        cdef Py_ssize_t k, first = start(p.sparse, self.last_row)
        before = self.points[0].reshape(-1, p.classes).copy()
        before[p.features:] = self.undo[0]
        for k in reversed(range(first, start(p.sparse, self.last_row + 1))):
            before[column(p.sparse, k)] = self.undo[1 + k - first]
        return self.scaled(before.reshape(-1), self.scale_before)

    def retune(self, double cap, x):
        super().retune(cap, x)
        if x is not None:
            self.rebase()

    def save(self):
        lazy = {"unscaled": self.points[self.side], "scale": self.scale, "squares": self.squares}
        return {**super().save(), **lazy}

    def load(self, saved):
        super().load(saved)
        self.rebase()
        if "unscaled" in saved:  # else the rows were dense until now
            self.points[0][:] = saved["unscaled"]
            self.scale, self.squares = saved["scale"], saved["squares"]

    cdef scaled(self, v, double scale):
        v[:self.size] *= scale
        return v

    cdef rebase(self):
        self.scale, self.last_row = 1, -1
        if self.model.wide:
            fold(self, <double*>self.memory[0])
        else:
            fold(self, <float*>self.memory[0])

    cdef int steps(self, long long until) except -1 nogil:
        if self.whitening is not None:  # its steps are dense, and leave the scale at 1
            return Stochastic.steps(self, until)
        while self.nit < until and self.alarm == Alarm.NONE:
            if self.model.wide:
                step(self, <double*>self.memory[0])
            else:
                step(self, <float*>self.memory[0])
        return 0


cdef void fold(LazySGD run, real* v) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(run.size):
        v[j] *= <real>run.scale
    run.scale, run.squares = 1, dot(v, v, run.size, 1)


cdef inline double move_row(
    Sparse X, Py_ssize_t row, double gain, real* v, real* undo, Py_ssize_t stride
) noexcept nogil:
    """v -= gain·X[row], with the old entries kept in `undo`. Returns the growth of |v|²."""
    cdef Py_ssize_t k, first = start(X, row), last = start(X, row + 1)
    cdef real* weight
    cdef real old, new
    cdef double growth = 0
    for k in range(first, last):
        weight = v + column(X, k) * stride
        old = weight[0]
        new = old - <real>(gain * entry(X, k))
        weight[0], undo[(k - first) * stride] = new, old
        growth += (<double>new - old) * (<double>new + old)
    return growth


cdef inline int step(LazySGD run, real* v) except -1 nogil:
    cdef const Task* p = &run.model.p
    cdef Sparse X = p.sparse  # a copy, which the compiler may keep in registers
    cdef double factor = run.next_rate(), rate = factor
    run.model.draw(run.nit)
    cdef const Py_ssize_t* rows = run.model.rows
    cdef Py_ssize_t c, row = rows[0], classes = p.classes
    cdef real* z = <real*>run.margin_memory
    cdef real* bias = v + run.size
    look_ahead(X, &p.y, rows, run.model.total - (rows - run.model.sampler.indices))

    row_times(X, row, <const real*>v, classes, z)
    for c in range(classes):
        z[c] *= <real>run.scale
    cdef double f = finish_row(p, row, z, <const real*>bias, 1)
    if p.l2:
        f += p.l2 / 2 * run.scale * run.scale * run.squares
    run.model.nfev += 1
    run.model.njev += 1
    if not isfinite(f + z[0]):
        run.refuse(Alarm.NOT_FINITE)
        return 0

    if run.distance is not None:
        run.distance.begin_step(factor)
        rate = run.distance.step_rate
    cdef double length = rate * run.lr * run.sgd.step.unit, shrink = 1 - length * p.l2
    if fabs(run.scale * shrink) < LEAST_SCALE:
        fold(run, v)
        shrink = copysign(max(fabs(shrink), LEAST_SCALE), shrink)
    run.scale_before, run.last_row = run.scale, row
    run.scale *= shrink

    cdef real* undo = <real*>run.undo_memory
    cdef double gain = length / run.scale
    if classes == 1:  # the usual case, where the strides fold away
        run.squares += move_row(X, row, gain * z[0], v, undo + 1, 1)
    else:
        for c in range(classes):
            run.squares += move_row(X, row, gain * z[c], v + c, undo + classes + c, classes)
    for c in range(classes if p.intercept else 0):
        undo[c] = bias[c]
        bias[c] -= <real>(length * z[c])
    run.count(f, factor)
    return 0
