"""Feeds of the user's own `batches`: a function, an iterable, or a one-shot iterator."""

import copy
import itertools
import math
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, cast

import numpy as np

from fastopt._input import checks
from fastopt._input.checksums import of_batch, total
from fastopt._objective.feeds import NOMINAL_EPOCH, Feed

RECORDED_DRAWS = 1000  # a function's first pass, as far as its checksum goes
COMPARED = 16  # the batches from which to tell whether a source repeats itself
KEPT = 8  # of an iterator's latest batches, to evaluate the answer on
KEPT_BYTES = 1 << 25  # of batches, where more than those are kept


def _shapes(batch: Any) -> list[tuple[int, ...]]:
    """Those of the arrays in a batch."""
    if isinstance(batch, Mapping):
        batch = list(batch.values())
    if isinstance(batch, list | tuple):
        return [shape for part in batch for shape in _shapes(part)]
    shape = getattr(batch, "shape", None)
    return [shape] if isinstance(shape, tuple) and shape else []


def keepable(batch: Any) -> int:
    """How many like it may be kept in memory."""
    return max(KEPT_BYTES // (8 * sum(map(math.prod, _shapes(batch))) or KEPT_BYTES), KEPT)


class Exhausted(Exception):
    """A one-shot iterator has no more batches."""


class Batches(Feed):
    """A token is a batch. `first_pass` has the count and the checksum of that pass so far.

    A checksum of None stands for batches that could not be read, and matches nothing.
    """

    varies = True
    per_epoch = NOMINAL_EPOCH
    unpacked: tuple[type[Sequence[Any]], ...] = (tuple,)  # into arguments

    def __init__(self) -> None:
        super().__init__()
        self.first_pass: tuple[int, int | None] = 0, 0
        self.began = 0  # the step at which the current pass did

    def draw(self, step: int) -> Any:
        batch, (count, checksum) = self._next(step), self.first_pass
        if step == count and checksum is not None and self._is_in_first_pass(step):
            self.first_pass = count + 1, total([checksum, of_batch(batch)])
        return batch

    def arguments(self, token: Any) -> tuple[Any, ...]:
        return tuple(token) if isinstance(token, self.unpacked) else (token,)

    def suit(self, fun: Any, args: tuple[Any, ...]) -> None:
        """A list, as from a `DataLoader`, is unpacked too if `fun` cannot take it whole."""
        if callable(fun) and (parameters := checks.signature(fun)):
            try:
                parameters.bind("x", "batch", *args)
            except TypeError:
                self.unpacked = tuple, list

    def weight(self, token: Any) -> int:
        """Its rows, if its arrays agree on them."""
        counts = {shape[0] for shape in _shapes(token)}
        return max(counts.pop(), 1) if len(counts) == 1 else 1

    def save(self) -> dict[str, Any]:
        return {"began": self.began, "count": self.first_pass[0], "checksum": self.first_pass[1]}

    def load(self, saved: dict[str, Any]) -> None:
        self.began, self.first_pass = saved["began"], (saved["count"], saved["checksum"])

    def _next(self, step: int) -> Any:
        raise NotImplementedError

    def _is_in_first_pass(self, step: int) -> bool:
        return not self.began

    def _is_first_pass(self, checksums: Iterable[int | None]) -> bool:
        """Whether the batches with these checksums begin with the recorded pass."""
        count, checksum = self.first_pass
        return checksum is not None and total(itertools.islice(checksums, count)) == checksum


class Draws(Batches):
    """A function of a Generator. A step that was cut short is drawn again from the same place.

    A Generator's place is its state, and the number of children that it has spawned.
    """

    def __init__(self, function: Callable[[np.random.Generator], Any], seed: int) -> None:
        super().__init__()
        self.function, self.seed = function, seed
        self.rng = self._generator()
        self.mark: tuple[int, Any] = -1, None  # the latest step, and the place before its draw
        self.ahead: list[Any] = []  # what a check took from a function that cannot give it again

    def spare(self, k: int) -> Any:
        return self.function(np.random.default_rng([self.seed, 1, k]))

    def fresh(self, count: int, draw: int = 0) -> Iterable[Any]:
        rng = np.random.default_rng([self.seed, 2, draw])
        return map(self.function, itertools.repeat(rng, count))

    def recognise(self) -> bool | None:
        count, checksum = self.first_pass
        if not count or checksum is None:
            return None if count else True
        rng, twin, checksums = self._generator(), self._generator(), []
        for _ in range(COMPARED):
            pair = [copy.deepcopy(self.function(each)) for each in (rng, twin)]
            checksums.append(of_batch(pair[0]))
            if checksums[-1] != of_batch(pair[1]):  # it uses more than its rng
                self.ahead = pair
                return None
        rest = map(of_batch, map(self.function, itertools.repeat(rng)))
        return self._is_first_pass(itertools.chain(checksums, rest))

    def save(self) -> dict[str, Any]:
        step, before = self.mark
        return {**super().save(), "step": step, "before": before, "after": self._place()}

    def load(self, saved: dict[str, Any]) -> None:
        super().load(saved)
        self.mark, self.rng = (saved["step"], saved["before"]), self._generator(*saved["after"])

    def _next(self, step: int) -> Any:
        if step == self.mark[0]:
            self.rng = self._generator(*self.mark[1])
        self.mark = step, self._place()
        return self.ahead.pop(0) if self.ahead else self.function(self.rng)

    def _is_in_first_pass(self, step: int) -> bool:
        return step < RECORDED_DRAWS

    def _place(self) -> list[Any]:
        bits: Any = self.rng.bit_generator
        return [bits.state, bits.seed_seq.n_children_spawned]

    def _generator(self, state: Any = None, children: int = 0) -> np.random.Generator:
        bits = np.random.PCG64(np.random.SeedSequence([self.seed, 0], n_children_spawned=children))
        bits.state = state or bits.state
        return np.random.Generator(bits)


class Cycle(Batches):
    """An iterable that can be passed over again and again. A pass is an epoch."""

    def __init__(self, batches: Iterable[Any], most: int) -> None:
        """Without a length, a pass is counted, up to the `most` steps that the run can take."""
        super().__init__()
        self.batches = batches
        try:
            self.per_epoch, self.counted = len(cast(Sized, batches)), True
        except TypeError:  # a loader may have the method, and no length
            if most:
                self.per_epoch = sum(1 for _ in itertools.islice(batches, most + 1))
            self.counted = bool(most) and self.per_epoch <= most
        if not self.per_epoch:
            raise ValueError("batches is empty")
        self.current: Iterator[Any] | None = None
        self.probing: Iterator[Any] | None = None
        self.spares: list[Any] = []
        self.recognised = False
        self.is_list = isinstance(batches, Sequence)

    def load(self, saved: dict[str, Any]) -> None:
        super().load(saved)
        self.current = None

    def record(self) -> None:
        """Take the checksum of the whole list, which the steps may never go through."""
        if self.first_pass[0] < self.per_epoch:
            self.first_pass = self.per_epoch, total(map(of_batch, self.batches))

    @property
    def ends(self) -> bool:
        """Whether a pass is known to."""
        return self.counted or self.began > 0

    def fresh(self, count: int, draw: int = 0) -> Iterable[Any]:
        """If a pass ends, they are whole passes, and at least one."""
        longest = self.per_epoch if self.counted else self.began or count
        while True:
            length = 0
            for batch in itertools.islice(self.batches, longest):
                length += 1
                yield batch
            count -= length
            if not 0 < length <= count:
                return

    def spare(self, k: int) -> Any:
        if self.probing is None:
            self.probing = iter(self.batches)
        more = itertools.islice(self.probing, max(k + 1 - len(self.spares), 0))
        self.spares += map(copy.deepcopy, more)  # the iterable may refill one buffer
        if not self.spares:
            raise ValueError("batches is empty")
        return self.spares[k % len(self.spares)]

    def recognise(self) -> bool | None:
        count, checksum = self.first_pass
        if not count or checksum is None:
            return None if count else True
        checksums = list(map(of_batch, itertools.islice(self.batches, max(count + 1, COMPARED))))
        if self._is_first_pass(checksums) and not (self.began and len(checksums) > count):
            self.recognised = True
            return True
        again = zip(checksums, map(of_batch, self.batches), strict=False)
        return False if all(itertools.starmap(operator.eq, again)) else None

    def recognise_finished(self) -> bool:
        return self.recognised or not self.first_pass[0]

    def _next(self, step: int) -> Any:
        if self.current is None:
            self.current = itertools.islice(self.batches, step - self.began, None)
        for batch in self.current:
            return batch
        self.began, self.current = step, iter(self.batches)
        for batch in self.current:
            return batch
        raise ValueError("batches is empty" if step == 0 else "batches was empty on a later pass")


class Once(Batches):
    """An iterator, which cannot be rewound."""

    def __init__(self, batches: Iterator[Any]) -> None:
        super().__init__()
        self.batches = batches
        self.length = operator.length_hint(batches) or None
        self.spares: list[Any] = []
        self.ahead: list[Any] = []
        self.latest: deque[Any] = deque(maxlen=KEPT)
        self.wanted = KEPT  # of the latest batches
        self.replayed: bool | None = None

    def fresh(self, count: int, draw: int = 0) -> Iterable[Any]:
        """Later steps need the next ones. An x that fits many of the last is as good a fit."""
        return self.at_hand(count)

    def at_hand(self, count: int) -> list[Any]:
        return list(self.latest or self.spares)[::-1][:count]

    def spare(self, k: int) -> Any:
        while len(self.spares) <= k:
            try:
                self.ahead.append(copy.deepcopy(self._read(len(self.spares))))
            except Exhausted:
                return self.spares[k % len(self.spares)]
            self.spares.append(copy.deepcopy(self.ahead[-1]))
        return self.spares[k]

    def recognise(self) -> bool | None:
        return None

    def recognise_finished(self) -> bool:
        """No step needs the iterator now, so it is read. Its last batches become the spares."""
        if self.replayed is not None:
            return self.replayed
        count, spares = self.first_pass[0], self.spares
        spares.clear()

        def checksums() -> Iterator[int | None]:
            stream = itertools.islice(itertools.chain(self.ahead, self.batches), count or COMPARED)
            for k, batch in enumerate(stream):
                if k >= count - max(min(self.wanted, keepable(batch)), COMPARED):
                    spares.append(copy.deepcopy(batch))
                yield of_batch(batch)

        checksum = total(checksums())
        self.batches = iter(())
        self.replayed = bool(spares) and (not count or self._is_first_pass([checksum]))
        return self.replayed

    def _next(self, step: int) -> Any:
        batch = self.ahead.pop(0) if self.ahead else self._read(step)
        if not self.latest:
            self.latest = deque(maxlen=min(self.wanted, keepable(batch)))
        self.latest.append(batch)
        return batch

    def _read(self, step: int) -> Any:
        for batch in self.batches:
            return batch
        raise Exhausted if step else ValueError("batches is empty")
