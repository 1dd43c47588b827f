"""Lets a run save itself when a scheduler, or a closed terminal, ends its process."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


class Termination:
    """On a signal it saves, and then does what would have happened without it.

    A run can be saved wherever Python notices a signal, even in the middle of `fun`, so nothing
    is unwound: if the user's own handler returns, the run goes on.
    """

    def __init__(self) -> None:
        self.previous: dict[int, Any] = {}
        self.pending: list[tuple[int, FrameType | None]] = []
        self.holding = 0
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
                for number in SIGNALS:
                    if (handler := signal.getsignal(number)) not in (signal.SIG_IGN, None):
                        self.previous[number] = handler
                        signal.signal(number, self._handle)
            yield
        finally:
            for number in SIGNALS:
                if signal.getsignal(number) == self._handle:  # else the user has set a new one
                    signal.signal(number, self.previous[number])
            self.save = None
            self.deliver()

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
            if callable(self.previous[number]):
                self.previous[number](number, frame)
                continue
            if self.leave and os.getpid() == self.process:
                self.leave()
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.pending.append((number, frame))
        if os.getpid() == self.process:
            self._serve()
        else:  # a worker that `fun` forked has no run to save
            self.deliver()

    def _serve(self) -> None:
        if self.pending and self.save and not self.holding:
            self.holding += 1
            try:
                self.save()
            finally:
                self.holding -= 1
                self.deliver()
