"""The search for one difference step, given what `fun` does at steps of any length.

As in Moré and Wild's "Estimating derivatives of noisy simulations" (2012), the step is one whose
second difference stands out from the noise by a set factor. A shorter one would give mostly noise,
and a longer one would step over the shape of `fun`.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

BEND = 10.0  # the lift that a step aims at, in deviations of the noise
HEARD = 4.0  # deviations that are more than noise
GROWN = 1.5  # the least growth of a response to a longer step, unless `fun` has levelled off
TRIALS = 24  # in each direction, at most
NEAR = 3  # trials, after which a response may be a periodic function's alias


class Response(NamedTuple):
    """What `fun` does at the two ends of a step, in deviations of its noise."""

    odd: float  # the size of half their difference
    even: float  # the size of their mean's lift above the middle
    lift: float  # that lift, with its sign and in the units of `fun`

    @property
    def size(self) -> float:
        return math.hypot(self.odd, self.even)


class Step(NamedTuple):
    length: float
    lift: float = 0.0  # 0 if no curvature showed
    reach: float = 0.0  # how far a parabola puts the minimum


def search(
    respond: Callable[[float], Response | None], guess: float, least: float, most: float, tries: int
) -> Step:
    """The step whose lift is `BEND`, from so many longer `tries`. `respond` may run out: None.

    It comes from below, since a long step on a bounded or periodic function may look like any.
    """
    guess = min(max(guess, least), most)
    length = max(guess / 2, least)
    for _ in range(TRIALS):
        now = respond(length)
        if now is None or now.even < HEARD or length <= least:
            break
        cut = min(math.sqrt(now.even), 1e3) if math.isfinite(now.even) else 10
        length = max(length / cut, least)
    best = unheard = Step(min(guess, length * 2**tries))
    earlier = before = 0.0
    for trial in range(tries + 1):
        if now is None:
            break
        if not math.isfinite(now.size):  # the domain of fun has ended
            return Step(max(length / 4, least))
        if earlier > BEND and now.size < GROWN * earlier:
            return Step(max(length / 8, least))
        if now.even > BEND / 2:
            further = respond(2 * length) if trial > NEAR and 2 * length <= most else None
            if further and further.size < min(GROWN * now.size, 2 * BEND):
                return unheard
            share = min(max(math.sqrt(BEND / now.even), least / length), most / length)
            return Step(share * length, share**2 * now.lift, length * now.odd / (2 * now.even))
        if now.size <= BEND:
            best = unheard
        elif before <= BEND:  # a slope, which will do if no curvature shows
            best = Step(length)
        if length >= most or trial == tries:
            break
        length = min(length * (2 if now.size > HEARD or trial < 2 else 4), most)
        earlier, before, now = before, now.size, respond(length)
    return best
