"""Looks for proof that `jac` is wrong: a move on which it promises a rise, while `fun` falls.
Nor may `fun` fall along entries where `jac` is always 0.

A gradient that is noisy, scaled or a surrogate may differ from `fun`'s at will. There is no such
move once it has reached the minimum, or while it still leads there.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit

from fastopt._input.box import Box
from fastopt._rows.probe import CLEAR
from fastopt._types import Array
from fastopt._vectors import dot, largest, peak

STRIDE = 0.03  # the longest move, as a share of the farthest that a parameter has travelled
PROMISE = 0.01  # the rise that a move aims at, as a share of the run's change in the loss
TRIFLE = 1e-4  # the same share, below which a fall is no fault
AGREES = 0.02  # the relative difference between two slopes that are the same
NOISY_STRIDE = 0.3  # `STRIDE`, where a rise must show through noise that fun draws itself
HALVINGS = 6  # of the entries under suspicion
CONFIDENCE = 0.977  # one-sided: two standard errors, if there are many samples


class GradientCheck:
    """Probes around `x` on a few fixed `batches`. It holds one array of x's size at a time."""

    def __init__(
        self,
        evaluate: Callable[[Array, Any], tuple[float, Array]],
        batches: Sequence[Any],
        x: Array,
        box: Box | None,
    ) -> None:
        self.evaluate, self.batches, self.x, self.box = evaluate, batches, x, box
        g, self.loss, some = np.zeros_like(x), 0.0, batches[: -(-len(batches) // 2)]
        self.losses = []
        for batch in some:
            f, gradient = evaluate(x, batch)
            self.losses.append(f)
            self.loss += f / len(some)
            self.repeated = batch, f
            g += np.divide(gradient, len(some), out=gradient)
            del gradient
        # A parameter whose sign is wrong runs uphill, so its entry is soon among the largest.
        self.places = largest(g)
        self.slope = g[self.places].astype(float)

    def finds_fault(self, travel: float, change: float, affordable: int) -> bool:
        """Whether there is such a move. The run moved x by `travel`, and the loss by `change`."""
        self.stride, self.promise = STRIDE * travel, PROMISE * change
        suspects = np.flatnonzero(self.slope)
        if not suspects.size or not dot(self._move(suspects), self.slope) > TRIFLE * change:
            return False
        noise, count = self._noise(), len(self.batches)
        spare = (affordable - 3 * count) // 2  # pairs of calls, beside the noise's and the proof's
        screened = count // 4
        if CLEAR * noise > AGREES * self.promise:
            self.promise = max(self.promise, CLEAR * noise)
            self.stride, screened = NOISY_STRIDE * travel, min(count, spare // 2)
        batches = self.batches[: max(screened, 1)]
        error = noise / math.sqrt(2 * len(batches)) / dot(self._move(suspects), self.slope)
        halvings = min(spare // len(batches) - 1, HALVINGS)
        suspects = self._narrow(suspects, batches, halvings, AGREES + CLEAR * error)
        if not suspects.size:
            return False
        move = self._move(suspects)
        here = self._along(0 * move, self.batches, move)
        falls = here[0] - self._along(move, self.batches, move)[0]
        clear = falls.mean() > CLEAR * noise * math.sqrt(2 / count)
        return bool(clear) and is_positive(here[1]) and is_positive(falls - TRIFLE * change)

    def finds_omission(self, travel: float, change: float, affordable: int) -> bool:
        """Whether `fun` falls along entries of `jac` that are 0, and stay so.

        An unused feature or a dead unit changes nothing, which one call shows.
        """
        (batch, level), batches = self.repeated, self.batches[: len(self.losses)]
        if self.slope.all() or affordable < 2 + len(batches):
            return False
        direction = np.random.default_rng(0).normal(size=self.slope.size) * (self.slope == 0)
        move = STRIDE * travel * np.sign(direction)
        loss, slope = self._along(move, [batch], direction)[:, 0]
        if slope or not abs(loss - level) > TRIFLE * change:
            return False
        if self.evaluate(self.x, batch)[0] != level:  # fun draws noise of its own
            return False
        losses, slopes = self._along(move if loss < level else -move, batches, direction)
        return not slopes.any() and is_positive(self.losses - losses - TRIFLE * change)

    def _noise(self) -> float:
        """The standard deviation of `fun` on one batch."""
        batch, first = self.repeated
        losses = [first]
        while len(losses) == 1 or (losses[1] != first and len(losses) < len(self.batches)):
            losses.append(self.evaluate(self.x, batch)[0])
        return float(np.std(losses, ddof=1))

    def _narrow(
        self, suspects: Array, batches: Sequence[Any], halvings: int, slack: float
    ) -> Array:
        """Bisect down to entries where central differences and `jac` differ in sign, or to none."""
        whole = self._move(suspects)

        def slopes(entries: Array) -> Array:
            move = np.zeros_like(whole)
            move[entries] = whole[entries]
            span = self._inside(move) - self._inside(-move)
            up, down = self._along(move, batches, span), self._along(-move, batches, span)
            return np.array([up[0] - down[0], (up[1] + down[1]) / 2])

        def ratio(pair: Array) -> float:
            return float(np.divide(dot(*pair), dot(pair[1], pair[1])))

        def length(pair: Array) -> float:
            return math.sqrt(dot(pair[1], pair[1])) or math.nan

        both = slopes(suspects)
        doubt = (slack - AGREES) * length(both)  # a small half's ratio is mostly noise
        for _ in range(halvings if abs(ratio(both) - 1) > slack else 0):
            if ratio(both) < slack - 1 or suspects.size < 2:
                break
            weight = np.cumsum(self.slope[suspects] ** 2)
            cut = min(int(np.searchsorted(weight, weight[-1] / 2)) + 1, suspects.size - 1)
            first = slopes(suspects[:cut])
            halves = (first, suspects[:cut]), (both - first, suspects[cut:])
            if abs(ratio(first) - ratio(both)) < AGREES * abs(ratio(both)):  # a multiple
                break
            both, suspects = min(halves, key=lambda half: ratio(half[0]) + doubt / length(half[0]))
        return suspects if ratio(both) < 0 else suspects[:0]

    def _move(self, entries: Array) -> Array:
        """A short move of these entries, uphill by `jac`'s account."""
        move = np.zeros_like(self.slope)
        move[entries] = self.slope[entries] / peak(self.slope[entries])
        move *= min(self.stride, self.promise / dot(move, self.slope))
        return move

    def _inside(self, move: Array) -> Array:
        """The entries of x after the move, within the bounds."""
        moved: Array = (self.x[self.places] + move).astype(self.x.dtype)
        return moved.clip(*(side[self.places] for side in self.box)) if self.box else moved

    def _along(self, move: Array, batches: Sequence[Any], direction: Array) -> Array:
        """Each batch's loss after the move, and its slope along a direction there."""
        point, pairs = self.x.copy(), []
        point[self.places] = self._inside(move)
        for batch in batches:
            f, g = self.evaluate(point, batch)
            pairs.append((f, dot(g[self.places], direction)))
            del g
        return np.array(pairs).T


def is_positive(samples: Array) -> bool:
    """Whether the mean is above 0 beyond doubt: a one-sided t-test."""
    count = len(samples)
    error = np.std(samples, ddof=1) / math.sqrt(count) if count > 1 else math.inf
    return bool(np.mean(samples) > stdtrit(max(count - 1, 1), CONFIDENCE) * error)
