"""Factors on the learning rate, as functions of the step, counted from 0.

Pass one as ``schedule=``. The names ``"constant"``, ``"linear"``, ``"cosine"`` and ``"plateau"``
stand for those functions with their defaults, and any function of the step works too.

Examples
--------
>>> from fastopt import schedules
>>> [schedules.linear(warmup=2)(step, 6) for step in range(6)]
[0.5, 1.0, 1.0, 0.75, 0.5, 0.25]
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fastopt._input import checks
from fastopt._types import Array

__all__ = [
    "Schedule",
    "constant",
    "cosine",
    "exponential",
    "inverse_time",
    "linear",
    "plateau",
    "step",
]

_CHECKS: dict[str, checks.Check] = {
    "warmup": checks.whole(0),
    "every": checks.whole(1),
    "patience": checks.whole(1),
    "factor": checks.within("above 0 and at most 1", lambda v: 0 < v <= 1),
    "decay": checks.nonnegative,
    "power": checks.nonnegative,
}


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The base of the schedules. Each takes `warmup`.

    Parameters
    ----------
    warmup : int, default 0
        That many steps come first, with factors that rise evenly to 1: ¼, ½, ¾, 1 for four.
    """

    warmup: int = 0

    needs_length: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for name in filter(_CHECKS.__contains__, vars(self)):  # a subclass checks its own
            object.__setattr__(self, name, _CHECKS[name](name, getattr(self, name)))

    def __call__(self, step: int, length: int | None = None) -> float:
        """The factor at one step of a run of `length` steps."""
        if self.needs_length and length is None:
            raise TypeError(f"the {type(self).__name__} schedule needs the run's length")
        return float(self.factors(step, step + 1, length or 1)[0])

    def factors(self, start: int, stop: int, length: int) -> Array:
        """The factors of steps `start` to `stop`. Past `length`, a decay keeps its last factor."""
        steps = np.arange(start, stop, dtype=float)
        t, length = np.maximum(steps - self.warmup, 0), max(length - self.warmup, 1)
        factors = self._decay(np.minimum(t, length - 1) / length if self.needs_length else t)
        if start < self.warmup:
            factors *= np.minimum((steps + 1) / self.warmup, 1)
        return factors

    def _decay(self, t: Array) -> Array:
        """`t` is the steps since warm-up, or their share of the run if `needs_length`."""
        return np.ones_like(t)


@dataclass(frozen=True)
class constant(Schedule):
    """1 throughout."""


@dataclass(frozen=True)
class linear(Schedule):
    """``1 − step/length``. The run's length comes from its budget."""

    needs_length = True

    def _decay(self, t: Array) -> Array:
        return 1 - t


@dataclass(frozen=True)
class cosine(Schedule):
    """``(1 + cos(π·step/length)) / 2``."""

    needs_length = True

    def _decay(self, t: Array) -> Array:
        factors: Array = np.cos(np.pi / 2 * t) ** 2
        return factors


@dataclass(frozen=True)
class step(Schedule):
    """``factor ** (step // every)``."""

    every: int
    factor: float = 0.1

    def _decay(self, t: Array) -> Array:
        factors: Array = np.power(self.factor, t // self.every)
        return factors


@dataclass(frozen=True)
class exponential(Schedule):
    """``factor ** (step / every)``."""

    factor: float
    every: int = 1

    def _decay(self, t: Array) -> Array:
        return np.power(self.factor, t / self.every)


@dataclass(frozen=True)
class inverse_time(Schedule):
    """``1 / (1 + decay·step) ** power``."""

    decay: float
    power: float = 1.0

    def _decay(self, t: Array) -> Array:
        return np.power(1 + self.decay * t, -self.power)


@dataclass(frozen=True)
class plateau(Schedule):
    """Multiplies the rate by `factor` whenever the loss has not fallen for `patience` epochs.

    It watches `validation` if there is one, and otherwise the epoch's mean training loss. Only
    `minimize` sees a loss, so `Optimizer` cannot use it.
    """

    factor: float = 0.5
    patience: int = 5


_NAMED = {kind.__name__: kind() for kind in (constant, linear, cosine, plateau)}


def _read(schedule: Any) -> Schedule | Callable[[int], float]:
    """The `schedule` option as a `Schedule`, or as a function whose factors are checked."""
    if isinstance(schedule, type) and issubclass(schedule, Schedule):
        return schedule()
    if isinstance(schedule, Schedule):
        return schedule
    if not callable(schedule):
        return _NAMED[checks.one_of(*_NAMED)("schedule", schedule)]

    def checked(t: int) -> float:
        return checks.nonnegative(f"the schedule's factor at step {t}", schedule(t))

    checked.__name__ = str(getattr(schedule, "__name__", type(schedule).__name__))
    return checked


def _name(schedule: Schedule | Callable[[int], float]) -> str:
    """A short name for what `_read` gave, with the settings that are not the defaults."""
    if not isinstance(schedule, Schedule):
        return schedule.__name__
    kind = type(schedule)
    settings = [f"{k}={v}" for k, v in vars(schedule).items() if v != getattr(kind, k, None)]
    return kind.__name__ + f"({', '.join(settings)})" * bool(settings)
