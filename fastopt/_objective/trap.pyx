"""Catches the exceptions that a compiled `fun` cannot raise.

Numba, ctypes and Cython hand them to `sys.unraisablehook`, and return a value that means nothing.
It is often 0, which would pass for a minimum.
"""

import sys
from threading import get_ident


cdef class Trap:
    """A context in which it is that hook. It keeps what its own thread reports while `armed`."""

    def __enter__(self):
        self.thread, self.live = get_ident(), True
        self.previous, sys.unraisablehook = sys.unraisablehook, self

    def __exit__(self, *exception):
        self.live = False
        # Runs on several threads end in any order, so the last one out removes the others' too.
        while isinstance(sys.unraisablehook, Trap) and not (<Trap>sys.unraisablehook).live:
            sys.unraisablehook = (<Trap>sys.unraisablehook).previous

    def __call__(self, report):
        if not (self.armed and self.thread == get_ident()):
            self.previous(report)
        elif not self.sprung:
            self.error, self.sprung = report.exc_value, True

    cdef object take(self):
        """The exception that sprang it."""
        error, self.error, self.sprung = self.error, None, False
        return error
