"""Two ways to keep many lanes busy: in step for a vectorised `fun`, apart for a compiled one."""

from cpython.exc cimport PyErr_CheckSignals
from cpython.time cimport perf_counter
from libc.string cimport memcpy, memset

from fastopt._kernels.threads cimport Team
from fastopt._many.answers cimport Answers
from fastopt._many.lane cimport Lane
from fastopt._objective.lowlevel cimport LowLevel
from fastopt._objective.trap cimport Trap

import numpy as np

from fastopt._kernels.threads import available

cdef double MEMORY = 1 << 27  # bytes, for all the lanes
cdef double BURST = 1e8  # times n³, for the lanes that are told between two looks for Ctrl-C
cdef int IN_DOUBT = -2  # stands for the problem of a lane that waits for the GIL
cdef int UNWATCHED = 16  # calls between two looks at the clock,
cdef double BRIEF = 1e-4  # while those come within so many seconds
cdef int SPREAD = 8  # lanes for each thread, so that none is left long with the last of them


cdef object addresses(list objects):
    return np.array([<size_t><void*>item for item in objects], np.uintp)


cdef class Lanes:
    """Up to `most` lanes, as far as they fit in memory, but one for each thread."""

    cdef list lanes
    cdef size_t[::1] addresses  # of those, for use without the GIL
    cdef Answers answers
    cdef Team team
    cdef int threads
    cdef readonly Py_ssize_t admitted

    def __init__(self, Answers answers, settings, Py_ssize_t most):
        self.answers, self.team = answers, Team(settings.threads)
        self.threads = min(available(), self.team.cap)
        first = Lane(answers, settings)
        count = min(most, answers.k, max(int(MEMORY / first.nbytes), self.threads))
        self.lanes = [first, *[Lane(answers, settings) for _ in range(1, count)]]
        self.addresses = addresses(self.lanes)

    def __len__(self):
        return len(self.lanes)

    cdef inline void* lane(self, Py_ssize_t k) noexcept nogil:
        return <void*>self.addresses[k]

    def close(self):
        """Write where the unfinished problems have got to."""
        cdef Lane lane
        for lane in self.lanes:
            if lane.problem >= 0:
                lane.close()


cdef class Lockstep(Lanes):
    """Each round asks for one point from every lane. One that is free takes the next problem."""

    cdef Py_ssize_t[::1] problems  # each lane's, or -1, or IN_DOUBT
    cdef double[:, ::1] points     # and its request: a lane is touched only by its own thread
    cdef Py_ssize_t[::1] asked     # the lanes of this round
    cdef Py_ssize_t count, told
    cdef const double[::1] f
    cdef const double[:, ::1] g

    def __init__(self, Answers answers, settings):
        super().__init__(answers, settings, settings.batch_size)
        self.problems, self.asked = np.full((2, len(self.lanes)), -1, np.intp)
        self.points = np.empty((len(self.lanes), answers.n))

    def ask(self):
        """The unfinished problems' numbers, and their points: none once all have ended."""
        cdef Py_ssize_t k, n = self.answers.n, m = 0
        cdef Py_ssize_t[::1] problems = np.empty(len(self.lanes), np.intp)
        cdef double[:, ::1] x = np.empty((len(self.lanes), n))
        for k in range(len(self.lanes)):
            if self.problems[k] == IN_DOUBT:
                self.post(k, (<Lane>self.lane(k)).settle())
            while self.problems[k] < 0 and self.admitted < self.answers.k:
                self.post(k, (<Lane>self.lane(k)).admit(self.admitted))
                self.admitted += 1
            if self.problems[k] >= 0:
                self.asked[m], problems[m] = k, self.problems[k]
                memcpy(&x[m, 0], &self.points[k, 0], n * sizeof(double))
                m += 1
        self.count = m
        return problems.base[:m], x.base[:m]

    def tell(self, const double[::1] f, const double[:, ::1] g):
        """Answer `ask`. With finite differences, `g` is None."""
        cdef Py_ssize_t burst = max(<Py_ssize_t>(BURST / self.answers.n ** 3.0), self.threads)
        self.f, self.g, self.told = f, self.points if g is None else g, 0
        while self.told < self.count:
            with nogil:
                self.team.divide(tell_some, <void*>self, min(burst, self.count - self.told))
            self.told += burst
            PyErr_CheckSignals()

    def refuges(self):
        """For the problems of this round, a point at which `fun` has worked, or NaN."""
        cdef double[:, ::1] x = np.full((self.count, self.answers.n), np.nan)
        cdef Lane lane
        cdef Py_ssize_t m
        for m in range(self.count):
            lane = self.lanes[self.asked[m]]
            if lane.has_started():
                memcpy(&x[m, 0], lane.driver.here.v.x, self.answers.n * sizeof(double))
        return x.base

    cdef inline void post(self, Py_ssize_t k, bint wanted) noexcept nogil:
        self.problems[k] = (<Lane>self.lane(k)).problem
        if wanted:
            memcpy(&self.points[k, 0], (<Lane>self.lane(k)).point, self.answers.n * sizeof(double))
        elif self.problems[k] >= 0:
            self.problems[k] = IN_DOUBT

    cdef inline void tell_one(self, Py_ssize_t m) noexcept nogil:
        cdef Py_ssize_t k = self.asked[m]
        self.post(k, (<Lane>self.lane(k)).tell(self.f[m], &self.g[m, 0]))


cdef void tell_some(void* lanes, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t m
    for m in range(start, stop):
        (<Lockstep>lanes).tell_one((<Lockstep>lanes).told + m)


cdef class Apart(Lanes):
    """Each lane has its own share of a block of problems, and calls `fun` itself.

    A ValueError or ArithmeticError in `fun` counts as NaN there. `run` raises any other.
    """

    cdef readonly list traps        # one for each lane
    cdef size_t[::1] trap_addresses
    cdef readonly Py_ssize_t errors
    cdef readonly object error      # the last that counted as NaN
    cdef object fatal
    cdef Py_ssize_t[:, ::1] shares  # each lane's next problem, and the end of its share
    cdef double[:, ::1] scratch     # each lane's x and gradient, for `fun` to do with as it likes
    cdef double[:, ::1] rows
    cdef Py_ssize_t first
    cdef bint has_rows
    cdef double deadline

    def __init__(self, Answers answers, settings, LowLevel fun):
        super().__init__(answers, settings, SPREAD * min(available(), settings.threads or np.inf))
        self.traps = [Trap(fun) for _ in self.lanes]
        self.trap_addresses, self.shares = addresses(self.traps), np.zeros((len(self), 2), np.intp)
        self.scratch = np.empty((len(self.lanes), 2 * answers.n + 16))  # with cache lines between

    def load(self, Py_ssize_t count, rows):
        """Take the next `count` problems, with a copy of their rows of `data`, or None."""
        cdef Py_ssize_t k, lanes = len(self.lanes)
        self.first, self.has_rows = self.admitted, rows is not None and rows.size
        self.rows, self.admitted = rows, self.admitted + count
        for k in range(lanes):
            self.shares[k, 0] = self.first + k * count // lanes
            self.shares[k, 1] = self.first + (k + 1) * count // lanes

    def run(self, double seconds):
        """Work for about that long. Returns how many of the block's problems are left."""
        cdef Py_ssize_t k, left = 0, lanes = len(self.lanes)
        self.deadline = perf_counter() + seconds
        with nogil:
            self.team.deal(run_some, <void*>self, lanes)
        if self.fatal is not None:
            raise self.fatal
        for k in range(lanes):
            left += self.shares[k, 1] - self.shares[k, 0] + ((<Lane>self.lane(k)).problem >= 0)
        return left

    cdef inline void run_one(self, Lane lane, Trap trap, Py_ssize_t k) noexcept nogil:
        cdef Py_ssize_t n = self.answers.n, following = self.shares[k, 0], stop = self.shares[k, 1]
        cdef double* x = &self.scratch[k, 0]
        cdef double* row = NULL
        cdef double f, then, now = 0
        cdef int unwatched = 0
        trap.arm(True)
        while lane.problem >= 0 or following < stop:
            if not unwatched:  # reading the clock takes as long as a cheap `fun` does
                then, now = now, perf_counter()
                unwatched = UNWATCHED if now - then < BRIEF else 1
            if now >= self.deadline:
                break
            unwatched -= 1
            if lane.problem < 0:
                lane.admit(following)
                following += 1
                continue
            if self.has_rows:
                row = &self.rows[lane.problem - self.first, 0]
            memcpy(x, lane.point, n * sizeof(double))
            memset(x + n, 0, n * sizeof(double))
            f = trap.call(n, x, x + n, row)
            if trap.sprung:
                with gil:
                    if not self.forgive(trap.take()):
                        break
            if not lane.tell(f, x + n) and lane.problem >= 0 and not self.settle(lane):
                break
        trap.arm(False)
        self.shares[k, 0] = following

    cdef bint settle(self, Lane lane) noexcept with gil:
        try:
            with np.errstate(all="ignore"):  # a worker thread has its own
                lane.settle()
        except BaseException as error:
            self.fatal, self.deadline = error, 0
        return self.fatal is None

    cdef bint forgive(self, error) noexcept:
        if isinstance(error, (ValueError, ArithmeticError)):
            self.errors, self.error = self.errors + 1, error
        else:
            self.fatal, self.deadline = error, 0
        return self.fatal is None


cdef void run_some(void* lanes, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(start, stop):
        (<Apart>lanes).run_one(
            <Lane>(<Apart>lanes).lane(k), <Trap><void*>(<Apart>lanes).trap_addresses[k], k
        )
