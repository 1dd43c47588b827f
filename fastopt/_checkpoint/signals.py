"""Lets a run save itself when a scheduler, or a closed terminal, ends its process."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from fastopt._checkpoint.action import Action

# Windows has SIGBREAK in place of SIGHUP: for Ctrl-Break, and when its console is closed.
SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP", "SIGBREAK")]


class Disposition:
    """How a signal is handled now: by Python, and below it, where C code may have a handler."""

    def __init__(self, number: int) -> None:
        self.number, self.python, self.action = number, signal.getsignal(number), Action(number)

    def restore(self) -> None:
        signal.signal(self.number, self.python)
        self.action.restore()


class Termination:
    """On a signal it saves, and then does what would have happened without it.

    A run can be saved wherever Python notices a signal, even in the middle of `fun`, so nothing
    is unwound: if the user's own handler returns, the run goes on. A handler that was set during
    the run may still call this one afterwards, which then only passes the signal on.
    """

    def __init__(self) -> None:
        self.previous: dict[int, Disposition] = {}
        self.pythons = 0  # the address of the C function behind Python's handlers
        self.pending: list[tuple[int, FrameType | None]] = []
        self.holding = 0
        self.process: int | None = None  # the run's, while it lasts
        self.save: Callable[[], object] | None = None
        self.leave: Callable[[], object] | None = None

    @contextmanager
    def watching(
        self, save: Callable[[], object] | None, leave: Callable[[], object] | None
    ) -> Iterator[None]:
        """Without `save`, signals stay `pending` until `deliver`. `leave` comes before a death."""
        self.save, self.leave, self.process = save, leave, os.getpid()
        try:
            if threading.current_thread() is threading.main_thread():  # no other may
                for before in map(Disposition, SIGNALS):
                    if before.python not in (signal.SIG_IGN, None):
                        self.previous[before.number] = before
                        signal.signal(before.number, self._handle)
                        self.pythons = Action(before.number).handler
            yield
        finally:
            for now in map(Disposition, self.previous):
                if now.python == self._handle and now.action.handler == self.pythons:
                    self.previous[now.number].restore()  # else the user has set a new one
            self.save = None
            try:
                self.deliver()
            finally:
                self.process = self.leave = None

    @contextmanager
    def held(self) -> Iterator[None]:
        """Make signals wait, as while the file is being written."""
        self.holding += 1
        try:
            yield
        finally:
            self.holding -= 1
            self._serve()

    def deliver(self) -> None:
        """Give the pending signals their own effect."""
        while self.pending:
            number, frame = self.pending.pop(0)
            before, now = self.previous[number], Disposition(number)
            if callable(before.python) and before.action.handler == self.pythons:
                before.python(number, frame)
                continue
            if self.leave and not before.action.handler:
                self.leave()
            before.restore()
            try:
                signal.raise_signal(number)
            finally:
                if signal.getsignal(number) == before.python:  # else its handler has set another
                    now.restore()

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.pending.append((number, frame))
        if os.getpid() == self.process:
            self._serve()
        else:  # the run is over, or this is a worker that `fun` forked
            self.deliver()

    def _serve(self) -> None:
        if self.pending and self.save and not self.holding:
            self.holding += 1
            try:
                self.save()
            finally:
                self.holding -= 1
                self.deliver()
