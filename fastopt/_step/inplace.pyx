"""The step on a user's own arrays, wherever they lie in memory."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.pythread cimport PyThread_get_thread_ident
from libc.math cimport isfinite

from fastopt._kernels.address cimport address, shifted
from fastopt._kernels.prefetch cimport prefetch_range
from fastopt._kernels.spans cimport MAX_SLOTS, Span, width
from fastopt._step.distance cimport Distance
from fastopt._step.elementwise cimport Elementwise
from fastopt._step.parameters cimport Parameters

import threading
import time
from copy import deepcopy

import numpy as np

from fastopt._input.arrays import real_view
from fastopt._vectors import peak

cnp.import_array()

EMPTY = np.empty(0)


def is_direct(array):
    """Whether the kernels can work on an array where it lies. Others are copied, and back."""
    return array.flags.forc and array.flags.aligned and array.dtype.isnative


cdef class InPlace:
    """Steps `arrays`, one for each of the direction's leaves.

    A gradient that is laid out like its array is read where it is. Any other goes through
    `conform(k, gradient)`, which returns row indices (None for all rows) and clean values.
    `extents` holds the sorted first and last addresses of the memory that a step writes.
    `control` is the `GradientRate`, if the rate is automatic.
    """

    cdef Elementwise direction
    cdef Parameters parameters
    cdef list arrays
    cdef object conform
    cdef const size_t[:, ::1] extents
    cdef bint check_finite
    cdef unsigned long stepping  # the thread that is, or 0
    cdef bint reading
    cdef object reader
    cdef Span* spans
    cdef Py_ssize_t count, capacity, skipped
    cdef list held, borrowed
    cdef readonly object control
    cdef Distance distance
    cdef Py_ssize_t due
    cdef list seen  # by the automatic rate: each array's first span, rows and gradient

    def __init__(self, Elementwise direction, list arrays, extents, conform, bint check_finite):
        self.direction, self.parameters = direction, direction.parameters
        self.arrays = arrays
        self.extents = extents
        self.conform = conform
        self.check_finite = check_finite
        self.reader = threading.RLock()
        self.held, self.borrowed = [], []
        for k, array in enumerate(arrays):
            if is_direct(array):
                self.parameters.own[k].x = self.parameters.own[k].out = address(array)

    def __dealloc__(self):
        PyMem_Free(self.spans)

    def step(self, gradients, double rate):
        """Step with a list or tuple of gradients, or raise and change nothing."""
        cdef Parameters p = self.parameters
        cdef Py_ssize_t k
        cdef bint checks = self.check_finite or isfinite(self.direction.clip_norm)
        with cython.critical_section(self):  # under the GIL it is free, which a lock is not
            if self.reading:
                with self.reader:
                    self.begin()
            else:
                self.begin()
        try:
            if self.distance is not None:
                self.seen = []
            for k in range(len(self.arrays)):
                self.add(k, gradients[k])
            p.spans, p.count = self.spans, self.count
            if checks and not self.direction.is_safe():
                raise FloatingPointError(
                    "the gradient is so large that it would overflow; clip it with clip_norm"
                    if p.finite() else "the gradient is not finite; nothing was changed"
                )
            self.direction.apply(rate if self.distance is None else self.observe(rate))
            for array, rows, copy in self.borrowed:
                array[rows] = copy
            if self.distance is not None and self.direction.t >= self.due:
                self.review()
        finally:
            self.seen = None
            p.spans, p.count = p.own, p.own_count
            if self.held:
                self.held, self.borrowed = [], []
            with cython.critical_section(self):
                self.stepping = 0

    @cython.critical_section
    def snapshot(self):
        """A copy of the state's parts, taken between two steps of any other thread."""
        if self.stepping == <unsigned long>PyThread_get_thread_ident():
            raise RuntimeError("an Optimizer's state cannot be read from inside its own step")
        with self.reader:
            self.reading = True
            try:
                while self.stepping:
                    time.sleep(1e-4)
                parts = {"update": self.direction, "rate": self.control, "distance": self.distance}
                return deepcopy({name: part.save() for name, part in parts.items() if part})
            finally:
                self.reading = False

    def set_lr(self, rates, control=None):
        """Give each array a new learning rate, which an automatic one multiplies."""
        self.control, self.distance, self.due = control, control and control.distance, 0
        for k in range(self.parameters.own_count):
            self.parameters.own[k].lr = rates[k]

    cdef double observe(self, double factor) except -1:
        """Show the automatic rate the step that is about to be taken, and return its rate."""
        cdef Py_ssize_t k, first
        if not self.distance.first_rate:
            slope = max([peak(real_view(g)) for _, _, g in self.seen if g.size], default=0)
            if not slope:  # it sets no scale
                return 0
            self.control.start(self.arrays, slope)
        self.distance.begin_step(factor)
        for k, (first, rows, gradient) in enumerate(self.seen):
            if not self.parameters.own[k].lr:
                continue
            if rows is None:
                self.distance.observe(k, &self.spans[first], 0)
            elif len(rows):
                self.observe_rows(k, rows, gradient)
        self.distance.end_step()
        return self.distance.step_rate

    cdef int observe_rows(self, Py_ssize_t k, const Py_ssize_t[::1] rows, gradient) except -1:
        """Entries are numbered in the order of the table's memory, as for a dense gradient."""
        table = self.arrays[k]
        x = np.array(table[np.asarray(rows)], table.dtype.newbyteorder("="), order="C")
        cdef Span span = self.parameters.own[k]
        cdef Py_ssize_t i, j, reals = gradient.itemsize // width(&span)
        cdef Py_ssize_t size = gradient.size // len(rows)
        cdef Py_ssize_t[::1] starts = np.zeros(1, np.intp)
        if self.parameters.leaves[k].order == "F":
            columns = np.arange(size, dtype=np.intp).reshape(table.shape[1:], order="F")
            starts, size = columns.ravel() * len(table), 1
        span.x, span.g, span.size = address(x), address(gradient), size * reals
        for i in range(rows.shape[0]):
            for j in range(starts.shape[0]):
                self.distance.observe(k, &span, (rows[i] * size + starts[j]) * reals)
                span.x += span.size * width(&span)
                span.g += span.size * width(&span)
        return 0

    cdef int review(self) except -1:
        if self.direction.t >= self.control.due:
            self.control.review(self.direction.t)
        self.due = self.control.due
        return 0

    cdef int begin(self) except -1:
        if self.stepping:
            raise RuntimeError("this Optimizer is already stepping in another thread")
        self.stepping, self.count, self.skipped = PyThread_get_thread_ident(), 0, 0
        return 0

    cdef int add(self, Py_ssize_t k, gradient) except -1:
        """Add the spans of array `k`."""
        cdef cnp.ndarray array = <cnp.ndarray>self.arrays[k]
        cdef Span span = self.parameters.own[k]
        rows = None
        if gradient is None:
            self.skipped += 1
            if self.skipped < len(self.arrays):  # else `conform` refuses it
                if self.distance is not None:
                    self.seen.append((self.count, (), EMPTY))
                span.size = 0
                return self.append(span)
        if span.x == NULL or not self.usable(array, gradient):
            rows, gradient = self.conform(k, gradient)
            order = "F" if rows is None and span.x and array.flags.fnc else "C"
            gradient = np.require(gradient, requirements=[order, "A"])
            if self.overlaps(gradient):
                gradient = gradient.copy(order)
            self.held.append(gradient)
        span.g = cnp.PyArray_BYTES(<cnp.ndarray>gradient)
        if self.distance is not None:
            self.seen.append((self.count, rows, gradient))
        if span.x == NULL or (rows is not None and not cnp.PyArray_IS_C_CONTIGUOUS(array)):
            self.borrow(k, &span, ... if rows is None else rows, gradient)
        elif rows is not None:
            return self.add_rows(span, rows, span.size // max(len(array), 1))
        return self.append(span)

    cdef bint usable(self, cnp.ndarray array, gradient) except -1:
        if not cnp.PyArray_CheckExact(gradient):
            return False
        cdef cnp.ndarray g = <cnp.ndarray>gradient
        return (
            cnp.PyArray_TYPE(g) == cnp.PyArray_TYPE(array)
            and cnp.PyArray_SAMESHAPE(g, array)
            and (
                cnp.PyArray_ISCARRAY_RO(g) if cnp.PyArray_IS_C_CONTIGUOUS(array)
                else cnp.PyArray_ISFARRAY_RO(g)
            )
            and not self.overlaps(g)
        )

    cdef bint overlaps(self, cnp.ndarray g) except -1:
        """Whether the step would write into this contiguous gradient before it had read it."""
        cdef size_t first = <size_t>cnp.PyArray_BYTES(g)
        cdef Py_ssize_t low = 0, high = self.extents.shape[0], middle
        while low < high:  # find the first extent that ends after the gradient begins
            middle = (low + high) // 2
            if self.extents[middle, 1] <= first:
                low = middle + 1
            else:
                high = middle
        return low < self.extents.shape[0] and self.extents[low, 0] < first + cnp.PyArray_NBYTES(g)

    cdef int add_rows(self, Span table, const Py_ssize_t[::1] rows, Py_ssize_t size) except -1:
        """Add one span for each row of a C-ordered table."""
        cdef Span span = table
        cdef Py_ssize_t i, j, skip, row_bytes = size * width(&table)
        span.size = size
        for i in range(rows.shape[0]):
            skip = rows[i] * row_bytes
            span.x = span.out = table.x + skip
            span.g = table.g + i * row_bytes
            span.lower, span.upper = shifted(table.lower, skip), shifted(table.upper, skip)
            prefetch_range(span.x, min(row_bytes, 256))
            for j in range(MAX_SLOTS):
                span.slots[j] = shifted(table.slots[j], skip)
                prefetch_range(span.slots[j], min(row_bytes, 256) if span.slots[j] else 0)
            self.append(span)
        return 0

    cdef int borrow(self, Py_ssize_t k, Span* span, rows, gradient) except -1:
        """Point the span at contiguous copies of scattered memory, to be written back after."""
        span.size = gradient.nbytes // width(span)
        span.x = span.out = self.gather(self.arrays[k], rows, True)
        if rows is not ...:
            for j, slots in enumerate(self.direction.slots.values()):
                span.slots[j] = self.gather(slots[k], rows, True)
            if span.lower:
                span.lower = self.gather(self.parameters.leaves[k].box.lower, rows, False)
                span.upper = self.gather(self.parameters.leaves[k].box.upper, rows, False)
        return 0

    cdef char* gather(self, array, rows, bint written) except? NULL:
        copy = np.array(array[rows], dtype=array.dtype.newbyteorder("="), order="C")
        self.held.append(copy)
        if written:
            self.borrowed.append((array, rows, copy))
        return address(copy)

    cdef int append(self, Span span) except -1:
        cdef Span* grown
        if self.count == self.capacity:
            grown = <Span*>PyMem_Realloc(self.spans, (2 * self.count + 1) * sizeof(Span))
            if grown == NULL:
                raise MemoryError
            self.spans, self.capacity = grown, 2 * self.count + 1
        if self.count:
            span.offset = self.spans[self.count - 1].offset + self.spans[self.count - 1].size
        else:
            span.offset = 0
        self.spans[self.count] = span
        self.count += 1
        return 0
