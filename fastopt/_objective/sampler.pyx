"""Which rows make up each step's batch."""

import numpy as np

cdef Py_ssize_t SPARE_ROWS = 1 << 10  # that are drawn at once


cdef class Sampler:
    """A batch depends only on the seed and the step, so a run can resume at any step.

    `shards` holds each rank's row count. A batch is shared among the ranks in that proportion.
    """

    def __init__(self, shards, Py_ssize_t rank, Py_ssize_t batch_size, str sampling, seed):
        self.shards = np.array(shards, np.intp)
        self.rank = rank
        self.rows, self.total = shards[rank], sum(shards)
        if self.total == 0:
            raise ValueError("data has no rows")
        self.batch_size = min(batch_size, self.total)
        self.per_epoch = (self.total - 1) // self.batch_size + 1
        # With replacement there is no reason for a short last batch.
        self.drawn = self.per_epoch * self.batch_size if sampling == "random" else self.total
        self.sampling = sampling
        self.seed = seed

    def draw(self, long long step):
        """This rank's rows of the step's batch."""
        cdef Py_ssize_t count
        cdef const Py_ssize_t* rows = self.batch(step, &count)
        cdef Py_ssize_t first = rows - self.indices
        return self.order[first:first + count]

    def between(self, Py_ssize_t start, Py_ssize_t stop):
        """This rank's share of the rows from `start` to `stop` of all, in order."""
        return range(self.edge(start), self.edge(min(stop, self.total)))

    def forget(self):
        """Free the epoch's order. A later step lays it out again."""
        self.order, self.indices = None, NULL

    def spare(self, int k):
        """This rank's rows of a fixed random batch that is no part of the run's sequence."""
        together = max(SPARE_ROWS // self.batch_size, 1)  # a generator is slow to make
        block, place = divmod(k, together)
        if self.spares is None or self.spares[0] != block:
            rng = np.random.default_rng([self.seed, self.rank, 1, block])
            shape = together, self.batch_size
            self.spares = block, rng.integers(max(self.rows, 1), size=shape, dtype=np.intp)
        count = self.edge((k + 1) * self.batch_size) - self.edge(k * self.batch_size)
        return self.spares[1][place, :count]

    cdef Py_ssize_t edge(self, Py_ssize_t position) noexcept nogil:
        """How many of the first `position` rows of an epoch are this rank's."""
        cdef Py_ssize_t k, taken = 0, left = self.total
        for k in range(self.rank + 1):
            if self.shards[k] == left:
                return position if k == self.rank else 0
            taken = <long long>position * self.shards[k] // left
            position -= taken
            left -= self.shards[k]
        return taken

    cdef int shuffle(self, long long step) except -1:
        """Lay out the epoch that holds `step`."""
        epoch = step // self.per_epoch
        self.forget()
        rng = np.random.default_rng([self.seed, self.rank, 0, epoch])
        if self.sampling == "random":
            order = rng.integers(max(self.rows, 1), size=self.edge(self.drawn) + 1, dtype=np.intp)
        else:
            order = np.arange(self.rows + 1)  # the spare entry gives an empty shard an address
            if self.sampling == "shuffle":
                rng.shuffle(order[:self.rows])
        cdef const Py_ssize_t[::1] view = order
        self.order, self.indices, self.began = order, &view[0], epoch * self.per_epoch
        return 0

    cdef const Py_ssize_t* batch(self, long long step, Py_ssize_t* count) except NULL nogil:
        if self.indices == NULL or not 0 <= step - self.began < self.per_epoch:
            with gil:
                self.shuffle(step)
        cdef Py_ssize_t position = (step - self.began) * self.batch_size
        cdef Py_ssize_t first = self.edge(position)
        count[0] = self.edge(min(position + self.batch_size, self.drawn)) - first
        return self.indices + first
