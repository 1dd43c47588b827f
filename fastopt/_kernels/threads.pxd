from libc.string cimport memset

from fastopt._kernels.governor cimport Governor
from fastopt._kernels.jobs cimport Job, Task
from fastopt._kernels.spans cimport Pass, Span, Step

cdef enum:
    GRAIN = 8192  # the fewest elements worth a thread
    FEWEST_ITEMS = 16  # the same, of `divide`
    PIECES = 64   # the most that a pass is cut into

# Does items [start, stop) of some work, which owe nothing to any others.
ctypedef void (*Chore)(void* work, Py_ssize_t start, Py_ssize_t stop) noexcept nogil


cdef inline void run_piece(
    Task task, const Job* job, Py_ssize_t start, Py_ssize_t stop, double* sums, int count
) noexcept nogil:
    memset(sums, 0, count * sizeof(double))
    task(job, start, stop, sums)


cdef class Team:
    cdef readonly Governor governor
    cdef int cap
    cdef double busy, turn_began
    cdef double debt, rest_until  # of `deal`

    cdef void run(
        self, Pass work, bint light, const Step* step, const Span* spans, Py_ssize_t count,
        double* sums
    ) noexcept nogil
    cdef void share_pieces(
        self, Task task, const Job* job, Py_ssize_t total, double* sums, int count
    ) noexcept nogil
    cdef int threads_for(self, Py_ssize_t total, bint light) noexcept nogil
    cdef void end_turn(self) noexcept nogil
    cdef void divide(self, Chore chore, void* work, Py_ssize_t count) noexcept nogil
    cdef void deal(self, Chore chore, void* work, Py_ssize_t count) noexcept nogil

    cdef inline void share(
        self, Task task, const Job* job, Py_ssize_t total, double* sums, int count
    ) noexcept nogil:
        """Do one of the solver's tasks, and write its `count` totals. A large one releases the GIL.

        From 2·GRAIN elements on, `sums` needs room for PIECES times as many.
        """
        if total < 2 * GRAIN:
            run_piece(task, job, 0, total, sums, count)
        else:
            self.share_pieces(task, job, total, sums, count)
