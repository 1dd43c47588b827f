"""Keeps BLAS on one thread while ours call it. Its idle workers would spin on their cores."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_libraries = cache(lambda: ThreadpoolController().select(user_api="blas"))
_lock, _limit, _users = threading.Lock(), ExitStack(), list[None]()


@contextmanager
def serial_blas() -> Iterator[None]:
    """The limit is the whole process's, so the last of several threads to leave lifts it."""
    try:
        with _lock:
            _users.append(None)
            if len(_users) == 1:
                _limit.enter_context(_libraries().limit(limits=1))
        yield
    finally:
        with _lock:
            del _users[-1:]
            if not _users:
                _limit.close()
