"""The preconditioner of a stochastic run: a change of variables, for raw features."""

import math
from typing import Any

import numpy as np

from fastopt._probes.covariance import search
from fastopt._run.problem import Problem
from fastopt._state.parts import Saved
from fastopt._stochastic import scaling
from fastopt._stochastic.probes import Probes
from fastopt._stochastic.scaling import Basis, Standardising
from fastopt._stochastic.steps import Stochastic
from fastopt._stochastic.whitening import Whitening
from fastopt._types import Array
from fastopt._vectors import dot, largest, peak

MOST = 512  # variables that can be whitened
UNEVEN = 30  # the spread of scales above which whitening pays, with few variables
HOPELESS = 500  # the spread above which a run that cannot be whitened is not to be trusted
UNEVEN_STEPS = 4  # the spread of measured difference steps that chance does not explain
CONFIRMING = 32  # probes
TINY = 2.0**-60  # times x stands for 0, where fun may not be defined


def shown_entries(g: Array) -> Array:
    """The entries by which to judge the scaling: all, or some of them and the largest."""
    if g.size <= MOST:
        return np.arange(g.size)
    tops = largest(g)
    some = np.random.default_rng(0).integers(g.size, size=MOST)
    return np.union1d(some, tops[np.argsort(-abs(g[tops]), kind="stable")[:CONFIRMING]])


class Preconditioner(Saved):
    """Most problems get none, and pay nothing: the probes for the first rate show it.

    `matrix`, `inverse` and `scale` are the `Basis`; or `means` and `scale` are the objective's own.
    If it leaves some variables correlated,
    `hessian` is what remains. `unscaled` marks a problem that needed a basis and could have none.

    Any doubt is kept for `Shortfall` to settle. `at_zero` has the losses of the probes near 0.
    Scaling is suspected if the last gradients' `own_spread` is above `suspect`: 0 for a
    linear model, whose scales last, and infinite for a large network.
    """

    version = 3
    saved = ("matrix", "inverse", "scale", "means", "hessian", "unscaled", "suspect", "at_zero")

    def __init__(self, problem: Problem, descent: Stochastic) -> None:
        self.problem, self.descent, self.regulariser = problem, descent, descent.regulariser
        self.matrix = self.inverse = self.scale = self.means = self.hessian = np.empty(0)
        self.unscaled: bool = False
        self.suspect, self.at_zero = math.inf, np.empty(0)
        # Below this share of a gradient's size, its variation is rounding or a difference's error.
        self.rounding = problem.layout.precision ** (0.7 if descent.objective.cost == 1 else 0.4)
        self.lost = self.rounding**-0.5  # a z is so much fainter only if it was taken for rounding

    @property
    def basis(self) -> Basis | Standardising | None:
        if self.means.size:
            return Standardising(self.means, self.scale)
        return Basis(self.matrix, self.inverse, self.scale) if self.scale.size else None

    def load(self, saved: dict[str, Any]) -> None:
        super().load(saved)
        self._install()

    def measure(self, probes: Probes, x: Array, samples: Array, shown: Array) -> None:
        """Choose the basis, unless there is one.

        `samples` has the `shown` entries of the first probes' gradients at `x`.
        """
        problem = self.problem
        if self.basis or not self.descent.objective.feed.varies:
            return
        measures = probes.rows, self.rounding
        if x.size > MOST and (basis := self._standardise()):
            samples = np.array([basis.pull(probes(x, k)[1])[shown] for k in range(len(samples))])
            self.suspect = 0 if scaling.spread(samples, *measures, 0.1) > UNEVEN else math.inf
            return
        if not scaling.dense(samples).any():
            return
        possible = x.size <= MOST and not problem.drifts  # decay has its meaning in x alone
        hopeless = not possible and scaling.broad_spread(samples, *measures) > HOPELESS
        doubtful = not possible and scaling.spread(samples, *measures, 0.1) > UNEVEN
        if not (hopeless or doubtful or self._is_uneven(probes, samples)):
            return
        if x.size > MOST and not hopeless and sum(len(a.shape) > 1 for a in problem.leaves) > 1:
            return  # plainly a network, whose running statistics are safer away from 0
        self.suspect = UNEVEN if x.size <= MOST else math.inf
        # At 0 a linear model's residuals are its targets. At x, a few rows' may drown the rest.
        origin = self.regulariser.project(TINY * x)
        if peak(x):
            losses, there = np.empty(len(samples)), np.empty_like(samples)
            for k in range(len(samples)):
                losses[k], there[k] = _sampled(probes(origin, k), shown)
                self.at_zero = losses[: k + 1].copy()
                if not k and scaling.vanishes(samples, there[0]):
                    return
            if not scaling.is_linear(samples, there):
                return
            samples = there
        if possible:
            samples = _extended(probes, origin, samples, CONFIRMING)
            if not self._is_uneven(probes, samples):
                self.suspect = math.inf
                return
            # One row can make a direction stiff, if it is an outlier or has a rare feature.
            count = max(3 * x.size, CONFIRMING + probes.cover(CONFIRMING, 3 * MOST))
            if probes.affords(2 * (count + x.size)):
                self._whiten(probes, origin, _extended(probes, origin, samples, count))
                return
            if self._standardise():
                return
        self.unscaled, self.suspect = possible or hopeless, 0

    def follow(self, scales: Array) -> None:
        """Step in units of these `scales`, if they are uneven or replace earlier ones."""
        uneven = scales.max() > UNEVEN_STEPS * scales.min()
        if (uneven or self.means.size) and not (self.matrix.size or self.problem.drifts):
            self.means = np.zeros(self.descent.x.size)
            self.scale = self.means + scales / scales.max()
            self._install()

    def falls_short(self, x: Array, g: Array, tolerance: float) -> bool:
        """Whether scaling may have left the loss at `x` more than `tolerance` above the least."""
        basis, box = self.basis, self.problem.box
        if not (isinstance(basis, Basis) and self.hessian.size):
            return self.unscaled
        slope = basis.pull(self.regulariser.residual(x, g))
        free = (x != 0) | (self.regulariser.l1_weights() == 0)
        low, high = ((side - x) / basis.scale for side in box or (-math.inf, math.inf))
        free &= low < high
        hessian = self.hessian[np.ix_(free, free)]
        return scaling.greatest_fall(hessian, slope[free], low[free], high[free]) > tolerance

    def _standardise(self) -> Standardising | None:
        """Take the objective's own basis, if it has one."""
        basis: Standardising | None = None
        if not self.problem.drifts and (basis := self.descent.objective.own_basis(self.problem)):
            vars(self).update(basis._asdict(), suspect=0)
            self._install()
        return basis

    def _install(self) -> None:
        if basis := self.basis:
            self.descent.whitening = Whitening(self.descent.direction, basis)

    def _is_uneven(self, probes: Probes, samples: Array) -> bool:
        """With more variables whitening costs more, and chance alone spreads them further."""
        return scaling.spread(samples, probes.rows, self.rounding) > UNEVEN + len(samples[0]) / 2

    def _whiten(self, probes: Probes, x: Array, samples: Array) -> None:
        if not math.isfinite(peak(samples)):
            return
        free = self.regulariser.l1_weights() == 0
        if box := self.problem.box:
            free &= np.isinf(box.lower) & np.isinf(box.upper)
        free &= len(scaling.distinct(samples)) >= 1.5 * x.size  # else they show no correlations
        basis = scaling.whiten(samples, probes.rows, free, self.rounding)
        length, curvature, stiffness = self._curvatures(probes, x, samples, basis)
        downhill = -np.sign(basis.pull(samples.mean(axis=0))) * scaling.dense(samples)
        there = x + basis.push(downhill * length / 4 / math.sqrt(x.size))
        there = self.regulariser.project(there.astype(x.dtype))
        if not scaling.is_linear(samples, _extended(probes, there, samples[:0], CONFIRMING // 2)):
            return  # as with the logarithm of a spread, where such a step would be wild
        sizes = np.ptp(basis.pull(samples), axis=0)[scaling.dense(samples)]
        suspect = 0 if (self.lost * sizes < sizes.max(initial=0)).any() else math.inf
        basis = basis._replace(scale=basis.scale / np.sqrt(stiffness))
        hessian = np.empty(0)
        if (~free).sum() > 1 and curvature > 0:
            ridge = np.where(stiffness > 4, stiffness, 1)  # less may be the luck of a batch
            hessian = curvature * scaling.correlations(basis.pull(samples), probes.rows, ridge)
        vars(self).update(basis._asdict(), hessian=hessian, suspect=suspect)
        self._install()

    def _curvatures(
        self, probes: Probes, x: Array, samples: Array, basis: Basis
    ) -> tuple[float, float, Array]:
        """A natural step in z, the curvature that the data gives it, and each z's multiple of that.

        A ridge penalty adds curvature but no noise, and a rare feature's is all in a few batches.
        Whitening makes either enormous. So each is measured, on the batch that it matters most to.
        """
        slopes, decay = basis.pull(samples), self.regulariser.decay_weights()
        batch = np.argmax(abs(slopes - np.median(slopes, axis=0)), axis=0)

        def curvature(j: int, length: float) -> float:
            downhill = -math.copysign(length, slopes[batch[j], j]) * basis.scale[j]
            share = max(self._room(x, downhill * basis.matrix[:, j]), key=abs)
            there = x + share * downhill * basis.matrix[:, j]
            there = self.regulariser.project(there.astype(x.dtype))
            change = probes(there, batch[j])[1] - samples[batch[j]] + decay * (there - x)
            return dot(change, there - x) / (share * length or math.nan) ** 2

        # The largest feature is the measure, since a penalty matters least to it.
        first = int(np.argmax(abs(slopes).max(axis=0) / basis.scale * scaling.dense(samples)))
        slope = abs(slopes[batch[first], first])
        guess = abs(probes(x, 0)[0]) / slope / 16 or 1.0
        length = search(lambda length: 2 * curvature(first, length) * length / slope, guess)
        typical = curvature(first, length)
        if not typical > 0:
            return length, 0.0, np.ones(x.size)
        # The others may hold outliers, on which the loss is far from quadratic.
        own = np.array([curvature(j, length / 16) for j in range(x.size)])
        return length, typical, np.nan_to_num(own / typical, nan=1, posinf=1).clip(1)

    def _room(self, x: Array, step: Array) -> tuple[float, float]:
        """The multiples of a step, up to 1 and down to -1, that the bounds allow."""
        if not self.problem.box:
            return 1.0, -1.0
        ends = [(side - x)[step != 0] / step[step != 0] for side in self.problem.box]
        return np.maximum(*ends).min(initial=1), np.minimum(*ends).max(initial=-1)


def _sampled(answer: tuple[float, Array], shown: Array) -> tuple[float, Array]:
    return answer[0], answer[1][shown]


def _extended(probes: Probes, x: Array, samples: Array, count: int) -> Array:
    return np.vstack([samples, *(probes(x, k)[1] for k in range(len(samples), count))])
