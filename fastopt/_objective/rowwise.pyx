"""What the objectives share that read the rows of `data` in compiled code."""

cimport numpy as cnp

from fastopt._kernels.address cimport address

import numpy as np

cnp.import_array()

cdef enum:
    PASS_PARTS = 20  # the fewest evaluations in a pass over the data, to estimate the noise from


cdef class Rowwise(Objective):
    """The batch is `count` of the `total` rows: those in `rows`, or all if that is NULL.

    A pass over the data gives it up to `pass_rows` at once. It counts one call of `fun` a batch.
    """

    def __init__(self, layout, feed, Py_ssize_t pass_rows):
        super().__init__(layout, feed)
        self.compiled, self.wide = True, layout.dtype == np.float64
        self.sampler = getattr(feed, "sampler", None)
        if self.sampler is not None:
            rows = min(pass_rows, self.sampler.total // PASS_PARTS)
            self.bulk = max(rows // self.sampler.batch_size, 1)

    cdef int draw(self, long long step) except -1 nogil:
        if self.sampler is None:
            self.rows, self.count = NULL, self.total
        else:
            self.rows = self.sampler.batch(step, &self.count)
        return 0

    cdef int select(self, batch) except -1:
        if isinstance(batch, range):
            batch = np.arange(batch.start, batch.stop)
        self.batch = batch
        self.rows = <Py_ssize_t*>address(batch)
        self.count = self.total if batch is None else len(batch)
        return 0

    cdef int prepare(self) except -1 nogil:
        """Check the budget, and point `g` at room for the gradient."""
        self.afford()
        if self.gradient is None or self.g != <char*>cnp.PyArray_DATA(self.gradient):
            with gil:
                self.room()
        return 0

    cdef void tally(self) noexcept nogil:
        cdef long long calls = 1
        if self.sampler is not None and self.count > self.sampler.batch_size:
            calls = (self.count - 1) // self.sampler.batch_size + 1
        self.nfev += calls
        self.njev += calls
