"""The verdict on a stochastic run, as statistical tests on numbers that were already measured.

Losses enter only as differences, so an offset changes nothing, and nor do the units.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from fastopt._run.endings import Ending
from fastopt._types import Array

CONFIDENCE = 0.977  # one-sided: two standard errors, if there are many samples
CLEAR = 3.0  # standard errors that chance does not explain
WELL_WITHIN = 0.5  # the same, for a gradient over all the rows, which owes nothing to chance
UNPAIRED = 5.0  # the same, for several looks at single batches, whose tails may be heavy
UNBENT = 0.02  # a gradient that changed by less than this share is the one that the run began with
NEGLIGIBLE = 1e-3  # of the fall so far


class Progress(NamedTuple):
    """How the end of a run compares with its start."""

    fall: float  # of the penalised loss
    margin: float  # the least fall that counts; infinite if too little was measured
    noise: float  # the standard error of the mean loss
    spread: float  # the standard deviation of one batch's loss
    stationary: bool = False  # the gradient is within its noise, at either end
    unbent: bool = False  # the gradient is as it was

    @property
    def diverged(self) -> bool:
        return not -self.fall <= max(self.margin, CLEAR * self.noise, self.spread)

    @property
    def at_minimum(self) -> bool:
        return self.stationary and -self.fall <= max(self.margin, CLEAR * self.noise)


def verdict(ending: Ending, progress: Progress, completed: bool, falling: bool) -> Ending:
    """What the `ending` comes to. A `completed` run spent its whole budget, with no tolerance."""
    if progress.diverged:
        return Ending.DIVERGED
    if ending is Ending.PATIENCE:  # a validation loss may fall by chance
        return ending if progress.fall > 0 or progress.at_minimum else Ending.NO_PROGRESS
    if not completed or progress.margin == math.inf:
        return ending
    if progress.fall <= progress.margin:
        return Ending.AT_MINIMUM if progress.at_minimum else Ending.NO_PROGRESS
    if progress.unbent and not progress.stationary:  # bounds or a penalty may balance it
        return Ending.STEEP
    return Ending.FALLING if falling else Ending.COMPLETED


def deviation(values: Array) -> float:
    """The standard deviation from successive differences, which a trend does not inflate."""
    return math.sqrt(np.mean(np.diff(values) ** 2) / 2) if len(values) > 1 else math.inf


def margin_of_error(spread: float, count: int, population: float = math.inf) -> float:
    """Student's bound on the error of a mean of `count` samples, drawn without replacement."""
    if count >= population:
        return 0.0
    if count < 2:
        return math.inf
    return float(stdtrit(count - 1, CONFIDENCE)) * spread * math.sqrt(1 / count - 1 / population)


def is_positive(samples: Array) -> bool:
    """Whether the mean is above 0 beyond doubt: a one-sided t-test."""
    spread = float(np.std(samples, ddof=1)) if len(samples) > 1 else math.inf
    return bool(np.mean(samples) > margin_of_error(spread, len(samples)))


def is_stationary(squares: Array, variance: Array, exact: bool) -> bool:
    """A χ² test that a mean gradient is 0, from its entries' squares and their variances.

    A gradient that is 0 on every batch proves nothing: it may be a saddle, or a wrong `jac`.
    """
    seen = (variance > 0) | (squares > 0)
    if not seen.any():
        return False
    with np.errstate(divide="ignore"):
        ratios = squares[seen] / variance[seen]
    allowed = WELL_WITHIN**2 if exact else 1 + CLEAR / math.sqrt(ratios.size)
    # Among n, chance alone makes the largest about 2·log(n) times the mean.
    return bool(max(ratios.mean(), ratios.max() / (2 + 2 * math.log(ratios.size))) <= allowed)


def is_unbent(first: Array, last: Array, variance: float = 0.0) -> bool:
    """Whether two gradients are alike, and so far beyond their noise that a change would show."""
    size, change = float(np.sum(first**2)), float(np.sum((last - first) ** 2))
    return change < UNBENT**2 * size + CLEAR * variance and variance < UNBENT * size / CLEAR


def is_falling(losses: Array, fall: float) -> bool:
    """Whether the last fifth of a history is clearly lower than the fifth before."""
    count = len(losses) // 5
    if count < 2:
        return True
    before, last = losses[-2 * count :].reshape(2, count)
    margin = margin_of_error(math.sqrt(2) * deviation(last), count)
    return bool(before.mean() - last.mean() > max(margin, NEGLIGIBLE * fall))


def unpaired_fall(
    first: float, history: dict[str, Array], end: float, spread: float, count: int
) -> tuple[float, float]:
    """The fall and its margin, where only the steps' own losses tell of the start.

    The start is the `first` loss, or the mean of the first 2, 4, 8, ...: whichever shows the
    most, short of any rise among them. The `end` is a mean of `count` batches. A rise is
    measured from x0 itself.
    """
    lengths = [1 << k for k in range((len(history["step"]) // 4).bit_length())]
    starts = [(first, 1), *((history["fun"][:k].mean(), history["step"][k - 1]) for k in lengths)]
    for k, ((before, few), (mean, many)) in enumerate(itertools.pairwise(starts), 1):
        if many > few and mean - before > CLEAR * spread * math.sqrt(1 / few - 1 / many):
            starts = starts[:k]
            break
    falls = [(float(f - end), UNPAIRED * spread * math.sqrt(1 / count + 1 / n)) for f, n in starts]
    fall, margin = max(falls, key=lambda pair: pair[0] - pair[1])
    return (fall, margin) if fall > margin else falls[0]
