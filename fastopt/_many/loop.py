"""Runs the problems to their ends, and minds the clock, the progress bar and Ctrl-C."""

import time
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
from scipy.optimize import OptimizeResult
from tqdm import tqdm

from fastopt._many.answers import Answers
from fastopt._many.lanes import Apart, Lanes, Lockstep
from fastopt._many.reading import BLOCK, Settings
from fastopt._many.result import build_result
from fastopt._many.vectorised import Vectorised
from fastopt._objective.lowlevel import LowLevel
from fastopt._objective.trap import Hook
from fastopt._run.budget import STRETCH
from fastopt._run.endings import Ending
from fastopt._run.result import attach
from fastopt._types import Array

FEWEST = 8  # problems in a block of rows, for each lane


def run(
    fun: Vectorised | LowLevel, rows: Array | None, x: Array, settings: Settings
) -> OptimizeResult:
    """A compiled `fun` gets `rows`. An exception leaves with the run so far as its `result`."""
    deadline, answers = time.perf_counter() + settings.maxtime, Answers(x, settings.hess_inv)
    lanes: Lanes
    caller: Vectorised | Apart
    if isinstance(fun, Vectorised):
        lanes, caller = Lockstep(answers, settings), fun
        work = _rounds(lanes, fun)
    else:
        lanes = caller = Apart(answers, settings, fun)
        work = _stretches(lanes, rows, len(x), deadline)

    def result(unfinished: Ending) -> OptimizeResult:
        lanes.close()
        return build_result(answers, unfinished, caller.errors, caller.error)

    try:
        with ExitStack() as stack:
            bar = stack.enter_context(tqdm(total=len(x), unit="problem")) if settings.disp else None
            for finished in work:
                if bar is not None:
                    bar.update(finished - bar.n)
                if time.perf_counter() >= deadline:
                    break
        res = result(Ending.MAXTIME)
        if caller.error and not np.isfinite(res.fun).any():  # no problem was to blame
            raise caller.error
        return res
    except BaseException as error:
        attach(error, result(Ending.INTERRUPTED))
        raise


def _rounds(lanes: Lockstep, fun: Vectorised) -> Iterator[int]:
    """Yields the number of finished problems before each call of `fun`, and at the end."""
    while True:
        problems, x = lanes.ask()
        yield lanes.admitted - len(x)
        if not len(x):
            return
        lanes.tell(*fun.evaluate(problems, x, lanes.refuges))


def _stretches(lanes: Apart, rows: Array | None, problems: int, deadline: float) -> Iterator[int]:
    """The same after each stretch of compiled work."""
    size = max(BLOCK // max(rows[:1].size if rows is not None else 1, 1), FEWEST * len(lanes))
    for first in range(0, problems, size):
        left = min(size, problems - first)
        block = None if rows is None else np.array(rows[first : first + left], float, order="C")
        lanes.load(left, block)
        while left:
            with Hook(lanes.traps):
                left = lanes.run(min(STRETCH, deadline - time.perf_counter()))
            yield lanes.admitted - left
