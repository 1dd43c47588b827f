"""Catches the exceptions that a compiled `fun` cannot raise.

Numba, ctypes and Cython hand them to `sys.unraisablehook`, and return a value that means nothing.
It is often 0, which would pass for a minimum.
"""

cimport cython

import sys


@cython.final
cdef class Trap:
    """Calls `fun`, from one thread at a time. Inside a `Hook`, an exception leaves it `sprung`."""

    def __init__(self, LowLevel fun):
        self.fun = fun

    cdef object take(self):
        """The exception that sprang it. It is then set again."""
        error, self.error, self.sprung = self.error, None, False
        return error


cdef class Hook:
    """A context in which it is `sys.unraisablehook`. It passes on what is not for its traps."""

    cdef list traps
    cdef object previous
    cdef bint live

    def __init__(self, traps):
        self.traps = list(traps)

    def __enter__(self):
        self.previous, sys.unraisablehook, self.live = sys.unraisablehook, self, True

    def __exit__(self, *exception):
        self.live = False
        # Runs on several threads end in any order, so the last one out removes the others' too.
        while isinstance(sys.unraisablehook, Hook) and not (<Hook>sys.unraisablehook).live:
            sys.unraisablehook = (<Hook>sys.unraisablehook).previous

    def __call__(self, report):
        cdef Trap trap
        for trap in self.traps:
            if trap.thread == PyThread_get_thread_ident():
                if not trap.sprung:
                    trap.error, trap.sprung = report.exc_value, True
                return
        self.previous(report)
