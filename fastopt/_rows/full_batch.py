"""The mean over all the rows as one exact function, which `fun` still sees a piece at a time."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import numpy as np

from fastopt._input.checks import UNLIMITED
from fastopt._objective.feeds import Feed
from fastopt._objective.objective import BudgetSpent, Objective
from fastopt._objective.ranks import Solo
from fastopt._objective.rounding import precision_of, reordering
from fastopt._objective.wrapper import Wrapper
from fastopt._probes.covariance import Moments, rounding_of
from fastopt._rows.pieces import Piece, Pieces, Rows
from fastopt._rows.probe import ALIKE
from fastopt._rows.survey import Survey, survey
from fastopt._types import Array

T = TypeVar("T")
INSPECTION = 4  # calls of `fun`


class FullBatch(Wrapper):
    """A call gets `size` rows, in their own order.

    A `fun` that is no mean over rows is `grouped`: it gets the method's size of batch, and since
    the rows may be sorted, a fixed random order. One that fails on another size is `rigid`.
    """

    def __init__(self, inner: Objective, pieces: Pieces, ranks: Solo) -> None:
        self.pieces, self.ranks = pieces, ranks
        self.size, self.grouped, self.rigid = pieces.batch_size * inner.bulk, False, False
        self.rounding = rounding_of(inner.layout.precision, inner.differenced)
        super().__init__(inner, Feed())
        self.joined = True
        self.nfev, self.njev, self.errors = inner.nfev, inner.njev, inner.errors

    def save(self) -> dict[str, Any]:
        return {**super().save(), "piece": self.size, "kind": [self.grouped, self.rigid]}

    def load(self, saved: dict[str, Any]) -> None:
        self.size = saved.get("piece", self.size)
        self.grouped, self.rigid = saved.get("kind", (self.grouped, self.rigid))
        super().load(saved)

    def _price(self) -> None:
        calls = self.pieces.count(self.size // self.inner.bulk)
        self.cost = self.inner.cost * calls

    def inspect(self, x: Array, may_grow: bool) -> None:
        """Find out whether `fun` is `noisy`, and whether it is a mean: that lets the pieces grow.

        The mean over two pieces must be that over their union.
        """
        if self.deterministic:
            return
        pieces, is_compiled = self.pieces, getattr(self.inner, "inner", self.inner).compiled
        ((batch, rows),) = pieces.sampled(pieces.batch_size, 1)
        f, again = (self._value_on(x, (batch, rows)) for _ in range(2))
        if abs(f - again) > self._rounding_of(f):
            self.noisy = True
        elif isinstance(pieces, Rows) and not is_compiled and pieces.batch_size > 1:
            try:
                self.grouped = not self._is_mean(pieces, x, f, may_grow)
            except Exception as error:
                self._forgive(error)
                self.rigid = True
            if may_grow and not (self.grouped or self.rigid):
                self.size = round(self.ranks.average(pieces.largest)[0])
                self._price()

    def _is_mean(self, rows: Rows, x: Array, f: float, may_grow: bool) -> bool:
        """`f` is the loss on the first batch. It is joined to the next, or else cut in two."""
        size = rows.batch_size * (1 + may_grow)
        one, other = rows.between(0, size // 2), rows.between(size // 2, size)
        first, second = f if may_grow else self._value_on(x, one), self._value_on(x, other)
        whole = self._value_on(x, rows.between(0, size)) if may_grow else f
        mean = np.average([first, second], weights=[one[1], other[1]])
        allowed = self._rounding_of(first) + self._rounding_of(second) + ALIKE * abs(first - second)
        return not abs(whole - mean) > allowed

    def _rounding_of(self, f: float) -> float:
        return reordering(precision_of(f, self.layout.precision)) * abs(f)

    def _value_on(self, x: Array, piece: Piece) -> float:
        self.passes += piece[1] / self.pieces.total / self.inner.cost
        return self._call(self.inner.value, x, piece[0])

    def value(self, x: Array, batch: Any = None) -> float:
        return self._attempt(lambda: self._mean(x, None), 1 / self.inner.cost)

    def compute(self, x: Array, batch: Any) -> tuple[float, Array]:
        g = np.empty(x.size)
        return self._attempt(lambda: self._mean(x, g), 1), g.astype(x.dtype, copy=False)

    def on_batch(self, x: Array, batch: Any) -> tuple[float, Array]:
        """One call, on a batch of the method's size."""
        self.passes += 1 / self.pieces.count(self.pieces.batch_size)
        return self._call(self.inner, x, batch)

    def survey(self, x: Array, samples: int) -> Survey:
        """A pass in another grouping of the rows, with about so many samples of the covariance."""
        pieces = self.pieces

        def run() -> Survey:
            size = min(self.size, max(-(-pieces.total // samples), 1))
            size = max(min(size, self.size // 2), 1) if self.grouped else size
            size = self.size if self.rigid else size
            pooled = max(pieces.count(size) // samples, 1)
            some = pieces.sampled(size, UNLIMITED, draw=self.grouped)
            return survey(
                partial(self._call, self.inner),
                x,
                some,
                Moments(x.size, self.rounding),
                pooled,
                pieces.random,
            )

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
                f, slope = self._call(self.inner, x, batch)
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
