"""Runs many fits: together in lanes where the model allows that, and else one by one."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
from tqdm import tqdm

from fastopt._exact.verdict import Verdict
from fastopt._input import checks
from fastopt._input.options import LIBRARIES
from fastopt._objective.errstate import honouring
from fastopt._run.result import attach
from fastopt._squares import curve, derivatives
from fastopt._squares.answers import VERDICTS, Answers
from fastopt._squares.curves import Curves
from fastopt._squares.lanes import Lanes
from fastopt._squares.model import Model, NotVectorised
from fastopt._squares.settings import Settings

LIVE = 16_000  # values in a call of the model: enough to hide Python's cost, and few for the cache
LONGEST = 4096  # points in a fit, above which a call for it alone hides that cost
STEPS = 100  # the default budget of a fit in lanes, for each parameter and one more
FTOL = 1e-8  # SciPy's default, which saves each fit a step
DOUBTFUL = Verdict.PLATEAU, Verdict.STALLED, Verdict.UNEXPLAINED


def fit(
    f: Callable[..., Any], curves: Curves, method: Any, jac: Any, absolute: bool, given: dict[str, Any]
) -> Answers:
    """An exception leaves with the answers so far as its `result`."""
    disp = checks.flag("disp", given.pop("disp", False)) or given.pop("verbose", 0)
    threads = (threads := given.pop("threads", None)) and checks.whole(1)("threads", threads)
    for name in "callback", "workers":
        if given.get(name) is not None:
            raise TypeError(f"{name} is for a single fit; many fits take disp and threads")
    settings = curve.settings_for(curves.n, method, jac, curves.box if curves.is_bounded else None, given)
    if not (given.get("maxfev") or given.get("max_nfev")):
        settings.budget = STEPS * (curves.n + 1)
    if not given.keys() & {"ftol", "xtol", "gtol"}:
        settings.ftol = FTOL
    answers = Answers(curves, settings)
    try:
        with ExitStack() as stack:
            bar = stack.enter_context(tqdm(total=curves.count, unit="fit")) if disp else None
            for finished in stack.enter_context(closing(_work(f, curves, settings, absolute, threads, answers))):
                if bar is not None:
                    bar.update(finished - bar.n)
    except BaseException as error:
        attach(error, answers.so_far())
        raise
    if disp:
        print(answers.summary())
    return answers


def _work(
    f: Callable[..., Any], curves: Curves, settings: Settings, absolute: bool, threads: int | None, answers: Answers
) -> Iterator[int]:
    """Yields the number of finished fits, now and then."""
    if curves.count and curves.m <= LONGEST and not curves.is_covariance:
        try:
            yield from _together(f, curves, settings, absolute, threads, answers)
        except NotVectorised:
            answers.verdicts[:], answers.pcov[:] = Verdict.UNFINISHED, np.inf
        else:
            for _ in _one_by_one(f, curves, _at_guess(curves, answers), settings, absolute, answers):
                yield curves.count
            return
    yield from _one_by_one(f, curves, range(curves.count), settings, absolute, answers)


def _together(
    f: Callable[..., Any], curves: Curves, settings: Settings, absolute: bool, threads: int | None, answers: Answers
) -> Iterator[int]:
    f, xdata = honouring(f), curves.xdata
    if settings.jac in LIBRARIES:
        f, xdata = derivatives.in_library(settings.jac, f, xdata)
    settings = copy.copy(settings)
    settings.scheme = settings.scheme or "2-point"
    blocks = map(curves.block, curves.ranges())
    with np.errstate(all="ignore"):
        model = Model(f, xdata, curves.known, curves.take(curves.starts, range(1))[0])
        count, weighted = min(max(LIVE // curves.m, 8), curves.count), curves.omit or curves.sigma is not None
        lanes = Lanes(settings, curves.n, curves.m, count, answers.arrays, weighted, absolute, model.precision, threads)
        try:
            while True:
                while lanes.admit() and (block := next(blocks, None)):
                    lanes.load(*block)
                yield lanes.admitted - lanes.live
                if not lanes.live:
                    return
                values = model.evaluate(*lanes.ask(), max(count, LIVE // curves.m))
                if settings.loss is None:
                    lanes.tell(values)
                    continue
                plain, weights, closing = lanes.plain(values[0])
                residuals, slopes = settings.loss.transform(plain, weights)
                slopes[closing] = settings.loss.curvature_weights(plain[closing], weights[closing])
                lanes.tell(values, residuals, slopes)
        finally:
            lanes.abandon()


def _at_guess(curves: Curves, answers: Answers) -> list[int]:
    """The fits that ended in doubt with a parameter still at its guess. Alone, they get further."""
    doubtful = np.flatnonzero(np.isin(answers.verdicts, DOUBTFUL))
    starts = curves.starts if curves.starts.ndim == 1 else curves.starts[np.unravel_index(doubtful, curves.shape)]
    return [int(row) for row in doubtful[(answers.popt[doubtful] == starts).any(axis=1)]]


def _one_by_one(
    f: Callable[..., Any], curves: Curves, rows: Iterable[int], settings: Settings, absolute: bool, answers: Answers
) -> Iterator[int]:
    """An error at a fit's start fails only that fit, unless it is so for all."""
    error = None
    for count, row in enumerate(rows, 1):
        answers.verdicts[row], settings = Verdict.BAD_START, copy.copy(settings)
        answers.popt[row] = curves.take(curves.starts, range(row, row + 1))[0]
        try:
            data, x, settings.box = curves.one(row)
            is_enough = data.y.size >= x.size
        except ValueError:
            is_enough = False
        try:
            if is_enough:
                answers.verdicts[row] = Verdict.UNFINISHED
                problem, fitted, pcov = curve.fit(f, data, x, settings, absolute)
                answers.popt[row], answers.pcov[row] = fitted.solver.x, math.inf if pcov is None else pcov
                answers.cost[row], answers.nfev[row] = fitted.solver.here.cost / 2, problem.residuals.calls
                answers.verdicts[row] = VERDICTS.get(fitted.reason, Verdict.STALLED)
        except (ValueError, ArithmeticError) as raised:
            answers.verdicts[row], error = Verdict.BAD_START, raised
        yield count
    if error and (answers.verdicts == Verdict.BAD_START).all():
        raise error
