"""L-BFGS (Nocedal, 1980), on a diagonal that is updated as by Gilbert and Lemaréchal (1989)."""

cimport cython

from fastopt._exact.iterate cimport Iterate, Secant
from fastopt._exact.model cimport Memory
from fastopt._kernels.jobs cimport PEAKS, pair


@cython.final
cdef class LimitedBFGS(Model):
    """The two loops of the recursion run on the pairs' inner products, which are kept. So a solve
    is three passes over memory, however many pairs there are.
    """

    def __init__(self, Iterate here, int memory):
        cdef int slots = max(memory, 1)
        cdef Py_ssize_t ring = 2 * slots * here.v.stride
        self.here, self.memory, here.v.slots = here, memory, slots
        self.state = <Memory*>self.reserve(sizeof(Memory), ring + (slots + <Py_ssize_t>2) * slots)
        here.v.pairs, here.v.weights = self.take(ring), self.take(slots)
        self.alpha, self.products = self.take(slots), self.take(<Py_ssize_t>slots * slots)

    cdef double* borrow_pair(self) noexcept nogil:
        """The next pair's place in the ring. When that is full, it costs the oldest pair."""
        if self.state.stale:
            self.overlap(self.here.v.slope)
        if self.state.count == self.here.v.slots:
            self.state.oldest = (self.state.oldest + 1) % self.here.v.slots
            self.state.count -= 1
        self.here.v.oldest = self.state.oldest
        return pair(&self.here.v, self.state.count)

    cdef void update(self, Secant secant, double length) noexcept nogil:
        self.here.v.a, self.here.v.b = secant.yDy / secant.sy, 1 / secant.sy
        self.here.v.c = 1 / secant.sBs
        self.here.run(self.here.tasks.rescale, 0)
        if self.memory:
            self.state.count += 1
            self.state.stale = True

    cdef double* product(self, int older, int newer) noexcept nogil:
        """Where s·y is kept, for one pair's s and the y of that pair or a newer one."""
        cdef Py_ssize_t slots = self.here.v.slots, oldest = self.state.oldest
        return self.products + (oldest + older) % slots * slots + (oldest + newer) % slots

    cdef void overlap(self, const double* slope) noexcept nogil:
        """Set `alpha` to each s·slope. The same pass finds the newest pair's products."""
        cdef int k, count = self.state.count
        self.here.v.source, self.here.v.oldest, self.here.v.count = slope, self.state.oldest, count
        if count:
            self.here.run(self.here.tasks.overlap, 2 * count)
        for k in range(count):
            self.alpha[k] = self.here.sums[PEAKS + 2 * k]
            self.product(k, count - 1)[0] = self.here.sums[PEAKS + 2 * k + 1]
        self.state.stale = False

    cdef void solve(self, const double* slope, double* step) noexcept nogil:
        cdef double* weights = self.here.v.weights
        cdef double beta
        cdef int j, k, count = self.state.count
        self.overlap(slope)
        for k in range(count - 1, -1, -1):
            for j in range(k + 1, count):
                self.alpha[k] -= self.alpha[j] * self.product(k, j)[0]
            self.alpha[k] /= self.product(k, k)[0]
            weights[k] = self.alpha[k]
        self.here.v.target = step
        self.here.run(self.here.tasks.precondition, count)
        for k in range(count):
            beta = self.here.sums[PEAKS + k]
            for j in range(k):
                beta += weights[j] * self.product(j, k)[0]
            weights[k] = -self.alpha[k] - beta / self.product(k, k)[0]
        if count:
            self.here.run(self.here.tasks.correct, 0)
