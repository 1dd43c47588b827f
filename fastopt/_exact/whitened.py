"""Preconditions the finish by the covariance of the rows' gradients, and measures its noise."""

import math

import numpy as np

from fastopt._exact.finish import Polished
from fastopt._input.box import widths
from fastopt._probes.covariance import DENSE, Covariance, Root, redundant_way, whiten_suspects
from fastopt._rows.full_batch import FullBatch
from fastopt._rows.probe import BATCHES, Calibration, Probe, pooling
from fastopt._rows.survey import Survey
from fastopt._run.budget import Budget
from fastopt._run.problem import Problem
from fastopt._state.parts import Saved
from fastopt._types import Array
from fastopt._vectors import WATCHED, scatter

DIAGONAL_SAMPLES = 64
FEWEST_SAMPLES = 16  # A dense covariance has twice as many, and two more for each variable.
KEPT = 8  # sums of the samples, to estimate the noise from
PAIRS = 10  # of the latest steps, that a dense model learns again after a measurement
GROWTH = 4  # of the steps, at least, from one measurement to the next
CHANGE = 0.3  # of the spread of one row's loss: a smaller fall leaves the covariance much as it was
SLOW = 32  # steps, after which it is measured again all the same
SOFTEST = 30  # the most that the scale is believed to exceed the spread of one row's loss by
KINKED = 4  # the most that a step may lower the scale by, from a batch's
UNEVEN = 0.1  # the share by which the model's entries are scattered
RESERVE = 4  # passes that the budget must still afford, for a measurement to be worth its cost


class Whitened(Saved):
    """The Gram matrix of `noise` is the covariance. `noted` is the latest step that was seen.

    `measured` has the step of the latest measurement, and the loss below which it is outdated.
    Along the rows of `unresolved`, only rounding varies, which is their unit. Along `silent`, no
    gradient varies either, though a penalty may hold it. If `is_lossy`, the matrix that the model
    was given is too ill-conditioned for its estimate to be believed.
    """

    version = 1
    saved = (
        "noise",
        "is_dense",
        "is_lossy",
        "unresolved",
        "silent",
        "pairs",
        "spread",
        "noted",
        "measured",
    )

    def __init__(self, problem: Problem, descent: Polished, budget: Budget) -> None:
        assert isinstance(descent.objective, FullBatch)
        self.problem, self.descent, self.budget = problem, descent, budget
        self.rows, size = descent.objective, problem.layout.size
        self.samples = 2 * (FEWEST_SAMPLES + size) if size <= DENSE else DIAGONAL_SAMPLES
        self.noise, self.is_dense, self.pairs = np.empty((0, size)), False, np.empty((0, 2, size))
        self.unresolved, self.silent = np.empty((0, size)), np.empty(0)
        self.spread, self.noted, self.measured, self.is_lossy = 0.0, 0, [-1, math.inf], False

    def follow(self) -> None:
        """Take note of the driver's latest step, and measure the covariance if that is due."""
        driver, step = self.descent.driver, self.descent.npolish
        if step > self.noted and self.descent.x.size <= DENSE:
            pair = driver.last_pair
            pairs = np.r_[self.pairs[1 - PAIRS :], [pair]] if pair[0] @ pair[1] > 0 else self.pairs
            vars(self).update(pairs=pairs, noted=step)
        then, outdated = self.measured
        changed = self.descent.f < outdated or step >= SLOW
        was_reset = driver.is_fresh and self.noise.size and step > then
        if (changed and step >= max(GROWTH * then, 2 * (then >= 0))) or was_reset:
            self._measure(step)

    def last_survey(self) -> Survey:
        """The one that a verdict rests on. It keeps enough samples for `whiten_suspects`."""
        size = self.descent.x.size
        if self.is_dense or size > WATCHED:
            return self._survey(FEWEST_SAMPLES)
        return self._survey(2 * FEWEST_SAMPLES, keep=True)

    def _survey(self, samples: int, keep: bool | None = None) -> Survey:
        """At x. Any differences on its pieces follow the driver's sizes."""
        self.rows.follow(self.descent.driver.size.copy())
        return self.rows.survey(self.descent.x, samples, keep)

    def probe(self) -> Probe:
        rows, pooled = self.rows, pooling(self.rows.pieces)
        pieces = rows.pieces.some(BATCHES * pooled)
        regulariser, x = self.descent.regulariser, self.descent.x
        has_jac = not (rows.differenced or rows.deterministic)
        return Probe(self.problem, regulariser, rows.on_batch, x, pieces, pooled, has_jac)

    def estimate(self, noise: Array, slope: Array | None = None) -> tuple[float, float]:
        """The noise gaps that are left, and the noise gap tr(HΣ)/2N, by the model's inverse H."""
        driver = self.descent.driver
        # One direction that the model has far too soft would otherwise hide all the others.
        most = SOFTEST * self.spread * noise.shape[1]
        noise_gap = min(driver.decrement(noise), most) / (2 * self.rows.pieces.total)
        fall = driver.decrement(slope) / 2
        return fall / noise_gap if noise_gap > 0 and fall >= 0 else math.inf, noise_gap

    def has_blind_spot(self, covariance: Covariance) -> bool:
        """Whether the loss may fall in a direction that the model's estimate does not count.

        That is one which it took to be redundant, or in which a few variables nearly cancel.
        """
        if self.is_lossy:
            return True
        descent, total = self.descent, self.rows.pieces.total
        slope, free = descent.regulariser.residual(descent.x, descent.g), descent.driver.free
        white = self.unresolved @ slope
        if not self.is_dense and len(covariance.samples) > FEWEST_SAMPLES:
            white = whiten_suspects(covariance.only(free), slope[free], FEWEST_SAMPLES)
        probe, x0 = self.probe(), descent.x if descent.x0 is None else descent.x0
        if not total * np.sum(white**2) <= 1 or probe.ignores_wrongly(covariance, free, x0):
            return True
        if not self.silent.any():
            return False
        there = probe.stride_along(self.silent)
        fall = (
            descent.f
            + descent.penalty
            - self.rows.value(there)
            - descent.regulariser.penalty(there)
        )
        return bool(fall > self.estimate(self.noise)[1] / descent.x.size)

    def _measure(self, step: int) -> None:
        rows, spread = self.rows, math.inf
        calls = rows.inner.cost * self.samples + RESERVE * rows.cost
        if self.budget.affords(calls) and rows.passes + RESERVE <= rows.most_passes:
            survey = self._survey(self.samples)
            covariance, spread = survey.moments.covariance(), survey.spread
            frozen = widths(self.problem.box, covariance.variances.size) == 0
            covariance.variances[frozen] = covariance.samples[:, frozen] = 0
            if math.isfinite(survey.f) and 0 < covariance.variances.max() < math.inf:
                self._precondition(covariance, self.probe().calibrate(covariance, spread))
        self.spread, self.measured = spread, [step, self.descent.f - CHANGE * spread]

    def _precondition(self, covariance: Covariance, calibration: Calibration) -> None:
        """A step over all the rows says more than a batch, both of the scale and of the ridge."""
        driver, (scale, least) = self.descent.driver, calibration
        if seen := driver.least_curvature:
            least = np.minimum(least, seen) if np.any(least) or covariance.dense else seen
        # Variables that start alike would stay so, on a saddle, if the model treated them alike.
        uneven = 1 + UNEVEN * scatter(covariance.variances.size, 3)
        ridge = Calibration(scale, least).ridge * uneven
        root = Root(covariance, ridge)
        for step, change in self.pairs[-1:]:
            # A very short step across kinks would make it far too small.
            scale = max(step @ change / np.sum(root.whiten(change) ** 2), scale / KINKED)
        inverse = scale * root.inverse() * (1 if covariance.dense else uneven)
        unresolved = self.unresolved[:0]
        if covariance.dense and root.redundant.any():
            strict = Root(covariance, ridge, share=covariance.rounding)
            unresolved = strict.colour(np.eye(len(inverse))[:, root.redundant]).T
        if scale > 0 and np.isfinite(inverse).all():
            noise = noise_of(covariance)
            silent = redundant_way(covariance, driver.free) if covariance.dense else self.silent[:0]
            new = {"unresolved": unresolved, "silent": silent, "is_dense": covariance.dense}
            vars(self).update(new, noise=noise, is_lossy=root.nearly_singular)
            driver.precondition(inverse, self.pairs)


def noise_of(covariance: Covariance) -> Array:
    """A few sums of the samples. Its Gram matrix is nearly theirs, as they are uncorrelated."""
    samples = covariance.samples
    if samples.shape[1] > DENSE:  # so many variables average the chance out by themselves
        return np.asarray(samples[:2] * math.sqrt(len(samples) / 2))
    return np.array([samples[k::KEPT].sum(axis=0) for k in range(min(KEPT, len(samples)))])
