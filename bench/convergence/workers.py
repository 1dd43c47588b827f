"""Independent runs in parallel: counts of evaluations do not suffer from a busy machine."""

import multiprocessing
import os
from collections.abc import Callable, Iterable
from typing import Any
from unittest import mock

from ..settings import ONE_THREAD


def on_all_cores(function: Callable[..., Any], jobs: Iterable[tuple[Any, ...]]) -> list[Any]:
    """``function(*job)`` for each job, in processes of one thread each."""
    context = multiprocessing.get_context("spawn")
    with mock.patch.dict(os.environ, ONE_THREAD), context.Pool(min(os.cpu_count() or 1, 8)) as pool:
        return pool.starmap(function, jobs, chunksize=1)
