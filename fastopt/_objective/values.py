"""What the objectives share that have only the values of `fun`."""

import math
from typing import Any

from fastopt._input.arrays import as_loss
from fastopt._input.box import Box
from fastopt._objective.objective import BudgetSpent, Function, Objective
from fastopt._objective.workers import Workers
from fastopt._types import Array


class Values(Objective):
    """`steps` are the difference steps that suit the noise in `fun`, once that has been measured.

    It is `adaptable` if it takes such steps. A `simultaneous` one moves all the variables at once.
    A `safe` point serves a stochastic run as its `refuge`.
    """

    simultaneous = False

    def __init__(self, function: Function, box: Box | None, adaptable: bool) -> None:
        super().__init__(function.layout, function.feed)
        self.function, self.box, self.differenced = function, box, True
        self.adaptable = adaptable
        self.steps: Array | None = None
        self.safe: Array | None = None
        self.workers: Workers | None = None

    def adopt(self, steps: Array, lift: float) -> None:
        """Use these steps. On average, the values at their two ends are `lift` above the middle."""
        self.steps = steps

    def value(self, x: Array, batch: Any = None) -> float:
        self.function.choose(batch)
        try:
            returned = self._call(x)
        except (ValueError, ArithmeticError):
            safe = self.refuge if self.safe is None else self.safe
            if safe is None:
                raise
            self._call(safe)
            self.errors += 1
            return math.nan
        return as_loss(returned)

    def _call(self, x: Array) -> Any:
        if self.nfev >= self.limit:
            raise BudgetSpent
        if self.tick:
            self.tick()
        self.nfev += 1
        if self.workers and self.workers.has(x):
            return self.workers.take(x)
        return self.function.call(x)

    def prepare(self, x: Array, probes: list[tuple[int, float]]) -> None:
        """Have any workers evaluate x with each of these entries moved, on the current batch."""
        if self.workers and 1 < len(probes) <= self.limit - self.nfev:
            self.workers.prepare((_moved(x, *probe) for probe in probes), self.function.arguments)

    def close(self) -> None:
        if self.workers:
            self.workers.close()
        super().close()


def _moved(x: Array, i: int, coordinate: float) -> Array:
    x = x.copy()
    x[i] = coordinate
    return x


def values_in(objective: Objective) -> Values | None:
    """The objective inside any wrappers, if it has only values."""
    while hasattr(objective, "inner"):
        objective = objective.inner
    return objective if isinstance(objective, Values) else None
