"""Keeps a checkpoint's path to one live run."""

import errno
import os
from contextlib import suppress
from pathlib import Path

NO_LOCKS = errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP


class Lock:
    """The system's lock on a file beside the checkpoint. It dies with its process.

    It holds between threads too, and a forked worker does not inherit it. A run goes on without it
    where no file can be made, or the file system has no locks.
    """

    def __init__(self, checkpoint: Path) -> None:
        import filelock

        self.path = checkpoint.with_name(checkpoint.name + ".in-use")
        self.lock = filelock.FileLock(self.path, timeout=0, mode=0o666, thread_local=False)
        try:
            self._acquire()
        except filelock.Timeout:
            raise FileExistsError(
                f"the checkpoint {checkpoint} is in use by another run; "
                "let that one end, or give this one a path of its own"
            ) from None
        except OSError as error:
            if error.errno not in NO_LOCKS and os.access(self.path.parent, os.W_OK):
                error.add_note(f"The lock of the checkpoint cannot be taken; remove {self.path}")
                raise

    def _acquire(self) -> None:
        """Any account can open a live run's file, so one that cannot be opened is stale."""
        try:
            self.lock.acquire()
        except PermissionError:
            self.path.unlink()
            self.lock.acquire()

    def release(self) -> None:
        if self.lock.is_locked:
            with suppress(OSError):
                self.path.unlink()
            self.lock.release()
