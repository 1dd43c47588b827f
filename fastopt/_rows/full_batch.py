"""The mean over all the rows as one exact function, which `fun` still sees a piece at a time."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np

from fastopt._input.checks import UNLIMITED
from fastopt._objective.feeds import Feed
from fastopt._objective.objective import BudgetSpent, Objective
from fastopt._objective.ranks import Solo
from fastopt._objective.wrapper import Wrapper
from fastopt._probes.covariance import Moments, rounding_of
from fastopt._rows.inspection import Kind, kind_of
from fastopt._rows.pieces import Piece, Pieces, Rows
from fastopt._rows.survey import Survey, survey
from fastopt._types import Array

T = TypeVar("T")


class FullBatch(Wrapper):
    """A call gets `size` rows. Unless `fun` is of the `kind` that no grouping affects, they come
    in a fixed random order, since they may be sorted.
    """

    def __init__(self, inner: Objective, pieces: Pieces, ranks: Solo) -> None:
        self.pieces, self.ranks = pieces, ranks
        self.local = getattr(inner, "inner", inner)  # without the other ranks
        self.size = pieces.batch_size * inner.bulk
        self.kind = Kind.MEAN if self.local.compiled else Kind.RIGID
        super().__init__(inner, Feed())
        self.joined = True
        self.nfev, self.njev, self.errors = inner.nfev, inner.njev, inner.errors

    def save(self) -> dict[str, Any]:
        return {**super().save(), "piece": self.size, "kind": str(self.kind)}

    def load(self, saved: dict[str, Any]) -> None:
        self.size, self.kind = saved.get("piece", self.size), Kind(saved.get("kind", self.kind))
        super().load(saved)

    def _price(self) -> None:
        calls = self.pieces.count(self.size // self.inner.bulk)
        self.cost = self.inner.cost * calls

    def inspect(self, x: Array, may_grow: bool) -> None:
        """Find out the `kind` of `fun`. If it is a mean, and the pieces `may_grow`, they do."""
        pieces = self.pieces
        if self.deterministic:
            return
        may_grow &= isinstance(pieces, Rows) and not self.local.compiled
        if may_grow:
            size = round(self.ranks.average(cast(Rows, pieces).largest)[0])
            may_grow = self._survives(x, size)

        def evaluate(piece: Piece) -> tuple[float, Array]:
            self.passes += piece[1] / pieces.total
            return self._call(self.inner, x, piece[0])

        try:
            self.kind = kind_of(evaluate, pieces, self.accuracy, may_grow, self.local.compiled)
        except Exception as error:
            self._forgive(error)
        self.noisy = self.kind == Kind.NOISY
        if may_grow and self.kind in (Kind.MEAN, Kind.WEIGHTED):
            self.size = size
            self._price()

    def _survives(self, x: Array, size: int) -> bool:
        """Whether every rank's `fun` takes so many rows. One process can find that out later."""
        if self.ranks.size == 1:
            return True
        rows, failed = next(self.pieces.in_order(size))[0], False
        try:
            if len(rows):
                self.local.value(x, rows)
        except Exception:
            failed = True
        self.nfev += 1
        return not self.ranks.average(failed)[0]

    def value(self, x: Array, batch: Any = None) -> float:
        return self._attempt(lambda: self._mean(x, None), 1 / self.inner.cost)

    def compute(self, x: Array, batch: Any) -> tuple[float, Array]:
        g = np.empty(x.size)
        return self._attempt(lambda: self._mean(x, g), 1), g.astype(x.dtype, copy=False)

    def on_batch(self, x: Array, batch: Any) -> tuple[float, Array]:
        """One call, on a batch of the method's size."""
        self.passes += 1 / self.pieces.count(self.pieces.batch_size)
        return self._call(self.inner, x, batch)

    def survey(self, x: Array, samples: int, keep: bool | None = None) -> Survey:
        """A pass in another grouping of the rows, with about so many samples of the covariance."""
        pieces, rounding = self.pieces, rounding_of(self.layout.precision, self.differenced)

        def run() -> Survey:
            most = self.size // 2 if self.kind == Kind.GROUPED else self.size
            size = most if self.kind == Kind.RIGID else min(most, -(-pieces.total // samples))
            some = pieces.sampled(size, UNLIMITED, draw=1 if self._is_shuffled else 0)
            moments, pooled = Moments(x.size, rounding, keep), max(pieces.count(size) // samples, 1)
            return survey(partial(self._call, self.inner), x, some, moments, pooled, pieces.random)

        return self._attempt(run, 1)

    @property
    def _is_shuffled(self) -> bool:
        return self.kind in (Kind.WEIGHTED, Kind.GROUPED)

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
        if self._is_shuffled:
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
