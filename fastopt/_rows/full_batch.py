"""The mean over all the rows as one exact function, which `fun` still sees a piece at a time."""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from fastopt._input.checks import UNLIMITED
from fastopt._objective.feeds import Feed
from fastopt._objective.objective import BudgetSpent, Objective
from fastopt._objective.ranks import Solo
from fastopt._objective.rounding import precision_of, reordering
from fastopt._objective.wrapper import Wrapper
from fastopt._probes.covariance import rounding_of
from fastopt._rows.pieces import Piece, Pieces, Rows
from fastopt._rows.probe import ALIKE
from fastopt._rows.survey import Survey, survey
from fastopt._types import Array

T = TypeVar("T")
INSPECTION = 4  # calls of `fun`


class FullBatch(Wrapper):
    """A call gets `size` rows, in their own order.

    A `fun` that is no mean over rows is `grouped`: it gets the method's size of batch, and since
    the rows may be sorted, a fixed random order.
    """

    def __init__(self, inner: Objective, pieces: Pieces, ranks: Solo) -> None:
        self.pieces, self.ranks = pieces, ranks
        self.size, self.grouped = pieces.batch_size * inner.bulk, False
        self.rounding = rounding_of(inner.layout.precision, inner.differenced)
        super().__init__(inner, Feed())
        self.joined = True
        self.nfev, self.njev, self.errors = inner.nfev, inner.njev, inner.errors

    def save(self) -> dict[str, Any]:
        return {**super().save(), "piece": self.size, "grouped": self.grouped}

    def load(self, saved: dict[str, Any]) -> None:
        self.size = saved.get("piece", self.size)
        self.grouped = saved.get("grouped", self.grouped)
        super().load(saved)

    def _price(self) -> None:
        calls = self.pieces.count(self.size // self.inner.bulk)
        self.cost = self.inner.cost * calls

    def inspect(self, x: Array, may_grow: bool) -> None:
        """Find out whether `fun` is `noisy`, and whether it is a mean: that lets the pieces grow.

        The mean over two pieces must be that over their union.
        """
        pieces = self.pieces
        if self.deterministic:
            return
        is_python = not getattr(self.inner, "inner", self.inner).compiled
        half = pieces.batch_size if may_grow else max(pieces.batch_size // 2, 1)
        (first, few), *others = pieces.sampled(half, 2)
        f, again = (self._call(self.inner.value, x, first) for _ in range(2))
        allowed = reordering(precision_of(f, self.layout.precision))
        if abs(f - again) > allowed * abs(f):
            self.noisy = True
        elif isinstance(pieces, Rows) and is_python and pieces.batch_size > 1:
            second, more = others[0]
            other = self._call(self.inner.value, x, second)
            try:
                both = self._call(self.inner.value, x, np.concatenate([first, second]))
            except Exception as error:
                self._forgive(error)
                return
            mean = (few * f + more * other) / (few + more)
            self.grouped = abs(both - mean) > allowed * max(abs(f), abs(other)) + ALIKE * abs(
                f - other
            )
            if may_grow and not self.grouped:
                self.size = round(self.ranks.average(pieces.largest)[0])
                self._price()

    def value(self, x: Array, batch: Any = None) -> float:
        return self._attempt(lambda: self._mean(x, None), 1 / self.inner.cost)

    def compute(self, x: Array, batch: Any) -> tuple[float, Array]:
        g = np.empty(x.size)
        return self._attempt(lambda: self._mean(x, g), 1), g.astype(x.dtype, copy=False)

    def on_batch(self, x: Array, batch: Any) -> tuple[float, Array]:
        """One call, which is counted."""
        return self._call(self.inner, x, batch)

    def survey(self, x: Array, samples: int) -> Survey:
        """A pass in another grouping of the rows, with about so many samples of the covariance."""
        pieces = self.pieces

        def run() -> Survey:
            size = min(self.size, max(-(-pieces.total // samples), 1))
            size = max(min(size, self.size // 2), 1) if self.grouped else size
            pooled = max(pieces.count(size) // samples, 1)
            some = pieces.sampled(size, UNLIMITED, draw=self.grouped)
            return survey(self.on_batch, x, some, self.rounding, pooled, pieces.random)

        return self._attempt(run, 1)

    def _attempt(self, run: Callable[[], T], share: float) -> T:
        """A pass. After an error on a large piece, it is made again on the method's batches."""
        self.count_pass(share)
        try:
            return run()
        except Exception as error:
            if self.size <= self.pieces.batch_size * self.inner.bulk:
                raise
            self._forgive(error)
        self.size = self.pieces.batch_size
        self._price()
        return run()

    def _forgive(self, error: Exception) -> None:
        """One rank cannot try again by itself: the others have gone on."""
        if isinstance(error, BudgetSpent) or self.ranks.size > 1:
            raise error

    def _pieces(self) -> Iterator[Piece]:
        if self.grouped:
            return self.pieces.sampled(self.size, UNLIMITED)
        return self.pieces.in_order(self.size)

    def _mean(self, x: Array, g: Array | None) -> float:
        """The loss. The gradient is written to `g`, if that is given."""
        terms = []
        if g is not None:
            g.fill(0)
        for batch, rows in self._pieces():
            share = rows / self.pieces.total
            if g is None:
                f = self._call(self.inner.value, x, batch)
            else:
                f, slope = self.on_batch(x, batch)
                g += np.multiply(slope, share, dtype=float)
            if not math.isfinite(f):
                return f
            terms.append(share * f)
        return math.fsum(terms)

    def _call(self, function: Callable[[Array, Any], T], x: Array, batch: Any) -> T:
        """Lend the inner objective this one's limits, and take over its counts."""
        inner = self.inner
        if self.tick:
            self.tick()
        inner.nfev, inner.njev, inner.errors = self.nfev, self.njev, self.errors
        own = inner.tick, inner.refuge, inner.limit
        inner.tick, inner.refuge, inner.limit = self.tick, self.refuge, self.limit
        try:
            return function(x, batch)
        finally:
            self.nfev, self.njev, self.errors = inner.nfev, inner.njev, inner.errors
            inner.tick, inner.refuge, inner.limit = own
