"""Decides from the timing of the live loop whether threads pay.

Idle OpenMP workers spin, and so do those of BLAS. With a matrix product between steps the two
pools fight for the cores, and the loop can be many times slower than with a serial step. No
array size predicts that. The bits do not depend on the thread count, so the clock may choose.
"""

from libc.time cimport CLOCKS_PER_SEC, clock

cdef double STALL = 0.01    # seconds that one fight may cost: a few scheduler time slices
cdef double GAMBLE = 0.02   # the share of the running time that may go on trials that fail
cdef double RECHECK = 100   # how many times longer a threaded spell is than a serial timing


cdef double cpu_seconds() noexcept nogil:
    return <double>clock() / CLOCKS_PER_SEC


cdef class Governor:
    """Starts serial, tries threads when that is safe or affordable, and keeps them while they pay.

    `busy` and `period` are the serial times of the kernels and of a whole turn of the loop.
    `tight` is the share of recent turns in which almost nothing ran between the steps.
    """

    def __init__(self):
        self.wait = STALL / GAMBLE

    def record(self, double busy, double period):
        """`observe`, for Python."""
        self.observe(busy, period)

    cdef void observe(self, double busy, double period) noexcept nogil:
        """Take in one turn of the loop: its seconds in the kernels, and in all."""
        self.steps += 1
        cdef double memory = 1.0 / min(self.steps, 8)
        self.tight += memory * ((period - busy < 0.25 * busy) - self.tight)
        if self.parallel:
            self.observe_parallel(busy, period)
        else:
            self.observe_serial(busy, period)

    cdef void observe_serial(self, double busy, double period) noexcept nogil:
        if self.steps == 1:
            self.cpu = cpu_seconds()
        if self.steps <= 2:  # the first turn touches new pages, or shares cores with idle workers
            self.busy = busy if self.steps == 1 else min(self.busy, busy)
            self.period = period if self.steps == 1 else min(self.period, period)
        else:  # a pause in the caller's loop is no guide to the next turn
            self.busy += 0.125 * (min(busy, 2 * self.busy) - self.busy)
            self.period += 0.125 * (min(period, 2 * self.period) - self.period)
        if self.steps == 1:
            return
        self.stay += self.period
        if self.stay >= self.wait or (self.failures == 0 and self.tight > 0.5):
            self.switch(True)
        elif self.failures == 0 and self.stay >= STALL:
            # If the process used one core's time, it has no other busy threads to fight with.
            if cpu_seconds() - self.cpu < 1.25 * self.stay:
                self.switch(True)
            else:
                self.failures = 1

    cdef void observe_parallel(self, double busy, double period) noexcept nogil:
        # A tight loop has nothing to disturb, and its rare long gaps are the caller's pauses.
        cdef bint tight = self.tight > 0.5 or (self.steps == 1 and self.period < 1.25 * self.busy)
        cdef double gain = self.busy - busy if tight else (1 + GAMBLE) * self.period - period
        cdef double allowance = 2 * STALL if tight else 0.1 * STALL + 0.25 * self.period
        self.balance = min(self.balance + gain, 5 * STALL + self.period)
        self.stay += self.period
        if self.balance < -allowance:
            self.wait = max(STALL, -self.balance) / GAMBLE * (1 << min(self.failures, 6))
            self.failures += 1
            self.switch(False)
        elif self.stay > RECHECK * (STALL + 3 * self.period):  # the loop may have changed
            self.wait = STALL + 2 * self.period
            self.failures = 0
            self.switch(False)

    cdef void switch(self, bint parallel) noexcept nogil:
        self.parallel = parallel
        self.steps = 0
        self.stay = self.balance = 0
