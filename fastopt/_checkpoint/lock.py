"""Keeps a checkpoint's path to one live run."""

from contextlib import suppress
from pathlib import Path


class Lock:
    """The system's lock on a file beside the checkpoint. It dies with its process.

    SQLite takes it, as the standard library's one portable lock. It holds between threads too,
    and a forked worker that outlives a killed run does not inherit it.
    """

    def __init__(self, checkpoint: Path) -> None:
        import sqlite3

        self.path = checkpoint.with_name(checkpoint.name + ".in-use")
        self.holder: sqlite3.Connection | None = None
        try:
            self.holder = sqlite3.connect(self.path, timeout=0)
            self.holder.executescript("PRAGMA journal_mode=OFF; BEGIN EXCLUSIVE")
        except sqlite3.Error as error:  # on a file system without locks, the run goes on
            if self.holder and error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                self.holder.close()
                raise FileExistsError(
                    f"the checkpoint {checkpoint} is in use by another run; "
                    "let that one end, or give this one a path of its own"
                ) from None

    def release(self) -> None:
        if self.holder:
            self.holder.close()
            self.holder = None
            with suppress(OSError):
                self.path.unlink()
