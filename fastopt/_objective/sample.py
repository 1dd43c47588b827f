"""The rows of `data` as one exact function: a sample of them at first, and in the end all."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastopt._objective.feeds import Feed, Minibatches
from fastopt._objective.objective import Objective
from fastopt._objective.wrapper import Wrapper
from fastopt._types import Array

GROWTH = 4  # of the sample, at each stage
ROWS_EACH = 4  # the fewest rows in a sample, for each variable
FEWEST_ROWS = 256


class Sample(Wrapper):
    """The mean over a fixed sample of batches, which `fun` still sees one at a time.

    A quasi-Newton method learns most of the curvature on the small samples, where steps are cheap.
    """

    def __init__(self, inner: Objective) -> None:
        assert isinstance(inner.feed, Minibatches)
        self.sampler = sampler = inner.feed.sampler
        fewest = max(ROWS_EACH * inner.layout.size, FEWEST_ROWS, sampler.batch_size)
        self.stage = self.settled = max(int(math.log(sampler.total / fewest, GROWTH)), 0)
        self.spares: list[Array] = []
        super().__init__(inner, Feed())

    @property
    def is_rough(self) -> bool:
        return self.stage > 0 or self.inner.is_rough

    def sharpen(self) -> None:
        if not self.settled:
            self.inner.sharpen()
        self.stage = max(self.settled - 1, 0)
        self._price()

    def complete(self) -> None:
        self.stage = 0
        self._price()

    def save(self) -> dict[str, Any]:
        return {**super().save(), "stage": self.settled}

    def load(self, saved: dict[str, Any]) -> None:
        self.stage = self.settled = saved.get("stage", self.stage)
        super().load(saved)

    def value(self, x: Array, batch: Any = None) -> float:
        return self._mean(x, None)

    def compute(self, x: Array, batch: Any) -> tuple[float, Array]:
        g = np.zeros(x.size)
        return self._mean(x, g), g.astype(x.dtype, copy=False)

    def _mean(self, x: Array, g: Array | None) -> float:
        """The loss. Given `g`, the gradient is added to it."""
        inner, terms = self.inner, []
        inner.tick = self.tick
        inner.refuge, inner.limit = self.refuge, inner.nfev + self.limit - self.nfev
        for rows, share in self._pieces():
            if self.tick:
                self.tick()
            calls, gradients, errors = inner.nfev, inner.njev, inner.errors
            try:
                f, slope = (inner.value(x, rows), None) if g is None else inner(x, rows)
            finally:
                self.nfev += inner.nfev - calls
                self.njev += inner.njev - gradients
            self.errors += inner.errors - errors
            if not math.isfinite(f):
                return f
            terms.append(share * f)
            if g is not None and slope is not None:
                g += np.multiply(slope, share, dtype=float)
        return math.fsum(terms)

    @property
    def _batches(self) -> int:
        return int(-(-self.sampler.per_epoch // GROWTH**self.stage))

    def _pieces(self) -> Iterator[tuple[Array, float]]:
        """This rank's rows of each call, and the call's share of all the ranks' rows."""
        sampler, bulk, batches = self.sampler, self.inner.bulk, self._batches
        if self.stage:
            self.spares += map(sampler.spare, range(len(self.spares), batches))
            for k in range(0, batches, bulk):
                some = self.spares[k : min(k + bulk, batches)]
                yield np.concatenate(some), len(some) / batches
        else:
            size, total = bulk * sampler.batch_size, sampler.total
            for start in range(0, total, size):
                yield sampler.between(start, start + size), min(size, total - start) / total

    def _price(self) -> None:
        self.cost = self.inner.cost * self._batches
        self.pass_cost = self.inner.cost * self.sampler.per_epoch
