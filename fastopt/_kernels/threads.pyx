"""Shares a pass among OpenMP threads. The only module that knows of OpenMP."""

from cython.parallel cimport prange
from libc.string cimport memset

from fastopt._kernels.jobs cimport PEAKS
from fastopt._kernels.spans cimport ADDED, SUMS

import ctypes
import os
import sys
from pathlib import Path

cdef extern from *:
    """
    #ifdef _WIN32
    #include <process.h>
    #define getpid _getpid
    #else
    #include <unistd.h>
    #endif
    #ifdef _OPENMP
    #include <omp.h>
    #define HAS_OPENMP 1
    #else
    #define HAS_OPENMP 0
    #define omp_get_max_threads() 1
    #define omp_get_wtime() 0.0
    #endif
    """
    bint HAS_OPENMP
    int getpid() nogil
    int omp_get_max_threads() nogil
    double omp_get_wtime() nogil

OPENMP = HAS_OPENMP

cdef double DEBT = 0.01  # seconds
cdef double REST = 50    # times as long as was lost


def _forked_before_import():
    """Linux flags a process that has forked but not run a new program (PF_FORKNOEXEC)."""
    stat = Path("/proc/self/stat")
    if sys.platform != "linux" or not stat.exists():
        return False
    return int(stat.read_bytes().rpartition(b")")[2].split()[6]) & 0x40


def _pause():
    """End this thread's idle workers. After a fork, any user of GNU OpenMP would wait for them."""
    pause = getattr(ctypes.CDLL(__file__), "omp_pause_resource_all", None)  # from OpenMP 5
    if pause and available() > 1:
        pause(1)


if OPENMP and hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause)

cdef int importer = -1 if _forked_before_import() else getpid()


cpdef int available() noexcept nogil:
    """OpenMP's limit, or 1 in a forked child, where libgomp would wait for threads it lost."""
    return omp_get_max_threads() if getpid() == importer else 1


cdef void run_range(
    Pass work, const Step* step, const Span* spans, Py_ssize_t count,
    Py_ssize_t start, Py_ssize_t stop, double* sums
) noexcept nogil:
    """Work on elements [start, stop) of the spans, laid end to end."""
    cdef Py_ssize_t k = 0, end = count, middle
    cdef const Span* span
    while end - k > 1:
        middle = (k + end) // 2
        if spans[middle].offset <= start:
            k = middle
        else:
            end = middle
    memset(sums, 0, SUMS * sizeof(double))
    while k < count and spans[k].offset < stop:
        span = &spans[k]
        work(step, span, max(start - span.offset, 0), min(stop - span.offset, span.size), sums)
        k += 1


cdef int count_pieces(Py_ssize_t total) noexcept nogil:
    """The cut is the same for any thread count, so that the sums round alike."""
    cdef int pieces = 2
    while pieces < PIECES and pieces * GRAIN <= total:
        pieces *= 2
    return pieces


cdef Py_ssize_t piece_length(Py_ssize_t total, int pieces) noexcept nogil:
    return (total // pieces // 16 + 1) * 16  # whole cache lines


cdef class Team:
    """The threads of one optimizer: at most `cap`, and one whenever more would be slower."""

    def __init__(self, cap):
        self.cap = min(cap or PIECES, PIECES)
        self.governor = Governor()

    cdef void run(
        self, Pass work, bint light, const Step* step, const Span* spans, Py_ssize_t count,
        double* sums
    ) noexcept nogil:
        """Do one pass over the spans, and write its totals. A large one releases the GIL.

        A `light` pass does so little with an element that a thread needs more of them.
        """
        cdef Py_ssize_t total = spans[count - 1].offset + spans[count - 1].size if count else 0
        if total < 2 * GRAIN:
            run_range(work, step, spans, count, 0, total, sums)
            return
        cdef double partial[PIECES][SUMS]
        cdef int k, j, threads = self.threads_for(total, light), pieces = count_pieces(total)
        cdef Py_ssize_t piece = piece_length(total, pieces)
        cdef double began = omp_get_wtime()
        with nogil:
            if threads > 1:
                for k in prange(pieces, num_threads=threads, schedule="static"):
                    run_range(work, step, spans, count, k * piece, (k + 1) * piece, partial[k])
            else:
                for k in range(pieces):
                    run_range(work, step, spans, count, k * piece, (k + 1) * piece, partial[k])
        for j in range(SUMS):
            sums[j] = 0
            for k in range(pieces):
                sums[j] = sums[j] + partial[k][j] if j < ADDED else max(sums[j], partial[k][j])
        self.busy += omp_get_wtime() - began

    cdef void share_pieces(
        self, Task task, const Job* job, Py_ssize_t total, double* sums, int count
    ) noexcept nogil:
        cdef int k, j, threads = self.threads_for(total, True), pieces = count_pieces(total)
        cdef Py_ssize_t piece = piece_length(total, pieces)
        cdef double part, began = omp_get_wtime()
        with nogil:
            if threads > 1:
                for k in prange(pieces, num_threads=threads, schedule="static"):
                    run_piece(
                        task, job, k * piece, min((k + 1) * piece, total), sums + k * count, count
                    )
            else:
                for k in range(pieces):
                    run_piece(
                        task, job, k * piece, min((k + 1) * piece, total), sums + k * count, count
                    )
        for k in range(1, pieces):
            for j in range(count):
                part = sums[k * count + j]
                sums[j] = max(sums[j], part) if j < PEAKS else sums[j] + part
        self.busy += omp_get_wtime() - began

    cdef int threads_for(self, Py_ssize_t total, bint light) noexcept nogil:
        if not self.governor.parallel:
            return 1
        return min(available(), self.cap, total // (GRAIN * (2 if light else 1)))

    cdef void end_turn(self) noexcept nogil:
        """Mark the end of a step, for the governor."""
        if self.busy == 0 or self.cap == 1:
            return
        cdef double now = omp_get_wtime()
        if self.turn_began:
            self.governor.observe(self.busy, now - self.turn_began)
        self.turn_began = now
        self.busy = 0

    cdef void divide(self, Chore chore, void* work, Py_ssize_t count) noexcept nogil:
        """Do brief items, as one turn. A thread gets the same ones each time, from its cache."""
        cdef int k, threads = self.threads_for(count * (GRAIN // FEWEST_ITEMS), False)
        cdef double began = omp_get_wtime()
        if threads > 1:
            for k in prange(threads, num_threads=threads, schedule="static"):
                chore(work, k * count // threads, (k + 1) * count // threads)
        else:
            chore(work, 0, count)
        self.busy += omp_get_wtime() - began
        self.end_turn()

    cdef void deal(self, Chore chore, void* work, Py_ssize_t count) noexcept nogil:
        """Do items of unknown length, on threads from the first.

        On a busy machine, waiting for a thread can take longer than all the items. Once that has
        cost `DEBT`, the threads rest.
        """
        cdef Py_ssize_t k
        cdef int threads = min(available(), self.cap, count)
        cdef double start, spent = 0, began = omp_get_wtime()
        if threads < 2 or began < self.rest_until:
            chore(work, 0, count)
            return
        for k in prange(count, num_threads=threads, schedule="dynamic"):
            start = omp_get_wtime()
            chore(work, k, k + 1)
            spent += omp_get_wtime() - start
        self.debt = max(self.debt + (omp_get_wtime() - began) - spent, -DEBT)
        if self.debt > DEBT:
            self.rest_until, self.debt = began + REST * self.debt, 0
