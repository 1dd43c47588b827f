"""The mean of the user's compiled `fun` over a batch's rows, with no Python in between."""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.time cimport perf_counter
from libc.math cimport isfinite

from fastopt._kernels.address cimport address
from fastopt._kernels.scalars cimport real
from fastopt._objective.lowlevel cimport LowLevel
from fastopt._objective.objective cimport Objective
from fastopt._objective.rowwise cimport Rowwise
from fastopt._objective.strided cimport Strided, copy_row, fetch, strided
from fastopt._objective.trap cimport Trap

import numpy as np

from fastopt._input.table import Table
from fastopt._objective.lowlevel import as_matrix
from fastopt._objective.strided import KINDS

cnp.import_array()

cdef enum:
    PASS_ROWS = 1 << 10  # in one evaluation of a pass; few, as `maxtime` cannot cut it short
    AHEAD = 16           # rows, that the cache is asked for
    QUICK_CALLS = 64     # between looks at the clock, while those come within `QUICK`

cdef double QUICK = 1e-3  # seconds
cdef double PAUSE = 0.05  # between looks for Ctrl-C, which need the GIL


cdef class Native(Rowwise):
    """`fun` only ever sees scratch copies, `x`, `grad` and `row`, which are renewed for each call.

    Rows of a type that `matrix` cannot describe, such as big-endian ones, are converted by NumPy.
    """

    cdef readonly Trap trap
    cdef bint streamed
    cdef object table, scratch, row_array
    cdef Strided matrix
    cdef Py_ssize_t size, width, countdown
    cdef double* x
    cdef double* grad
    cdef double* sums
    cdef double* row
    cdef double looked, paused

    def __init__(self, LowLevel fun, layout, feed):
        super().__init__(layout, feed, PASS_ROWS)
        self.trap, self.size, self.total = Trap(fun), layout.size, 1
        self.scratch = np.empty((3, self.size))
        self.x = <double*>address(self.scratch)
        self.grad, self.sums = self.x + self.size, self.x + 2 * self.size
        self.streamed = feed.varies and not feed.table
        if feed.table:
            self.attach(feed.table, "data")

    cdef int attach(self, table, name) except -1:
        """Take the rows from this table."""
        matrix = as_matrix(table.columns, name)
        if self.row_array is None:
            self.row_array = np.empty(matrix.shape[1])
            self.row, self.width = <double*>address(self.row_array), matrix.shape[1]
        if matrix.shape[1] != self.width:
            raise ValueError(f"{name} has {matrix.shape[1]} columns, but earlier had {self.width}")
        self.table, self.total, self.matrix.data = matrix, table.rows, NULL
        if matrix.dtype in KINDS and matrix.flags.aligned:
            self.matrix = strided(matrix)
        return 0

    cdef int draw(self, long long step) except -1 nogil:
        return Objective.draw(self, step) if self.streamed else Rowwise.draw(self, step)

    cdef int select(self, batch) except -1:
        if not self.streamed:
            return Rowwise.select(self, batch)
        self.attach(Table(batch), "a batch")
        if not self.total:
            raise ValueError("a batch has no rows")
        self.batch, self.count = batch, self.total
        return 0

    cdef int evaluate(self, const char* x) except -1 nogil:
        self.prepare()
        if self.wide:
            average(self, <double*>x, <double*>self.g)
        else:
            average(self, <float*>x, <float*>self.g)
        self.tally()
        if self.trap.sprung:
            with gil:
                self.recover()
        return 0

    cdef int recover(self) except -1:
        """Apart from `evaluate`, where a Python local would take the GIL at every return."""
        error = self.trap.take()
        if self.refuge is None or not isinstance(error, (ValueError, ArithmeticError)):
            raise error
        return self.retreat()

    cdef inline int read_row(self, Py_ssize_t k) except -1 nogil:
        """Fill `row` with the batch's row `k`."""
        cdef Py_ssize_t index = self.rows[k] if self.rows else k
        if self.matrix.data:
            if self.rows and k + AHEAD < self.count:
                fetch(&self.matrix, self.rows[k + AHEAD], self.width)
            copy_row(&self.matrix, index, self.row, self.width)
        else:
            with gil:
                self.row_array[:] = self.table[index]
        return 0

    cdef int look_up(self) except -1 nogil:
        """Let Python handle its signals now and then. A call may take nanoseconds, or minutes."""
        cdef double now = perf_counter()
        self.countdown, self.looked = QUICK_CALLS if now - self.looked < QUICK else 1, now
        if now - self.paused > PAUSE:
            self.paused = now
            with gil:
                PyErr_CheckSignals()
        return 0


cdef int average(Native m, real* x, real* g) except -1 nogil:
    """Set `f` and `g`. Kahan's sum keeps the rounding of `f` from growing with the rows."""
    cdef Py_ssize_t j, k, n = m.size
    cdef double loss, total = 0, lost = 0, before
    for j in range(n):
        m.x[j], m.grad[j], m.sums[j] = x[j], 0, 0
    for k in range(min(AHEAD, m.count) if m.rows and m.matrix.data else 0):
        fetch(&m.matrix, m.rows[k], m.width)
    for k in range(m.count):
        m.countdown -= 1
        if m.countdown <= 0:
            m.look_up()
        if m.row:
            m.read_row(k)
        m.trap.arm(True)
        loss = m.trap.call(n, m.x, m.grad, m.row) + lost
        m.trap.arm(False)
        if m.trap.sprung:
            return 0
        before, total = total, total + loss
        lost = loss - (total - before) if isfinite(total) else 0
        for j in range(n):
            m.sums[j] += m.grad[j]
            m.x[j], m.grad[j] = x[j], 0
    m.f = total / m.count
    for j in range(n):
        g[j] = <real>(m.sums[j] / m.count)
    return 0
