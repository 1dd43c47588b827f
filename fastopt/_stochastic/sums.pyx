"""Running sums of a stochastic run's losses and gradients, which each step adds to."""

from libc.string cimport memset

from fastopt._kernels.scalars cimport larger, magnitude, real

import numpy as np

from fastopt._vectors import sample_of

cnp.import_array()

cdef double STRETCH = 0.05  # of the steps so far
cdef int SHORTEST = 4       # steps
cdef int MANY = 10          # passes

cdef enum:
    LANES = 64


cdef void add_gradient(Sums sums, real* g) noexcept nogil:
    cdef real* gradient = <real*>cnp.PyArray_DATA(sums.gradients)
    cdef double* squares = <double*>cnp.PyArray_DATA(sums.squares)
    cdef double* total = <double*>cnp.PyArray_DATA(sums.total)
    cdef double entry
    cdef real steepest[LANES]  # one running maximum would not vectorise
    cdef Py_ssize_t i, start = 0
    memset(steepest, 0, sizeof(steepest))
    while start < sums.size:
        for i in range(min(<Py_ssize_t>LANES, sums.size - start)):
            gradient[start + i] += g[start + i]
            steepest[i] = larger(magnitude(g[start + i]), steepest[i])
        start += LANES
    for i in range(min(<Py_ssize_t>LANES, sums.size)):
        sums.steepest = max(sums.steepest, steepest[i])
    for i in range(sums.places.shape[0]):
        entry = g[sums.places[i]]
        squares[i] += entry * entry
        total[i] += entry


cdef class Sums:
    """Sums over the current stretch and the one before; `counts` has all earlier ones too.

    `losses` holds sums and squares about `origin`. `squares` is of the watched entries, as is
    `total`, which is over the whole run. `steepest` is the largest entry of any gradient.
    A pass over the batches takes `period` steps.
    """

    def __init__(self, x, long long period):
        self.size, self.wide, self.period = x.size, x.dtype == float, period
        sample = sample_of(x)
        self.places = np.arange(x.size, dtype=np.intp) if isinstance(sample, slice) else sample
        self.losses = np.zeros((2, 2))
        self.gradients = np.zeros((2, x.size), x.dtype)
        self.squares = np.zeros((2, self.places.shape[0]))
        self.total = np.zeros(self.places.shape[0])

    def load(self, saved):
        self.counts, self.origin = saved["counts"], saved["origin"]
        self.steepest = saved["steepest"]
        for name in "losses", "gradients", "squares", "total":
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
        self.counts = [0, count, self.counts[1] + self.counts[2]]
        self.gradients[1], self.gradients[0] = self.gradients[0], 0
        self.squares[1], self.squares[0] = self.squares[0], 0
        return 0
