"""What a few calls on single batches, near a point, can add to the covariance there."""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from fastopt._input.box import inward, project, widths
from fastopt._objective.rounding import rounding
from fastopt._probes.covariance import Covariance, Root, faint_step, least_curvature, measure_scale
from fastopt._probes.gradient_check import Changes, compare
from fastopt._probes.protocol import answer
from fastopt._rows.pieces import Piece, Pieces
from fastopt._rows.survey import Evaluate
from fastopt._run.problem import Problem
from fastopt._step.regulariser import Regulariser
from fastopt._types import Array
from fastopt._vectors import dot, peak, scatter

CLEAR = 3.0  # standard errors that chance does not explain
ROWS = 32  # the fewest in a probe of `data`, whose batches may have as few as one
BATCHES = 8  # that the test of `jac` may need
ALIKE = 1e-3  # of the difference between two batches, within which changes count as equal
SHORT = 1e-2  # the least stride of the test of `jac`, in standard errors


class Calibration(NamedTuple):
    """The inverse Hessian is about scale·(Σ + ridge)⁻¹, with a ridge of scale·least."""

    scale: float
    least: float | Array = 0.0  # curvature, for each variable

    @property
    def ridge(self) -> float | Array:
        return self.scale * self.least


def pooling(pieces: Pieces) -> int:
    """The batches in a probe."""
    return max(ROWS // pieces.batch_size, 1) if pieces.random else 1


class Probe:
    """It asks about the mean over so many `pooled` pieces. Most questions need only the first.

    It `has_jac` if the gradient is the user's own, and so may be wrong.
    """

    def __init__(
        self,
        problem: Problem,
        regulariser: Regulariser,
        evaluate: Evaluate,
        x: Array,
        pieces: Sequence[Piece],
        pooled: int,
        has_jac: bool,
    ) -> None:
        self.box, self.reach, self.precision = problem.box, problem.reach, problem.layout.precision
        self.regulariser, self.call, self.x, self.has_jac = regulariser, evaluate, x, has_jac
        self.batches = [pieces[k : k + pooled] for k in range(0, len(pieces), pooled)]
        self.rows = sum(rows for _, rows in self.batches[0])

    def evaluate(self, x: Array, k: int = 0) -> tuple[float, Array]:
        answers = [self.call(x, batch) for batch, _ in self.batches[k % len(self.batches)]]
        losses, gradients = zip(*answers, strict=True)
        return sum(losses) / len(answers), np.asarray(sum(gradients) / len(answers), float)

    @cached_property
    def here(self) -> tuple[float, Array]:
        return self.evaluate(self.x)

    def repeats(self) -> bool:
        """Whether `fun` draws no noise of its own, which would swamp every difference here."""
        change = self._secant(0 * self.x)[1]
        return not peak(change) > math.sqrt(self.precision) * peak(self.here[1])

    def has_penalty(self, covariance: Covariance) -> bool:
        """Whether the curvature in the direction that varies least is the same on two batches."""
        free = widths(self.box, self.x.size) > 0
        step, change = self._secant(faint_step(covariance, free, self.x)[0])
        other = self.evaluate(self._moved(step), 1)[1] - self.evaluate(self.x, 1)[1]
        other += self.regulariser.decay_weights() * step
        return CLEAR * math.sqrt(self.rows) * peak((change - other)[free]) < peak(change[free])

    def calibrate(self, covariance: Covariance, guess: float) -> Calibration:
        """The spread of one row's loss is a fair `guess` of the scale."""
        free = widths(self.box, self.x.size) > 0
        if not free.any():
            return Calibration(guess)
        covariance = covariance.only(free)

        def secant(part: Array) -> tuple[Array, Array]:
            step = np.zeros(free.size)
            step[free] = part
            step, change = self._secant(step)
            return step[free], change[free]

        least = least_curvature(covariance, secant, self.x[free])
        root = Root(covariance, Calibration(guess, least).ridge)
        scale = measure_scale(root, self._noise(covariance), secant, guess or 1.0)
        leasts = np.zeros(free.size)
        leasts[free] = least
        return Calibration(scale, leasts) if math.isfinite(scale) else Calibration(guess)

    def stride_along(self, way: Array) -> Array:
        """A point far enough from x for second derivatives to show."""
        return self._moved(way * (max(peak(self.x), 1) / 4 / peak(way)))

    def ignores_wrongly(self, covariance: Covariance, free: Array, x0: Array) -> bool:
        """Whether the rows bear on a `free` variable whose gradient is the same in all of them.

        They are tried where the run began, since it may have left for a plateau, and at random.
        """
        idle = free & (covariance.variances == 0)
        if (x0 != self.x)[idle].any() and self._differs_by_batch(np.where(idle, x0, self.x)):
            return True
        return self.is_affected_by(idle * scatter(self.x.size, 1))

    def is_affected_by(self, way: Array) -> bool:
        """Whether the rows' losses change in a direction in which their gradients are all alike."""
        return bool(way.any()) and self._differs_by_batch(self.stride_along(way))

    def _differs_by_batch(self, point: Array) -> bool:
        """Whether a move changes two batches' losses unequally, as a penalty alone would not."""
        points = self.x, point
        losses = np.array([[self.evaluate(x, k)[0] for x in points] for k in range(2)])
        noise = rounding(float(losses.flat[abs(losses).argmax()]), self.precision)
        first, second = np.diff(losses).ravel()
        return not abs(first - second) <= noise + ALIKE * np.ptp(losses[:, 0])

    def agrees(self, covariance: Covariance, calibration: Calibration, total: float) -> bool:
        """Whether `jac` is the gradient on one batch, to a third of a standard error."""
        if not self.has_jac:
            return True
        step, allowed = self._stride(covariance, calibration, total)
        return not self._compare(step, 0).excess(allowed) > 0

    def finds_bias(
        self, covariance: Covariance, calibration: Calibration, g: Array, total: float
    ) -> bool:
        """Whether `fun` clearly slopes at a point where `jac`, whose mean is `g`, says it does not.

        The one slope is regressed on the other, since a multiple or a noisy `jac` does no harm.
        """
        if self.agrees(covariance, calibration, total):
            return False
        x, share = self.x, self.rows / total
        step, noise = self._stride(covariance, calibration, total)
        changes = [self._compare(step, k) for k in range(len(self.batches))]
        measured, given, _ = np.array(changes).T
        if len(given) < 4 or not np.ptp(given) > 0:
            return True
        unit, step = np.ptp(given), (project(self.box, x + step) - project(self.box, x - step)) / 2
        line, errors = np.polyfit((given - dot(g, step)) / unit, measured / unit, 1, cov=True)
        own, penalised = dot(g, step), dot(self.regulariser.residual(x, g), step)
        bias = unit * line[1] + penalised - own - line[0] * penalised
        allowed = np.std(measured) * math.sqrt(share / x.size)
        return not abs(bias) <= allowed + 2 * CLEAR * unit * math.sqrt(errors[1, 1]) + noise

    def _stride(
        self, covariance: Covariance, calibration: Calibration, total: float
    ) -> tuple[Array, float]:
        """A short random step, and the error in the loss over it that does not matter."""
        error = calibration.scale / total  # the change in f from a slope and a step of one error
        noise = rounding(self.here[0], self.precision)
        stride = max(SHORT / math.sqrt(self.x.size), CLEAR * noise / (error or math.inf))
        root = Root(covariance, calibration.ridge)
        # A penalty that is only in `jac`, or only in `fun`, differs most along x.
        random = scatter(self.x.size, 2)
        step = root.colour(np.copysign(random, np.where(self.x, root.whiten(self.x), random)))
        step *= stride * calibration.scale / math.sqrt(total)
        return step, noise + stride * error / CLEAR

    def _compare(self, step: Array, k: int) -> Changes:
        evaluate = partial(self.evaluate, k=k)
        return answer(compare(self.x, step, self.box), evaluate, lambda x: evaluate(x)[0])

    def _noise(self, covariance: Covariance) -> Array:
        """A random vector with the covariance of a batch's gradient."""
        signs = np.sign(scatter(len(covariance.samples), 2))
        return np.asarray(np.einsum("k,kj->j", signs, covariance.samples) / math.sqrt(self.rows))

    def _moved(self, step: Array) -> Array:
        return project(self.box, (self.x + inward(self.box, self.x, step)).astype(self.x.dtype))

    def _secant(self, step: Array) -> tuple[Array, Array]:
        there = self._moved(step)
        step = there - self.x.astype(float)
        change = self.evaluate(there)[1] - self.here[1]
        if self.regulariser.penalised:
            change += self.regulariser.decay_weights() * step
        return step, change
