"""How far x is from a minimum, by Rao's score test: the statistic is rows·gᵀΣ⁻¹g.

Over all the rows, its root is the distance in standard errors. Over fresh batches it is Hotelling's
T². It needs no loss, so neither an offset nor the units change it.
"""

import math
from typing import NamedTuple

import numpy as np

from fastopt._input.tolerances import TOL
from fastopt._objective.objective import BudgetSpent
from fastopt._probes.covariance import Covariance, Root, redundant_way
from fastopt._rows.probe import Calibration, Probe
from fastopt._rows.survey import Survey
from fastopt._types import Array
from fastopt._vectors import dot, extent, peak, sample_of

DOMINANT = 4  # the factor by which one batch, or a few rows' losses, may sway an estimate
FEWEST_SPARE = 4  # batches beyond the variables. With few, the test errs towards far.
FAINT = 10  # the factor over the diagonal's statistic that a penalty's curvature may explain


class Score(NamedTuple):
    statistic: float
    passes: bool = False
    biased: bool = False  # whether it would pass, but that `jac` is not the gradient
    diagonal: bool = False  # whether it leaves correlations out, and so may be far too low


class ScoreTest:
    """At the `probe`'s point, whose loss over so many `rows` has `fallen` since `x0`.

    Only the whole matrix Σ shows a minimum: a diagonal gives an estimate, and no more.
    """

    def __init__(self, survey: Survey, rows: int, probe: Probe, x0: Array, fallen: float) -> None:
        self.survey, self.rows, self.probe, self.fallen = survey, rows, probe, fallen
        self.x0 = x0
        self.covariance = survey.moments.covariance(FEWEST_SPARE)
        x, regulariser, places = probe.x, probe.regulariser, sample_of(probe.x)
        self.x, self.slope = x[places], regulariser.residual(x, survey.g)[places].astype(float)
        self.room = self._room(places)

    def _room(self, places: slice | Array) -> Array:
        """How far each variable can go downhill before a bound, or the kink of l1, stops it.

        One that is stopped already has no slope left.
        """
        x, slope, box, regulariser = self.x, self.slope, self.probe.box, self.probe.regulariser
        below, above = np.full((2, x.size), math.inf)
        if box:
            below, above = x - box.lower[places], box.upper[places] - x
        if regulariser.has_l1:
            kinked = regulariser.l1_weights()[places] > 0
            at_kink = (x == 0) & (slope == 0)
            below = np.where(kinked & ((x > 0) | at_kink), np.minimum(below, x), below)
            above = np.where(kinked & (x < 0), np.minimum(above, -x), above)
        return np.where(slope > 0, below, np.where(slope < 0, above, np.minimum(below, above)))

    def run(self, allowed: float, repeats: int = 1) -> Score:
        """It passes with a statistic of up to `allowed`, or if the rows fit exactly.

        The survey has had each row so many times.
        """
        covariance, survey, probe = self.covariance, self.survey, self.probe
        if allowed > 0 and self._fits_exactly():
            return Score(math.nan, True)
        if not math.isfinite(peak(covariance.variances) + peak(self.slope)):
            return Score(math.nan)
        calibration = Calibration(survey.spread)
        statistic = self._statistic(covariance, calibration)
        if not covariance.dense:
            return Score(statistic, diagonal=True)
        diagonal = self._statistic(covariance._replace(dense=False), calibration)
        fixed = (covariance.variances == 0) & (self.slope != 0)
        suspect = statistic > allowed and (statistic > FAINT * diagonal or fixed.any())
        try:
            near_limit = self.room[self._held(calibration)].any()
            if (suspect or near_limit) and probe.repeats():
                penalised = suspect and probe.has_penalty(covariance)
                if penalised or near_limit:
                    calibration = self._calibrate(penalised)
                    statistic = self._statistic(covariance, calibration)
            if statistic <= DOMINANT * allowed:
                statistic = max(statistic, self._trimmed(calibration, repeats) / DOMINANT)
            if not statistic <= allowed:
                return Score(statistic)
            if self._has_blind_spot():
                return Score(math.nan)
            biased = probe.finds_bias(covariance, calibration, survey.g, self.rows)
            if biased and not probe.repeats():  # noise in `jac` has only hidden a slope
                return Score(math.nan)
        except BudgetSpent:
            return Score(statistic)
        return Score(statistic, not biased, biased)

    def _has_blind_spot(self) -> bool:
        """Whether the loss may fall in a direction in which the gradients do not vary.

        Where they nearly do not in others, as in raw powers, that may be only by rounding.
        """
        covariance, probe, free = self.covariance, self.probe, self.room > 0
        way = redundant_way(covariance, free)
        if way.any() and Root(covariance.only(free)).nearly_singular:
            return True
        return probe.ignores_wrongly(covariance, free, self.x0) or probe.is_affected_by(way)

    def _calibrate(self, penalised: bool) -> Calibration:
        """A few rows that fit badly inflate the scale, and too large a one would excuse slopes."""
        scale, least = self.probe.calibrate(self.covariance, self.survey.spread)
        scale = min(scale, DOMINANT * self.survey.typical_spread or scale)
        return Calibration(scale, least * penalised)

    def _trimmed(self, calibration: Calibration, count: int) -> float:
        """The statistic without the batches that weigh most in Σ.

        One row that supplies both the gradient and its variance gives about 1, wherever x is.
        """
        root = Root(self.covariance, calibration.ridge)
        rest = self.survey.moments.trimmed(root.colour(root.whiten(self.slope)), count)
        covariance = rest.covariance(spare=2)
        return self._statistic(covariance, calibration) if covariance.dense else 0.0

    def _held(self, calibration: Calibration) -> Array:
        """The variables that their own Newton's step would take to the end of their room."""
        stiffness = self.covariance.variances + calibration.ridge
        beyond = self.room * stiffness <= calibration.scale * abs(self.slope)
        return np.asarray((self.room == 0) | (beyond & (self.room < math.inf)))

    def _statistic(self, covariance: Covariance, calibration: Calibration) -> float:
        held, freedom = self._held(calibration), len(covariance.samples) - 1
        total = 2 * dot(abs(self.slope[held]), self.room[held]) / (calibration.scale or math.inf)
        if not held.all():
            ridge = np.broadcast_to(calibration.ridge, held.shape)
            share = covariance.rounding if covariance.dense else 1
            white = Root(covariance.only(~held), ridge[~held], share).whiten(self.slope[~held])
            # The inverse of a sample's covariance is too large, by a known factor.
            bias = freedom / max(freedom - white.size - 1, 1) if covariance.dense else 1
            total += dot(white, white) / bias
        return self.rows * total * self.probe.x.size / self.x.size

    def _fits_exactly(self) -> bool:
        """The exact criterion, for a least loss of 0. Polyak's step then stands for Newton's."""
        x, regulariser, tol = self.probe.x, self.probe.regulariser, max(TOL, self.probe.precision)
        f, slope = self.survey.f + regulariser.penalty(x), float(np.linalg.norm(self.slope))
        vanished = self.fallen > 0 and 0 <= f <= tol * min(self.fallen, 1)
        return vanished and 2 * f <= math.sqrt(tol) * slope * extent(x, self.probe.reach)
