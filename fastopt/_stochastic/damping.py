"""Shortens the whitened steps that meet more curvature than the gradients' covariance predicts.

A ridge penalty adds curvature but no variance, and so do a nonlinear model's second derivatives.
"""

import math

import numpy as np

from fastopt._input.box import Box
from fastopt._probes.covariance import search
from fastopt._stochastic.probes import Probes
from fastopt._stochastic.scaling import Basis, frequent
from fastopt._types import Array
from fastopt._vectors import peak, scatter

STIFF = 3  # times the typical curvature, above which a step is damped
QUADRATIC = 10  # times the `allowed` change in the gradient, that may be out of proportion
ROUNDS = 8  # at most
MOST = 100  # the largest factor on a step: in one round, or for a rare feature


class Damping:
    """Measures the Hessian in a `basis`, on the probes that gave the `gradients` at `x`.

    The variable with the largest gradient is the standard, since a penalty matters least to it.
    Its curvature is `typical`, and a step of `length` in every z changes a gradient by about half.
    """

    def __init__(
        self, probes: Probes, box: Box | None, x: Array, gradients: Array, basis: Basis
    ) -> None:
        self.probes, self.box, self.x = probes, box, x
        self.gradients, self.frequent, self.basis = gradients, frequent(gradients), basis
        self.signs = [side * np.sign(scatter(x.size, k)) for k in (0, 1) for side in (1, -1)]
        j = int(np.argmin(np.where(self.frequent, basis.scale, math.inf)))
        slope, found = peak(self._slopes(j)) or 1.0, [math.nan]

        def relative_change(length: float) -> float:
            if 0 < (curvature := self._curvature(j, length)) < math.inf:
                found.append(curvature)
            return 2 * curvature * length / slope

        guess = abs(probes(x, 0)[0]) / slope / 16 or 1.0
        self.length, self.typical = search(relative_change, guess) / math.sqrt(x.size), found[-1]
        # A batch's Hessian has longer rows than the mean's, the more so the fewer rows it is from.
        self.allowed = STIFF * math.sqrt(1 + x.size / probes.rows) * self.typical * self.length

    def is_quadratic(self) -> bool:
        """Whether half of a step changes the gradient half as much, on the fullest probe."""
        k = int(np.count_nonzero(self.gradients, axis=1).argmax())
        step = self._clipped(self.length * self.signs[0])
        error = (self._change(step, k) - 2 * self._change(step / 2, k))[self.frequent]
        return bool(np.sqrt(np.mean((error / self.allowed) ** 2)) <= QUADRATIC)

    def damped(self) -> Basis:
        factors = self._equilibrated()
        # A rare feature's gradient shows its few rows' residuals, so only its curvature counts.
        seen = self.gradients.any(axis=0)
        rare = np.flatnonzero(seen & ~self.frequent)
        for j in rare.tolist():
            if (curvature := self._curvature(j, self.length * factors[j])) > 0:
                factors[j] = min(math.sqrt(self.typical / curvature), MOST) or factors[j]
        scale = self.basis.scale * factors
        if rare.size:
            scale[rare] = scale[rare].clip(max=MOST * scale[self.frequent].max())
            scale[~seen] = np.median(scale[rare])
        return self.basis._replace(scale=scale / scale.max())

    def _equilibrated(self) -> Array:
        """Factors of at most 1 that leave no row of the Hessian long, by Ruiz's equilibration.

        A step with random signs changes each entry of the gradient by about the norm of its row.
        """
        factors = np.ones(self.x.size)
        for _ in range(ROUNDS):
            changes = [self._change(self.length * factors * s, k) for k, s in enumerate(self.signs)]
            norms = factors * np.sqrt(np.mean((np.array(changes) / self.allowed) ** 2, axis=0))
            update = np.nan_to_num(norms**-0.5, nan=0).clip(1 / MOST, 1 / factors)
            factors *= update
            if peak(np.log2(update)) < 1:
                break
        return factors

    def _slopes(self, j: int) -> Array:
        """Each probe's gradient for one z."""
        axis = self.basis.matrix[:, j] * self.basis.scale[j]
        return np.asarray(np.einsum("ki,i->k", self.gradients, axis))

    def _curvature(self, j: int, length: float) -> float:
        """That of one z, on the probe where it is steepest: downhill, unless a bound is near."""
        slopes, step = self._slopes(j), np.zeros(self.x.size)
        k = int(np.argmax(abs(slopes)))
        step[j] = -math.copysign(length, slopes[k])
        step = max(self._clipped(step), self._clipped(-step), key=peak)
        return float(abs(self._change(step, k)[j] / step[j]))

    def _clipped(self, step: Array) -> Array:
        """What the bounds leave of a step in z."""
        if not self.box:
            return step
        low, high = ((side - self.x) / self.basis.scale for side in self.box)
        return np.asarray(np.clip(step, low, high))

    def _change(self, step: Array, k: int) -> Array:
        """The change that a step in z makes in probe `k`'s gradient for z."""
        there = self.probes.after(self.x, self.basis.push(self._clipped(step)), k)
        return self.basis.pull(there - self.gradients[k])
