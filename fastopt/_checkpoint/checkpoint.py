"""One run's checkpoint: whose it is, what it held, and when it is next due."""

import math

from fastopt._checkpoint import file
from fastopt._checkpoint.lock import Lock
from fastopt._input import checks
from fastopt._input.options import Options
from fastopt._state import State


class Checkpoint:
    """The run owns the path from here until `close`."""

    def __init__(self, options: Options) -> None:
        self.path = path = checks.path("checkpoint", options["checkpoint"])
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"checkpoint must name a file in a folder that exists, not {path}")
        self.resume = options.get("resume", False)
        self.every = options.get("checkpoint_every", 60)
        self.written_at = -math.inf  # on the run's clock
        self.failed = False  # whether the last write did
        self.close = Lock(path).release

    def read(self) -> State | None:
        """The state to continue from, if the file exists."""
        if not self.path.exists():
            return None
        if not self.resume:
            raise FileExistsError(
                f"the checkpoint {self.path} exists; pass resume=True to continue it, or remove it"
            )
        return file.read(self.path)

    def is_due(self, now: float) -> bool:
        return now - self.written_at >= self.every

    def write(self, state: State, now: float) -> None:
        try:
            file.write(self.path, state)
        except OSError:
            self.failed = True
            raise
        self.written_at, self.failed = now, False
