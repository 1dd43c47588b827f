"""Whether what is left to gain at x is under the noise of one call, from values of `fun` alone.

Along conjugate directions, the gains of a quadratic add up to the whole. The directions are the
principal axes of a measured Hessian, as in the canonical analysis of a response surface. Where the
calls do not pay for all of it, it is measured only in the span of the run's latest moves. A `way`
is a direction whose length is that of its difference step.
"""

import itertools
import math

import numpy as np

from fastopt._input.box import farthest, project, room, straddle, widths
from fastopt._objective.objective import BudgetSpent
from fastopt._run.budget import MARGIN, Budget
from fastopt._run.problem import Problem
from fastopt._step.regulariser import Regulariser
from fastopt._stochastic.gauge import FARTHEST, Gauge, are_tied
from fastopt._stochastic.spacing import REPEATS, Spacing
from fastopt._stochastic.step_search import BEND, HEARD, TRIALS
from fastopt._types import Array
from fastopt._vectors import peak

SEARCH = 6  # calls that it usually takes to find the length of a way
ROTATIONS = 3  # measurements of the Hessian, each along the principal axes of the one before
MOST_ROTATED = 30  # the most variables for whose Hessian calls are asked
WIDER = 2  # the Hessian's steps, in ways: its small eigenvalues need the accuracy
SIGMA_POINTS = math.sqrt(2) * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])  # of two errors


def calls_wanted(size: int) -> int:
    """The calls that the test can make use of."""
    return ROTATIONS * _rotation_cost(min(size, MOST_ROTATED)) + (SEARCH + 4 * REPEATS) * size


def is_within_noise(
    problem: Problem,
    budget: Budget,
    spacing: Spacing,
    regulariser: Regulariser,
    x: Array,
    values: Array,
    calls: int,
) -> bool | None:
    """`values` are fresh ones at `x`. None means that the calls or the time did not suffice."""
    if budget.elapsed and budget.maxtime < math.inf:
        pace = budget.objective.nfev / (MARGIN * budget.elapsed)
        calls = min(calls, int(pace * (budget.deadline - budget.elapsed)))
    size = np.count_nonzero(widths(problem.box, x.size))  # a frozen variable has equal bounds
    if len(values) < REPEATS / 2 or not np.isfinite(values).all() or calls < SEARCH * size:
        return None
    gauge = Gauge(problem, budget, x, None, values, budget.allowance(1, 1))
    if tied := are_tied(values):
        rounding = spacing.rounding(float(abs(spacing.opening).max(initial=0)))
        gauge.noise = max(gauge.noise, spacing.noise, rounding, math.sqrt(np.finfo(float).tiny))
    steps = spacing.steps if spacing.steps.size else 0.1 * np.where(x, abs(x), peak(x) or 1)
    steps = np.maximum(steps, gauge.least) * math.sqrt(size if spacing.values.simultaneous else 1)
    safe, spacing.values.safe = spacing.values.safe, x  # an error marks the edge of the domain
    try:
        return _Surface(gauge, regulariser, calls).is_within_noise(steps, spacing.trail, tied)
    except BudgetSpent:
        return None
    finally:
        spacing.values.safe = safe


def _rotation_cost(count: int) -> int:
    return count * (count - 1 + SEARCH)


class _Surface:
    """The penalised loss around x, less its value there. `calls` are those that are left."""

    def __init__(self, gauge: Gauge, regulariser: Regulariser, calls: int) -> None:
        self.gauge, self.x, self.box, self.calls = gauge, gauge.x, gauge.box, calls
        self.l1, self.decay = regulariser.l1_weights(), regulariser.decay_weights()
        self.variances = [gauge.noise**2] * REPEATS  # one for each degree of freedom

    def is_within_noise(self, steps: Array, trail: Array, tied: bool) -> bool | None:
        x, axis = self.x, self.axis
        steps = np.where(self.gauge.most, steps, 0.0)
        for i in np.flatnonzero(steps):
            steps[i] = self.sized(axis(i, steps[i]))[i]
        moving = np.flatnonzero(steps)
        # A variable at a bound, or at the kink of l1, is tried only along its own axis.
        slack = np.minimum(room(self.box, x), np.where(self.l1, abs(x), math.inf))
        free = (steps > 0) & (slack > steps / HEARD)
        dense = self.calls >= _rotation_cost(int(free.sum())) + 4 * moving.size
        ways = [axis(i, steps[i]) for i in np.flatnonzero(free & dense)]
        for move in [] if dense else np.diff([*trail, x], axis=0)[::-1] * free:
            needed = _rotation_cost(len(ways) + 1) + SEARCH + 2 * (moving.size + len(ways))
            if move.any() and self.calls >= needed and (way := self.sized(move)).any():
                ways.append(way)
        for kept in (2, *[6] * (ROTATIONS - 1)):  # calls for each direction's gain
            spare = self.calls - kept * (moving.size + len(ways))
            if len(ways) > 1 and spare >= _rotation_cost(len(ways)):
                ways = self.rotated(np.array(ways))
        repeats = min(self.calls // (2 * (moving.size + len(ways)) or 1), REPEATS)
        if not (repeats and moving.size):
            return None
        # Averaging allows shorter steps, on which a parabola is truer. It does not remove rounding.
        share = 1 if tied else math.sqrt(max(repeats**-0.5, HEARD / BEND))
        gains = np.array([self.gain(axis(i, share * steps[i]), repeats) for i in moving])
        whole = sum(self.gain(share * way, repeats) for way in ways)
        whole += gains[~(free & dense)[moving]].sum()
        noise = max(math.sqrt(np.mean(self.variances)), tied * self.gauge.noise)
        return bool(gains.sum() <= noise and whole <= noise)

    def axis(self, i: int | np.intp, length: float) -> Array:
        return np.eye(1, self.x.size, int(i)).ravel() * length

    def sized(self, way: Array) -> Array:
        """The multiple at which the loss changes by about `BEND` deviations; 0 if it never does."""
        bound = max(farthest(self.box, self.x, side * way) for side in (-1, 1))
        most = min(bound, FARTHEST * max(peak(self.x), 1) / peak(way))
        short, long, length = 0.0, math.inf, 1.0
        for trial in range(TRIALS):
            if not (length := min(length, most)):
                break
            t = length * self.nodes(length * way)[1]
            changes = [self.value(self.x + node * way) for node in t] + self.penalty(way, t)
            size = float(abs(changes).max()) / (BEND * self.gauge.noise)
            size = size if math.isfinite(size) else BEND**2
            if 1 / 2 < size < 3:
                return way * length / math.sqrt(size)
            if size < 1 and length == most:
                return way * (length if most == bound else 0)
            short, long = (length, long) if size < 1 else (short, length)
            if long < 1.5 * short:
                break
            length *= 1 / max(math.sqrt(size), 1 / (2 + trial))
            if short and long < math.inf:
                length = math.sqrt(short * long)
        return way * (short or length)

    def rotated(self, ways: Array) -> list[Array]:
        """The principal axes of the Hessian within the span of `ways`."""

        def lift(way: Array) -> float:
            behind, middle, ahead = map(self.value, straddle(self.box, self.x, WIDER * way))
            even = ((behind + ahead) / 2 - middle) / WIDER**2 + float(way**2 @ self.decay) / 2
            return even / (BEND * self.gauge.noise) if math.isfinite(even) else math.nan

        hessian = np.diag([lift(way) for way in ways])
        for i, j in itertools.combinations(range(len(ways)), 2):
            hessian[j, i] = (lift(ways[i] + ways[j]) - hessian[i, i] - hessian[j, j]) / 2
        curvatures, vectors = np.linalg.eigh(np.nan_to_num(hessian))
        guesses = (vectors / np.sqrt(curvatures.clip(1 / BEND))).T @ ways
        return [way for guess in guesses if guess.any() and (way := self.sized(guess)).any()]

    def gain(self, way: Array, repeats: int) -> float:
        """The most that a parabola and the penalty fall within the step, less what noise adds."""
        ends, t = self.nodes(way)
        values = np.array([[self.value(self.x + node * way) for node in t] for _ in range(repeats)])
        if not (t.all() and np.isfinite(values).all()):
            return math.inf
        if repeats > 1:
            self.variances += [values.var(axis=0, ddof=1).mean()] * 2 * (repeats - 1)
        grid = np.append(np.linspace(ends[0], ends[1], 101), 0)
        weights = np.linalg.solve([t, t**2], [grid, grid**2])  # of Lagrange's interpolation
        model = values.mean(axis=0) @ weights + self.penalty(way, grid)
        errors = self.gauge.noise / math.sqrt(repeats) * SIGMA_POINTS @ weights
        # The bootstrap's correction: the noise has added as much as a second dose of it adds.
        return float((model + errors).min(axis=1).mean() - 2 * model.min())

    def nodes(self, way: Array) -> tuple[Array, Array]:
        """The ends of the feasible multiples of `way` within ±1, and two at which to call `fun`."""
        ends = np.array([side * min(farthest(self.box, self.x, side * way), 1) for side in (-1, 1)])
        near, far = sorted(ends, key=abs)
        return ends, np.array([near if abs(near) > abs(far) / HEARD else far / 2, far])

    def penalty(self, way: Array, t: Array) -> Array:
        """How much the penalties change at these multiples of `way`."""
        on = way != 0
        points = self.x[on] + np.append(t, 0)[:, None] * way[on]
        penalties: Array = abs(points) @ self.l1[on] + points**2 @ self.decay[on] / 2
        return penalties[:-1] - float(penalties[-1])

    def value(self, point: Array) -> float:
        if np.array_equal(point, self.x):
            return 0.0
        if self.calls <= 0:
            raise BudgetSpent
        self.calls -= 1
        point = project(self.box, point.astype(self.x.dtype))
        return self.gauge.budget.probe_value(point, None) - self.gauge.level
