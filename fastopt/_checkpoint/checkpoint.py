"""One run's checkpoint: whose it is, what it held, and when it is next due."""

import math
import os

from fastopt._checkpoint import file
from fastopt._checkpoint.lock import Lock
from fastopt._input import checks
from fastopt._input.options import Options
from fastopt._state import State


def _step(state: State) -> int | None:
    step: int | None = state.parts.get("descent", {}).get("nit")
    return step


class Checkpoint:
    """The run owns the path from here until `close`. A child that it forks does not."""

    def __init__(self, options: Options) -> None:
        self.path = path = checks.path("checkpoint", options["checkpoint"])
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"checkpoint must name a file in a folder that exists, not {path}")
        self.resume = options.get("resume", False)
        self.every = options.get("checkpoint_every", 60)
        self.written_at = -math.inf  # on the run's clock
        self.failed = False  # whether the last write did
        self.read_at: int | None = None  # the step that the file held
        self.process, self.lock = os.getpid(), Lock(path)

    def close(self) -> None:
        if os.getpid() == self.process:
            self.lock.release()

    def read(self) -> State | None:
        """The state to continue from, if the file exists."""
        if not self.path.exists():
            return None
        if not self.resume:
            raise FileExistsError(
                f"the checkpoint {self.path} exists; pass resume=True to continue it, or remove it"
            )
        state = file.read(self.path)
        self.read_at = _step(state)
        return state

    def is_due(self, now: float) -> bool:
        return now - self.written_at >= self.every

    def write(self, state: State, now: float) -> None:
        """A failure loses nothing before the first new step, so a finished run needs no write."""
        if os.getpid() != self.process:
            return
        try:
            file.write(self.path, state)
        except OSError:
            if _step(state) == self.read_at:
                return
            self.failed = True
            raise
        self.written_at, self.failed = now, False
