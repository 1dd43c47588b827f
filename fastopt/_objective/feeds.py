"""Where each step's batch comes from.

`draw` gives a token, and `arguments` turns it into what follows `x` in the call of `fun`.
`spare(k)` gives the token of a fixed batch for probing, without disturbing the sequence.
"""

import copy
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

import numpy as np

from fastopt._input.table import Table
from fastopt._objective.sampler import Sampler
from fastopt._state import Saved
from fastopt._types import Array

NOMINAL_EPOCH = 100  # steps, where the batches come in no passes


class Exhausted(Exception):
    """A one-shot iterator has no more batches."""


def seed_from(rng: Any) -> int:
    """The one number that fixes a run's batches. As in SciPy, a Generator is advanced."""
    try:
        return int(np.random.default_rng(rng).integers(2**63))
    except (TypeError, ValueError) as error:
        raise type(error)(f"rng must be a seed or a Generator, not {rng!r}") from None


class Feed(Saved):
    """The same arguments at every step: all of `data`, or none."""

    varies = False
    per_epoch = 1
    length: int | None = None  # the batches left, where they are known to run out

    def __init__(self, table: Table | None = None) -> None:
        self.table = table

    def draw(self, step: int) -> Any:
        return None

    def spare(self, k: int) -> Any:
        return None

    def arguments(self, token: Any) -> tuple[Any, ...]:
        return self.table.take(token) if self.table else ()

    def weight(self, token: Any) -> int:
        """How much a batch counts against other ranks' batches."""
        return 1 if self.table is None else self.table.rows if token is None else len(token)


class Minibatches(Feed):
    """Rows of `data`. A token is an array of row numbers."""

    varies = True

    def __init__(self, table: Table, sampler: Sampler) -> None:
        super().__init__(table)
        self.sampler = sampler
        self.per_epoch = sampler.per_epoch

    def draw(self, step: int) -> Array:
        return self.sampler.draw(step)

    def spare(self, k: int) -> Array:
        return self.sampler.spare(k)


class Batches(Feed):
    """The user's own batches. A token is a batch."""

    varies = True
    per_epoch = NOMINAL_EPOCH

    def arguments(self, token: Any) -> tuple[Any, ...]:
        return token if isinstance(token, tuple) else (token,)


class Draws(Batches):
    """A function of a Generator. A step that was cut short is drawn again from the same state."""

    def __init__(self, function: Callable[[np.random.Generator], Any], seed: list[int]) -> None:
        super().__init__()
        self.function, self.seed = function, seed
        self.rng = np.random.default_rng([*seed, 0])
        self.mark: tuple[int, Any] = -1, None

    def draw(self, step: int) -> Any:
        if step == self.mark[0]:
            self.rng.bit_generator.state = self.mark[1]
        self.mark = step, self.rng.bit_generator.state
        return self.function(self.rng)

    def spare(self, k: int) -> Any:
        return self.function(np.random.default_rng([*self.seed, 1, k]))

    def save(self) -> dict[str, Any]:
        return {"mark": self.mark, "rng": self.rng.bit_generator.state}

    def load(self, saved: dict[str, Any]) -> None:
        self.mark, self.rng.bit_generator.state = tuple(saved["mark"]), saved["rng"]


class Cycle(Batches):
    """An iterable that can be passed over again and again. A pass is an epoch."""

    saved = ("began",)

    def __init__(self, batches: Iterable[Any], most: int) -> None:
        """Without a length, a pass is counted, up to the `most` steps that the run can take."""
        super().__init__()
        self.batches = batches
        if isinstance(batches, Sized):
            self.per_epoch = len(batches)
        elif most:
            count = sum(1 for _ in itertools.islice(batches, most + 1))
            self.per_epoch = count
        if not self.per_epoch:
            raise ValueError("batches is empty")
        self.began = 0  # the step at which this pass did
        self.current: Iterator[Any] | None = None
        self.probing: Iterator[Any] | None = None
        self.spares: list[Any] = []

    def draw(self, step: int) -> Any:
        if self.current is None:
            self.current = itertools.islice(self.batches, step - self.began, None)
        for batch in self.current:
            return batch
        self.began, self.current = step, iter(self.batches)
        for batch in self.current:
            return batch
        raise ValueError("batches is empty" if step == 0 else "batches was empty on a later pass")

    def spare(self, k: int) -> Any:
        if self.probing is None:
            self.probing = iter(self.batches)
        more = itertools.islice(self.probing, max(k + 1 - len(self.spares), 0))
        self.spares += map(copy.deepcopy, more)  # the iterable may refill one buffer
        if not self.spares:
            raise ValueError("batches is empty")
        return self.spares[k % len(self.spares)]


class Once(Batches):
    """An iterator, which cannot be rewound."""

    def __init__(self, batches: Iterator[Any]) -> None:
        super().__init__()
        self.batches = batches
        self.length = operator.length_hint(batches) or None
        self.spares: list[Any] = []
        self.ahead: list[Any] = []

    def draw(self, step: int) -> Any:
        return self.ahead.pop(0) if self.ahead else self._next(step)

    def spare(self, k: int) -> Any:
        while len(self.spares) <= k:
            try:
                self.ahead.append(copy.deepcopy(self._next(len(self.spares))))
            except Exhausted:
                return self.spares[k % len(self.spares)]
            self.spares.append(copy.deepcopy(self.ahead[-1]))
        return self.spares[k]

    def _next(self, step: int) -> Any:
        for batch in self.batches:
            return batch
        raise Exhausted if step else ValueError("batches is empty")
