"""Decides from the timing of the live loop whether threads pay.

Idle OpenMP workers spin, and so do those of BLAS. With a matrix product between steps the two
pools fight for the cores, and the loop can be many times slower than with a serial step. No
array size predicts that. The bits do not depend on the thread count, so the clock may choose.
"""

from libc.time cimport CLOCKS_PER_SEC, clock

cdef double STALL = 0.01    # seconds that one fight may cost: a few scheduler time slices
cdef double BRIEF = 8e-6    # seconds in the kernels that could not repay waking a thread
cdef double GAMBLE = 0.02   # the share of the running time that may go on trials that fail
cdef double RECHECK = 100   # how many times longer than a serial timing a threaded spell gets


cdef double cpu_seconds() noexcept nogil:
    """The process's CPU time. On Windows it is wall time, so threads get an early trial."""
    return <double>clock() / CLOCKS_PER_SEC


cdef class Governor:
    """Starts serial, tries threads when that is safe or affordable, and keeps them while they pay.

    `busy` and `gap` are a serial turn's usual seconds inside and outside the kernels. `tight` is
    the share of recent turns in which almost nothing ran between the steps: such a loop has
    nothing for threads to disturb, and its rare long gaps are the caller's pauses.
    """

    def __init__(self):
        self.wait, self.tight, self.spell = STALL / GAMBLE, 0.5, 4

    def record(self, double busy, double period):
        """`observe`, for Python."""
        self.observe(busy, period)

    cdef void observe(self, double busy, double period) noexcept nogil:
        """Take in one turn of the loop: its seconds in the kernels, and in all."""
        self.turns += 1
        self.tight += 0.125 * ((period - busy < 0.25 * busy) - self.tight)
        if self.parallel:
            self.observe_parallel(busy, period - busy)
        else:
            self.observe_serial(busy, period - busy)

    cdef void observe_serial(self, double busy, double gap) noexcept nogil:
        if self.turns == 1:  # it may touch new pages, or share cores with idle workers
            self.busy, self.gap, self.cpu = busy, gap, cpu_seconds()
            return
        if self.turns == 2:
            self.busy, self.gap = min(self.busy, busy), min(self.gap, gap)
        else:  # a pause in the caller's loop is no guide to the next turn
            self.busy += 0.125 * (min(busy, 2 * self.busy) - self.busy)
            self.gap += 0.125 * (min(gap, 2 * self.gap + self.busy) - self.gap)
        self.stay += self.busy + self.gap
        cdef bint safe = not self.failures and self.tight > 0.5
        if not (self.failures or self.crowded) and self.stay >= STALL:
            # A process that used one core's time has no other busy threads to fight with.
            self.crowded = cpu_seconds() - self.cpu > 1.25 * self.stay
            safe |= not self.crowded
        if self.busy > BRIEF and (safe or self.stay >= self.wait):
            self.switch(True)

    cdef void observe_parallel(self, double busy, double gap) noexcept nogil:
        cdef double period = self.busy + self.gap, gain = self.busy - busy + GAMBLE * period
        cdef bint tight = self.tight > 0.5
        cdef double allowance = 0.1 * period + (min(STALL, 50 * period) if tight else 0.1 * STALL)
        if not tight:
            gain -= min(gap - self.gap, 2 * STALL)
        self.balance = min(self.balance + gain, 5 * STALL + period)
        self.stay += period
        if self.balance > allowance:
            self.lost, self.failures = 0, 0
        if self.balance < -allowance and not self.lost:  # once may be another process's doing
            self.lost, self.balance = -self.balance, 0
        elif self.balance < -allowance:
            self.wait = min(max(self.lost - self.balance, STALL), 5 * STALL + period) / GAMBLE
            self.wait *= 1 << min(self.failures, 5)
            self.failures += 1
            self.switch(False)
        elif self.stay > (RECHECK if tight else self.spell) * (STALL + 3 * period):
            # The loop may have changed, or the serial timing may have been unlucky.
            self.wait, self.spell = STALL + period, min(4 * self.spell, RECHECK)
            self.switch(False)

    cdef void switch(self, bint parallel) noexcept nogil:
        self.parallel, self.turns = parallel, 0
        self.stay = self.balance = self.lost = 0
