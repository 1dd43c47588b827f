"""Running sums of a stochastic run's losses and gradients, which each step adds to."""

from fastopt._kernels.scalars cimport real

import numpy as np

from fastopt._vectors import sample_of

cnp.import_array()

cdef double STRETCH = 0.05  # of the steps so far
cdef int SHORTEST = 4       # steps
cdef int MANY = 10          # passes


cdef void add_gradient(Sums sums, real* g) noexcept nogil:
    cdef real* gradient = <real*>cnp.PyArray_DATA(sums.gradients)
    cdef double* squares = <double*>cnp.PyArray_DATA(sums.squares)
    cdef double entry
    cdef Py_ssize_t i
    for i in range(sums.size):
        gradient[i] += g[i]
    for i in range(sums.places.shape[0]):
        entry = g[sums.places[i]]
        squares[i] += entry * entry


cdef class Sums:
    """Sums over the current stretch and the one before.

    `losses` holds sums and squares about `origin`. `squares` is of the watched entries.
    A pass over the batches takes `period` steps.
    """

    def __init__(self, x, long long period):
        self.size, self.wide, self.period = x.size, x.dtype == float, period
        sample = sample_of(x)
        self.places = np.arange(x.size, dtype=np.intp) if isinstance(sample, slice) else sample
        self.losses = np.zeros((2, 2))
        self.gradients = np.zeros((2, x.size), x.dtype)
        self.squares = np.zeros((2, self.places.shape[0]))

    def load(self, saved):
        self.counts, self.origin = saved["counts"][:2], saved["origin"]
        for name in "losses", "gradients", "squares":
            getattr(self, name)[:] = saved[name]

    cdef int add(self, long long nit, double f, char* g) except -1 nogil:
        cdef double* losses = <double*>cnp.PyArray_DATA(self.losses)
        # Once there are many passes, stretches are whole ones, which no order of batches biases.
        cdef bint aligned = nit % self.period == 0 or nit < MANY * self.period
        if aligned and self.counts[0] >= max(SHORTEST, STRETCH * nit):
            with gil:
                self.cut()
        if not self.counts[1] and not self.counts[0]:
            self.origin = f
        self.counts[0] += 1
        losses[0] += f - self.origin
        losses[1] += (f - self.origin) * (f - self.origin)
        if self.wide:
            add_gradient(self, <double*>g)
        else:
            add_gradient(self, <float*>g)
        return 0

    cdef int cut(self) except -1:
        count, (total, squares) = self.counts[0], self.losses[0]
        self.origin += float(total) / count
        self.losses[:] = (0, 0), (0, squares - total * total / count)
        self.counts = [0, count]
        self.gradients[1], self.gradients[0] = self.gradients[0], 0
        self.squares[1], self.squares[0] = self.squares[0], 0
        return 0
