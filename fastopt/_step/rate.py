"""The cap on the automatic rate, from the correlation between successive moves.

`Distance` gives the most that the rate may be. Near a minimum, noise makes that far too much. So
the run is cut into windows, and as in Kesten's and Pflug's rules, each one's move is compared with
the one before. Moves that undo each other lower the cap, and moves that line up raise it again.
Only `x` is needed, so `minimize` and `Optimizer` share all of this.
"""

import math
from typing import Any, ClassVar

import numpy as np

from fastopt._state.parts import Saved
from fastopt._step.direction import Direction
from fastopt._step.distance import Distance
from fastopt._types import Array
from fastopt._vectors import dot, peak

WINDOWS = 30  # full windows in a run
SHORTEST = 8  # steps in a window
BIAS = 0.25  # the rate holds when the moves' cosine is this far below a random walk's
GROWTH = 1.5  # the most that the cap grows in one window
FREEZE = 0.8  # the share of the run after which the schedule alone cools it


def window_end(t: int, length: int, epoch: int = 0, full_only: bool = False) -> int:
    """Windows lengthen with the run. Full ones end on multiples of their length."""
    full = max(length // WINDOWS, SHORTEST)
    if 0 < epoch <= length / 10:  # the halves of an epoch undo each other at any rate
        full = epoch * math.ceil(full / epoch)
    end = t + max(t // 3, SHORTEST)
    if full_only or end - t >= full:
        end = (t + full * 3 // 2) // full * full
    return length if t < length < end + (end - t) // 2 else end


def cosine(a: Array, b: Array) -> float:
    """It is 0 if either vector is."""
    a, b = a / (peak(a) or 1), b / (peak(b) or 1)
    return dot(a, b) / (math.sqrt(dot(a, a) * dot(b, b)) or 1)


def rate_factor(move: Array, before: Array, steps: int, momentum: float) -> float:
    """The change of rate that two successive moves ask for. The later took so many `steps`."""
    if not peak(before):
        return 1.0
    # Momentum alone lines the moves up: this is their correlation when gradients are noise.
    faded = 1 - momentum**steps
    chance = momentum * faded**2 / (steps * (1 - momentum**2) - 2 * momentum * faded)
    # A window shorter than the momentum's memory has not yet felt the rate that it ran at.
    felt = min(steps * (1 - momentum), 1) ** 2
    return min(math.exp(cosine(move, before) - chance + BIAS), math.pow(GROWTH, felt))


class RateControl(Saved):
    """The current window runs from step `began` to `due`. `move` is the last one's."""

    version = 1
    saved: ClassVar[tuple[str, ...]] = ("began", "due", "position", "move")

    def __init__(self, distance: Distance, momentum: float) -> None:
        self.distance, self.momentum = distance, momentum
        self.began = self.due = 0
        self.position: Array | None = None  # a sample of x, where the window began
        self.move: Array | None = None

    def plan(self, position: Array, t: int, length: int) -> tuple[float, dict[str, Any]]:
        """The next cap, and the attributes for the next window, but for `due`."""
        cap, move = self.distance.cap, None if self.position is None else position - self.position
        if move is not None and self.move is not None and t < FREEZE * length:
            factor = rate_factor(move, self.move, t - self.began, self.momentum)
            if factor < 1 or cap < math.inf:
                cap = self.distance.rate * factor
        return cap, {"began": t, "position": position, "move": move}


class GradientRate(RateControl):
    """`Optimizer`'s automatic rate. It sees no loss, so it starts well below any that could harm.

    The run's `length` may be unknown. A `proportional` method's steps go as the gradient. It
    sees that as it is, so that its rate keeps the usual meaning. Where the first steps go as the
    gradient, one that is too long makes the next longer still, so they begin with `trials`.
    """

    FIRST_STEP = 1e-2  # of a typical parameter

    def __init__(
        self, direction: Direction, length: int | None, proportional: bool, trials: bool
    ) -> None:
        distance = Distance(direction.parameters.leaves, direction.regulariser.decoupled)
        super().__init__(distance, direction.memory)
        self.direction, self.length, self.proportional = direction, length, proportional
        self.trials = trials

    def start(self, arrays: list[Array], slope: float) -> None:
        """Begin at these parameters, with a gradient that has this largest entry."""
        samples = np.concatenate([abs(a.flat[:: a.size // 1024 | 1]) for a in arrays], dtype=float)
        size = float(np.median(samples[samples > 0])) if samples.any() else 1.0
        if not (self.proportional or self.direction.t):
            self.direction.normalise(slope)
        self.distance.start(
            self.FIRST_STEP * size, slope if self.proportional else 1, trials=self.trials
        )

    def review(self, t: int) -> None:
        """Close the window that ends at step `t`."""
        length = self.length if self.length and t < self.length else WINDOWS * t
        cap, window = self.plan(self.distance.position(), t, length)
        self.__dict__ |= {**window, "due": window_end(t, length)}
        self.distance.limit(cap)
