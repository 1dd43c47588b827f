"""Times contenders in turns, so that a drift in the machine's speed falls on all alike."""

import gc
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from timeit import Timer

import numpy as np

TURN = 0.008  # seconds: the least that one sample times
SLOW = 0.06  # a call this long is a sample by itself, and caches do not matter to it
NAP = 0.005  # longer than a scheduler tick, so that other threads' CPU time is booked


@dataclass(frozen=True)
class Timing:
    """The median of some samples in seconds, and half the range between their quartiles."""

    median: float
    spread: float

    @classmethod
    def of(cls, samples: list[float]) -> "Timing":
        low, median, high = np.percentile(samples, [25, 50, 75])
        return cls(float(median), float(high - low) / 2)

    def per(self, count: float, less: float = 0.0) -> "Timing":
        """The time of one of `count` equal parts, after taking off `less` seconds."""
        return Timing((self.median - less) / count, self.spread / count)

    def __truediv__(self, other: "Timing") -> float:
        return self.median / other.median

    def __lt__(self, other: "Timing") -> bool:
        return self.median < other.median

    def __str__(self) -> str:
        size = abs(self.median)
        unit, scale = (
            ("s", 1) if size >= 0.9995 else ("ms", 1e3) if size >= 9.995e-4 else ("µs", 1e6)
        )
        return f"{self.median * scale:.3g} {unit} ±{self.spread / size:.0%}"


def settle() -> None:
    """Sleep until the idle workers of OpenMP, BLAS and XLA have stopped spinning."""
    for _ in range(60):
        before = time.process_time()
        time.sleep(NAP)
        if time.process_time() - before < NAP / 4:
            return


def interleave(
    calls: Mapping[str, Callable[[], object]], rounds: int, *, warm: bool = True
) -> dict[str, Timing]:
    """The time of one call of each. A turn is a pause, a warm-up and a timed run of calls.

    Without `warm`, for whole fits, a turn is a pause and one call.
    """
    timers = {name: Timer(call, setup=gc.enable) for name, call in calls.items()}
    counts = {name: _calls_per_turn(timer) if warm else 1 for name, timer in timers.items()}
    samples: dict[str, list[float]] = {name: [] for name in calls}
    order = list(calls)
    rng = np.random.default_rng(0)
    for _ in range(rounds):
        rng.shuffle(order)  # nobody always follows the same neighbour
        for name in order:
            settle()
            timers[name].timeit(counts[name] // 2)
            samples[name].append(timers[name].timeit(counts[name]) / counts[name])
    return {name: Timing.of(seconds) for name, seconds in samples.items()}


def _calls_per_turn(timer: Timer) -> int:
    timer.timeit(1)  # compiles, and touches new pages
    seconds = timer.timeit(1)
    if seconds < TURN:
        seconds = min(timer.repeat(3, 1))
    return 1 if seconds > SLOW else max(2, math.ceil(TURN / seconds))
