"""How the finish on rows is getting on: whether it has settled, and whether it pays."""

import math
from typing import NamedTuple

import numpy as np

PROMISED = 1e-2  # noise gaps, that a success is within
MARGIN = 10  # on that, for the error of the model's estimate
STEADY = 5  # steps for which a diagonal's estimate must hold; a matrix's needs two fewer
SETTLING = 30  # the most that it may shrink by over those
MOST_PASSES = 100
TRIAL = 19  # passes, after which the finish must be on course; the method's count as two at most
LENIENT = 5  # noise gaps at most, and the rows for each variable that earn one
FAST = 10  # the factor by which the falls shrink, from one third of the passes to the next


class Look(NamedTuple):
    """At one step: the passes so far, the loss, and the model's estimates."""

    passes: float
    loss: float
    gaps: float  # that are left
    noise_gap: float


def has_settled(looks: list[Look], promised: float, dense: bool) -> bool:
    """Whether the model's estimates can be believed to show that the promise is kept.

    A model underrates a direction of little curvature until the others have converged, and a
    diagonal by far more. So that must hold for longer, and not be converging fast or rising.
    """
    allowed, last = promised / MARGIN, looks[-1].gaps
    latest = [math.inf, *(look.gaps for look in looks)][-STEADY:]
    if dense:
        return last <= allowed / MARGIN or max(latest[2 - STEADY :]) <= allowed
    steady = max(latest) <= min(allowed, PROMISED / MARGIN**2)
    slow = latest[0] / SETTLING < last <= min(latest)
    return steady and slow


def has_levelled(looks: list[Look], promised: float) -> bool:
    """Whether the loss has stopped falling. Among kinks, the gradient never becomes so small."""
    latest = looks[-2 * STEADY :]
    fall = (latest[0].loss - latest[-1].loss) / (latest[-1].noise_gap or math.nan)
    return len(looks) >= 2 * STEADY and fall <= promised / 3


def is_on_course(looks: list[Look], passes: float, by_method: float, rows_each: float) -> bool:
    """Whether it has come far enough for its `passes`, or is converging fast.

    Far enough is one noise gap after the trial, and less by a constant factor at each pass. With
    many rows for each variable, a noise gap is a small part of the loss, and a few will do.
    """
    late = passes - max(by_method - 2, 0) - TRIAL
    if late < 0 or not looks:
        return True
    times, losses, gaps, _ = np.array(looks).T
    before, last = -np.diff(np.interp(np.linspace(times[0], passes, 4)[1:], times, losses))
    # The estimate rises again if the model finds a direction that it had missed.
    reached = min(np.median(gaps[-STEADY:]), gaps.min() / PROMISED)
    enough = min(max(rows_each / LENIENT, 1), LENIENT) * PROMISED ** (late / (MOST_PASSES - TRIAL))
    return bool(reached <= max(enough, PROMISED) or FAST * last < before)
