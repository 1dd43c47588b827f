"""What a run remembers of its losses, in fixed memory."""

from libc.math cimport NAN

import numpy as np


cdef class History:
    """The loss and rate at each step. When it is full, neighbouring entries merge.

    An entry then holds its steps' mean loss if `averaged`, and otherwise their last.
    """

    def __init__(self, bint averaged):
        self.averaged = averaged

    def arrays(self):
        """`step`, `fun` and `lr`."""
        saved = self.save()
        step = np.minimum(np.arange(1, len(saved["values"]) + 1) << self.shift, self.count)
        fun = saved["values"]
        if self.averaged and self.count:
            fun[:len(fun) - 1] /= <long long>1 << self.shift
            fun[len(fun) - 1] /= self.count - ((len(fun) - 1) << self.shift)
        return {"step": step, "fun": fun, "lr": saved["rates"]}

    def save(self):
        cdef Py_ssize_t k, size = ((self.count - 1) >> self.shift) + 1
        cdef double[:, ::1] table = np.empty((2, size))
        for k in range(size):
            table[0, k], table[1, k] = self.values[k], self.rates[k]
        values, rates = np.asarray(table)
        counts = {"count": self.count, "shift": self.shift, "averaged": self.averaged}
        return {**counts, "values": values, "rates": rates}

    def load(self, saved):
        self.count, self.shift, self.averaged = saved["count"], saved["shift"], saved["averaged"]
        if not 0 <= self.count <= CAPACITY << saved["shift"] or len(saved["values"]) > CAPACITY:
            raise ValueError("the saved history is damaged")
        for k, (value, rate) in enumerate(zip(saved["values"], saved["rates"])):
            self.values[k], self.rates[k] = value, rate

    cdef void add(self, double value, double rate) noexcept nogil:
        cdef Py_ssize_t k
        if self.count >> self.shift == CAPACITY:
            for k in range(CAPACITY // 2):
                self.values[k] = self.values[2 * k + 1] + self.averaged * self.values[2 * k]
                self.rates[k] = self.rates[2 * k + 1]
            self.shift += 1
        k = self.count >> self.shift
        if self.averaged and k << self.shift != self.count:
            value += self.values[k]
        self.values[k], self.rates[k] = value, rate
        self.count += 1


cdef class Tally:
    """The count, first, mean and variance of the losses since it was last reset."""

    version = 1

    @property
    def mean(self):
        return self.first + self.total / self.count if self.count else NAN

    @property
    def variance(self):
        if self.count < 2:
            return 0.0
        return max(self.squares - self.total * self.total / self.count, 0) / (self.count - 1)

    def reset(self):
        self.count = 0
        self.total = self.squares = 0

    def save(self):
        return {"sums": [self.count, self.first, self.total, self.squares]}

    def load(self, saved):
        self.count, self.first, self.total, self.squares = saved["sums"]

    cdef void add(self, double value) noexcept nogil:
        if self.count == 0:
            self.first = value  # sums about a nearby value do not cancel
        value -= self.first
        self.count += 1
        self.total += value
        self.squares += value * value
