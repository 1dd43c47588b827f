"""The automatic rate at each step: a ceiling from Prodigy's estimate of the distance to go.

For a convex function and any weights w ≥ 0, the minimum lies at least

    d = Σ w·⟨g, x0 − x⟩ / ‖Σ w·g‖₁

from x0 in some coordinate (Mishchenko and Defazio, 2024). That grows exponentially while steps are
too short, and stops once they overshoot. Prodigy takes the largest d so far as Adam's rate. Here it
sets the length of a step, so that it serves every method:

    rate = min(SHARE · d / (the mean step at a rate of 1), cap, twice the last rate)

The `cap` is `RateControl`'s. All the sums are over a sample of each leaf's entries.
"""

from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.math cimport INFINITY, copysign, fabs, isfinite, pow

from fastopt._kernels.address cimport address
from fastopt._kernels.scalars cimport real

import math

import numpy as np

cdef double SHARE = 0.17    # of d in a step: about what Adam takes at a rate of d
cdef double MEMORY = 0.995  # of the mean step
cdef double LONGER = 4      # each trial step, than the one before
cdef double OVERSHOT = 4    # times the first gradients, for one that points back to x0
cdef Py_ssize_t TRIALS = 11  # the first two measure the gradient; the last two are of full length
cdef Py_ssize_t SAMPLE = 512, LEAF_SAMPLE = 32, WIDEST_STRIDE = 127

cdef enum:  # what is kept of each entry in the sample. The first two are NaN until it is seen.
    ORIGIN, PREVIOUS, TOTAL, KEPT


cdef class Distance:
    """`estimate` is the largest d. `gain` and `norm` are the latest one's two sums.

    `highest` is the largest `rate` since the last `limit`. With no `leaves`, the cap alone acts.
    `slope` is the latest gradient's 1-norm, and `inward` its inner product with x − x0.
    """

    version = 2

    def __init__(self, leaves, bint decoupled):
        self.leaves = len(leaves)
        self.watches = <Watch*>PyMem_Calloc(self.leaves + 1, sizeof(Watch))
        if self.watches == NULL:
            raise MemoryError
        entries = sum([leaf.place.stop - leaf.place.start for leaf in leaves])
        widest, count = min(entries // SAMPLE + 1, WIDEST_STRIDE), 0
        for k, leaf in enumerate(leaves):
            size = leaf.place.stop - leaf.place.start
            stride = max(min(widest, size // LEAF_SAMPLE), 1)
            while size and math.gcd(stride, size) > 1:  # or it would miss whole columns
                stride += 1
            decay = 0 if decoupled else leaf.weight_decay
            self.watches[k] = Watch(
                leaf.place.start, size, stride, count, decay, leaf.l1, not leaf.lr
            )
            count += (size + stride - 1) // stride
        self.table = np.empty((count, KEPT))
        self.entries = <double*>address(self.table)
        self.start(0, 0)

    def __dealloc__(self):
        PyMem_Free(self.watches)

    def start(self, double length, double longest, double most=INFINITY, bint trials=False):
        """Begin at the next point, which is at least `length` from the minimum.

        No entry of the first direction is above `longest`, and the estimate never passes `most`.
        If `length` is only a guess, the first steps can be `trials` that work up to it.
        """
        self.most, self.trials, self.first_slope = most, TRIALS * trials, 0
        self.estimate, self.cap = min(length, most), INFINITY
        if trials:
            self.estimate /= pow(LONGER, TRIALS - 2)
        self.rate = self.first_rate = SHARE * self.estimate / longest if longest else 0
        self.table[:, ORIGIN] = np.nan
        self.forget()

    def forget(self):
        """Drop the latest steps, which were taken back, and warm up again."""
        self.table[:, PREVIOUS], self.table[:, TOTAL] = np.nan, 0
        self.gain = self.norm = self.moved = self.pushed = self.last_rate = 0
        self.rate = self.highest = min(self.cap, self.first_rate)

    def limit(self, double cap):
        """Keep the rate from passing `cap`."""
        self.cap = cap
        self.rate = self.highest = min(self.rate, cap)

    def position(self):
        """The sample's move from its origin."""
        return np.nan_to_num(self.table[:, PREVIOUS] - self.table[:, ORIGIN])

    def save(self):
        rates = [self.rate, self.cap, self.first_rate, self.last_rate, self.highest]
        sums = [self.estimate, self.gain, self.norm, self.moved, self.pushed]
        limits = [self.most, self.trials, self.first_slope]
        return {"rates": rates, "sums": sums, "limits": limits, "table": self.table}

    def load(self, saved):
        self.rate, self.cap, self.first_rate, self.last_rate, self.highest = saved["rates"]
        self.estimate, self.gain, self.norm, self.moved, self.pushed = saved["sums"]
        self.most, self.trials, self.first_slope = saved["limits"]
        self.table[:] = saved["table"]

    cdef void begin_step(self, double factor) noexcept nogil:
        """The step that is about to be observed has this factor on `rate`."""
        self.step_rate = self.rate * factor
        self.slope = self.inward = 0
        self.moved *= MEMORY
        self.pushed *= MEMORY

    cdef void observe(self, Py_ssize_t k, const Span* span, Py_ssize_t entry) noexcept nogil:
        """Take in the `x` and `g` of a span that begins at this entry of leaf `k`."""
        if span.wide:
            add(self, &self.watches[k], <double*>span.x, <double*>span.g, entry, span.size)
        else:
            add(self, &self.watches[k], <float*>span.x, <float*>span.g, entry, span.size)

    cdef void observe_flat(self, char* x, char* g, bint wide, bint penalised) noexcept nogil:
        """Take in flat vectors. A `penalised` gradient has the penalties' slopes already."""
        cdef Watch watch
        cdef Py_ssize_t k
        for k in range(self.leaves):
            watch = self.watches[k]
            if watch.frozen:
                continue
            if penalised:
                watch.weight_decay = watch.l1 = 0
            if wide:
                add(self, &watch, <double*>x + watch.start, <double*>g + watch.start, 0, watch.size)
            else:
                add(self, &watch, <float*>x + watch.start, <float*>g + watch.start, 0, watch.size)

    cdef void end_step(self) noexcept nogil:
        """Set the next step's rate. While nothing is seen to move, only a cap can raise it."""
        cdef double d, ceiling = self.cap if isfinite(self.cap) else self.rate
        if self.moved > 0 and self.pushed > 0:
            d = min(self.gain / self.norm, self.most)
            if self.estimate < d < INFINITY:
                self.cap *= d / self.estimate  # it was set for a nearer goal
                self.estimate = d
            ceiling = SHARE * self.estimate * (self.pushed / self.moved)
        self.last_rate = self.step_rate
        self.rate = min(2 * self.rate, min(self.cap, ceiling))
        if self.trials:
            self.lengthen()
        self.highest = max(self.highest, self.rate)

    cdef void lengthen(self) noexcept nogil:
        """After a trial, unless it overshot. From there on, only d raises the estimate."""
        cdef double factor = LONGER if self.trials > 2 else 1
        cdef double way_back = 0  # as a share of the estimate
        self.trials -= 1
        if self.trials >= TRIALS - 2:
            self.first_slope = max(self.first_slope, self.slope)
        elif self.inward > 0 and self.slope > OVERSHOT * self.first_slope > 0:
            self.trials, factor = 0, self.first_slope / self.slope / LONGER
            self.step_rate = self.last_rate = self.step_rate * factor  # it is yet to be taken
            way_back = SHARE / LONGER
        self.estimate *= way_back or factor
        self.rate = self.first_rate = self.first_rate * factor


cdef inline void add(
    Distance self, const Watch* leaf, real* x, real* g, Py_ssize_t entry, Py_ssize_t count
) noexcept nogil:
    """As in Prodigy, w goes as the square of the rate. Steps are weighted by their gradients."""
    cdef Watch watch = leaf[0]
    cdef Py_ssize_t skipped = (entry + watch.stride - 1) // watch.stride
    cdef Py_ssize_t i = skipped * watch.stride - entry
    cdef double* kept = self.entries + (watch.first + skipped) * <Py_ssize_t>KEPT
    cdef double weight = self.step_rate / self.first_rate * (self.rate / self.first_rate)
    weight *= not self.trials
    cdef double gain = 0, norm = 0, moved = 0, pushed = 0, size = 0, here, step, slope, total
    while i < count:
        here = x[i]
        size += fabs(g[i])
        step, kept[<int>PREVIOUS] = fabs(here - kept[<int>PREVIOUS]), here
        if step > 0:  # else a bound or l1 holds it, and its slope says nothing
            slope = g[i] + watch.weight_decay * here + copysign(watch.l1, here)
            total = kept[<int>TOTAL] + weight * slope
            gain += slope * (kept[<int>ORIGIN] - here)
            norm += fabs(total) - fabs(kept[<int>TOTAL])
            moved += fabs(slope) * step
            pushed += fabs(slope)
            kept[<int>TOTAL] = total
        elif kept[<int>ORIGIN] != kept[<int>ORIGIN]:
            kept[<int>ORIGIN] = here
        i += watch.stride
        kept += <Py_ssize_t>KEPT
    self.slope += watch.stride * size
    self.inward -= watch.stride * gain
    self.gain += watch.stride * weight * gain
    self.norm += watch.stride * norm
    self.moved += watch.stride * moved
    self.pushed += watch.stride * pushed * self.last_rate
