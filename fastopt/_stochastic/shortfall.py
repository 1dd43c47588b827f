"""Settles a doubt about scaling at the end of a run, by looking for a clearly lower loss."""

import math

import numpy as np

from fastopt._run.budget import FEWEST_MINIBATCH_STEPS
from fastopt._stochastic import scaling
from fastopt._stochastic.preconditioner import CONFIRMING, TINY, UNEVEN, Preconditioner
from fastopt._stochastic.probes import Probes
from fastopt._stochastic.gradient_check import is_positive
from fastopt._types import Array
from fastopt._vectors import peak, sample_of

FEWEST = 8  # probes
MUCH = 0.02  # of the spread of one row's loss: about 3% of a mean squared error
BETTER = 2  # times the slope over its noise, in a run of the default length
CURVED = 10  # times as much, where the fall is only foretold
NEAR = 0.01  # of the largest parameter
PERFECT = 1e-8  # of the run's fall, below which what is left does not matter


class Shortfall:
    """Half of the probes at `x` propose moves, and the others judge them."""

    def __init__(
        self, preconditioner: Preconditioner, probes: Probes, x: Array, waypoint: Array
    ) -> None:
        self.preconditioner, self.probes, self.x = preconditioner, probes, x
        self.regulariser, self.places = preconditioner.regulariser, sample_of(x)
        self.waypoint = waypoint

    def is_shown(self, f: float, g: Array, fall: float) -> bool:
        """`f` and `g` are the closing estimates, and the run lowered the loss by `fall`."""
        suspect, at_zero = self.preconditioner.suspect, self.preconditioner.at_zero
        above_zero = at_zero.size and f > at_zero.max()
        if suspect == math.inf and not above_zero:
            return False
        count = self.probes.close(CONFIRMING)
        while count >= FEWEST and not self.probes.affords(count * 3 // 2 + 1):
            count -= 2
        if count < FEWEST:
            return False
        if above_zero:  # it began so far off that it never caught up
            batches = range(FEWEST // 2)
            if (self._losses(self.x, batches) > self._losses(TINY * self.x, batches)).all():
                return True
        return suspect < math.inf and self._falls_where_faint(g, count, fall)

    def _falls_where_faint(self, g: Array, count: int, fall: float) -> bool:
        x, places, half = self.x, self.places, count // 2
        losses, samples = np.empty(count), np.empty((count, x[places].size))
        for k in range(count):
            losses[k], gradient = self.probes(x, k)
            samples[k] = gradient[places]
            del gradient
            if (
                k + 1 == FEWEST
                and scaling.own_spread(samples[:FEWEST]) < self.preconditioner.suspect
            ):
                return False
        if not math.isfinite(peak(samples) + peak(losses)):
            return False
        slope = self.regulariser.residual(x, g)[places].astype(float)
        moves = self._moves(samples[:half], slope * self._is_free(g, slope))
        trials = np.einsum("ki,mi->mk", g[places] - slope - samples[half:], moves)
        scores = trials.mean(axis=1) / np.where(trials.std(axis=1), trials.std(axis=1), np.inf)
        move, slopes = moves[scores.argmax()], trials[scores.argmax()]
        spread = float(np.std(losses)) * math.sqrt(self.probes.rows)
        much = max(MUCH * spread, PERFECT * fall)
        # If going straight downhill is nearly as good, the run was only short.
        brevity = max(FEWEST_MINIBATCH_STEPS / max(self.preconditioner.descent.nit, 1), 1)
        better = scores.max() > BETTER * math.sqrt(brevity) * scores[0]
        if not (spread > 0 and is_positive(slopes) and better):
            return False
        if self.preconditioner.suspect:  # a nonlinear model's valley bends away from any line
            return bool(scores.max() ** 2 / self.probes.rows * spread > CURVED * much)
        there = x.copy()  # on a parabola that falls by `much` at all, it does so here
        there[places] += (2 * much / slopes.mean() * move).astype(x.dtype)
        falls = (
            losses[half:] + self.regulariser.penalty(x) - self._losses(there, range(half, count))
        )
        return bool(falls.mean() > much) and is_positive(falls)

    def _is_free(self, g: Array, slope: Array) -> Array:
        """Noise keeps a variable slightly off the bound, or the 0 of l1, that holds it."""
        free: Array = (abs(g) > self.regulariser.l1_weights())[self.places]
        if box := self.preconditioner.problem.box:
            ahead = np.where(slope > 0, box.lower[self.places], box.upper[self.places])
            free &= abs(ahead - self.x[self.places]) > NEAR * peak(self.x)
        return free

    def _moves(self, samples: Array, slope: Array) -> Array:
        """Straight downhill; then in faint directions, which may include the way x was creeping.

        All are in the variables that the method stepped in.
        """
        preconditioner, tried = self.preconditioner, np.empty((0, slope.size))
        precision = preconditioner.problem.layout.precision
        if isinstance(basis := preconditioner.basis, scaling.Basis):
            samples, slope = basis.pull(samples), basis.pull(slope)
            lost = scaling.faint_moves(samples, precision, slope, preconditioner.lost, tried)
            return np.array([basis.push(move) for move in (-slope, *lost)])
        moves = [-slope]
        if not preconditioner.suspect:  # a linear model
            moves.append(scaling.quiet_move(samples, slope))
        if self.waypoint.size:
            tried = ((self.x[self.places] - self.waypoint) * (slope != 0))[None]
        return np.array([*moves, *scaling.faint_moves(samples, precision, slope, UNEVEN, tried)])

    def _losses(self, x: Array, batches: range) -> Array:
        x = self.regulariser.project(x.copy())
        penalty = self.regulariser.penalty(x)
        return np.array([self.probes(x, k)[0] + penalty for k in batches])
