"""Keeps OpenBLAS on one thread while ours call it.

Its own pool of workers would spin on their cores, and a call that waits for that pool never returns
if another thread forks. The pool's size is the whole process's. Other builds of BLAS stay serial
within OpenMP's threads by themselves, and are left alone.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock = threading.RLock()
_users: dict[object, int] = {}  # for each open block, its thread
_found: dict[int, int] = {}  # for each pool that is limited, the size to put back


@cache
def _pools() -> list[tuple[Callable[[], int], Callable[[int], object]]]:
    """OpenBLAS's own getters and setters of a size: threadpoolctl's obey only one thread."""
    return [
        (getattr(library.dynlib, name), getattr(library.dynlib, name.replace("_get_", "_set_")))
        for library in ThreadpoolController().select(internal_api="openblas").lib_controllers
        for name in library.check_symbols
        if library.threading_layer == "pthreads" and hasattr(library.dynlib, name)
    ]


@contextmanager
def serial_blas() -> Iterator[None]:
    """The last of several threads to leave lifts the limit."""
    block = object()
    try:
        with _lock:
            _users[block] = threading.get_ident()
            for pool, (get, resize) in enumerate(_pools()):
                if (size := get()) > 1:
                    _found[pool] = size
                    resize(1)
        yield
    finally:
        with _lock:
            _users.pop(block, None)
            _lift()


def _lift() -> None:
    while _found and not _users:
        pool, size = _found.popitem()
        get, resize = _pools()[pool]
        if get() == 1:  # or else someone has set a size of their own since
            resize(size)


def _in_child() -> None:
    """Only the thread that forked lives on."""
    for block in [block for block, thread in _users.items() if thread != threading.get_ident()]:
        del _users[block]
    _lift()
    _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_in_child
    )
