"""Runs many fits: together in lanes where the model allows that, and else one by one."""

import copy
from collections.abc import Callable, Generator, Iterator, Sequence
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
FEWEST = 8  # lanes
LONGEST = 4096  # points in a fit, above which a call for it alone hides that cost
# The defaults in lanes, which are about SciPy's. A fit alone has those of `Settings`.
FTOL = 1e-8
POINTS = 100  # of the budget, for each parameter and one more


class Many:
    """`given` has the keywords of `curve_fit` that are not its own."""

    def __init__(
        self,
        f: Callable[..., Any],
        curves: Curves,
        method: Any,
        jac: Any,
        absolute: bool,
        given: dict[str, Any],
    ) -> None:
        self.f, self.curves, self.absolute = f, curves, absolute
        self.honoured = honouring(f)
        self.given = given = {name: value for name, value in given.items() if value is not None}
        self.disp = checks.flag("disp", given.pop("disp", False)) | bool(given.pop("verbose", 0))
        self.threads = checks.whole(1)("threads", given.pop("threads", checks.UNLIMITED))
        for name in given.keys() & {"callback", "workers"}:
            raise TypeError(f"{name} is for a single fit; many fits take disp and threads")
        box = curves.box if curves.is_bounded else None
        self.settings = curve.settings_for(curves.n, method, jac, box, given)
        self.answers = Answers(curves, self.settings)

    def run(self) -> Answers:
        """An exception leaves with the answers so far as its `result`."""
        try:
            with ExitStack() as stack:
                total = self.curves.count
                bar = stack.enter_context(tqdm(total=total, unit="fit")) if self.disp else None
                for finished in stack.enter_context(closing(self._work())):
                    if bar is not None:
                        bar.update(finished - bar.n)
        except BaseException as error:
            attach(error, self.answers.so_far())
            raise
        if self.disp:
            print(self.answers.summary())
        return self.answers

    def _work(self) -> Generator[int, None, None]:
        """Yields the number of finished fits, now and then."""
        curves, answers = self.curves, self.answers
        rows: Sequence[int] = range(curves.count)
        if curves.count and curves.m <= LONGEST and not curves.is_covariance:
            try:
                with np.errstate(all="ignore"):
                    yield from self._together()
                again = answers.verdicts == Verdict.UNFINISHED
                if curves.known is not None:  # the model may be undefined at an omitted point
                    again |= (answers.verdicts == Verdict.BAD_START) & np.isnan(answers.cost)
                rows = np.flatnonzero(again).tolist()
            except NotVectorised:
                answers.verdicts[:], answers.pcov[:] = Verdict.UNFINISHED, np.inf
        yield from self._one_by_one(rows)

    def _together(self) -> Iterator[int]:
        """It leaves `UNFINISHED` the fits that would get further alone."""
        curves, most = self.curves, max(LIVE // self.curves.m, FEWEST)
        f, xdata, settings = self.honoured, curves.xdata, self._lane_settings()
        if settings.jac in LIBRARIES:
            f, xdata = derivatives.in_library(settings.jac, f, xdata)
        model = Model(f, xdata, curves.known, curves.m, curves.start_of(0))
        lanes = Lanes(
            settings, curves, self.answers, most, self.absolute, model.precision, self.threads
        )
        blocks, loss = map(curves.block, curves.ranges()), settings.loss
        try:
            while True:
                while lanes.admit() and (block := next(blocks, None)):
                    lanes.load(*block)
                yield lanes.finished
                if not lanes.live:
                    model.check_extremes(self.answers.popt)
                    return
                values = model.evaluate(*lanes.ask(), most)
                if loss is None:
                    lanes.tell(values)
                    continue
                plain, weights, last = lanes.plain(values[0])
                residuals, slopes = loss.transform(plain, weights)
                slopes[last] = loss.curvature_weights(plain[last], weights[last])
                lanes.tell(values, residuals, slopes)
        finally:
            lanes.abandon()

    def _lane_settings(self) -> Settings:
        settings = copy.copy(self.settings)
        settings.scheme = settings.scheme or "2-point"
        if not self.given.keys() & {"maxfev", "max_nfev"}:
            settings.budget = POINTS * (self.curves.n + 1)
        if not self.given.keys() & {"ftol", "xtol", "gtol"}:
            settings.ftol = FTOL
        return settings

    def _one_by_one(self, rows: Sequence[int]) -> Iterator[int]:
        """An error at a fit's start fails only that fit, unless it is so for all."""
        answers, error = self.answers, None
        for finished, row in enumerate(rows, self.curves.count - len(rows) + 1):
            try:
                self._alone(row)
            except (ValueError, ArithmeticError) as raised:
                answers.verdicts[row], error = Verdict.BAD_START, raised
            yield finished
        if error and (answers.verdicts == Verdict.BAD_START).all():
            raise error

    def _alone(self, row: int) -> None:
        answers, settings = self.answers, copy.copy(self.settings)
        answers.popt[row] = self.curves.start_of(row)
        if not (posed := self.curves.one(row)):
            answers.verdicts[row] = Verdict.BAD_START
            return
        points, x, settings.box = posed
        problem, fitted, pcov = curve.fit(self.f, points, x, settings, self.absolute)
        answers.popt[row], answers.pcov[row] = fitted.solver.x, np.inf if pcov is None else pcov
        answers.cost[row], answers.nfev[row] = fitted.solver.here.cost / 2, problem.residuals.calls
        answers.verdicts[row] = VERDICTS.get(fitted.reason, Verdict.STALLED)
