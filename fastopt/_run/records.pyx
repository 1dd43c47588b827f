"""What a run remembers of its losses, in fixed memory."""

cimport numpy as cnp
from libc.math cimport NAN

import numpy as np

cnp.import_array()


cdef copied(double* values, cnp.npy_intp count):
    return cnp.PyArray_Copy(cnp.PyArray_SimpleNewFromData(1, &count, cnp.NPY_DOUBLE, values))


cdef class History:
    """The loss and rate at each step. When it is full, neighbouring entries merge.

    An entry then holds its steps' mean loss if `averaged`, and otherwise their last.
    """

    def __init__(self, bint averaged):
        self.averaged = averaged

    def arrays(self):
        """`step`, `fun` and `lr`."""
        saved = self.save()
        fun, stride = saved["values"], <long long>1 << self.shift
        step = np.arange(stride, self.count + stride, stride)
        step[len(step) - 1:] = self.count
        if self.averaged and self.count:
            fun[:len(fun) - 1] /= stride
            fun[len(fun) - 1] /= self.count - ((len(fun) - 1) << self.shift)
        return {"step": step, "fun": fun, "lr": saved["rates"]}

    def save(self):
        cdef Py_ssize_t size = ((self.count - 1) >> self.shift) + 1
        values, rates = copied(self.values, size), copied(self.rates, size)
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
