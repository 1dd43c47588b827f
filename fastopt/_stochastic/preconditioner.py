"""Decides whether a stochastic run steps in whitened variables, and when to measure them again."""

import math
from typing import Any

import numpy as np

from fastopt._probes.covariance import DENSE, SPARE, rounding_of
from fastopt._run.problem import Problem
from fastopt._state.parts import Saved
from fastopt._stochastic import scaling
from fastopt._stochastic.damping import Damping
from fastopt._stochastic.probes import Probes, saturating_steps
from fastopt._stochastic.scaling import Basis, Standardising, frequent
from fastopt._stochastic.steps import Stochastic
from fastopt._stochastic.whitening import Whitening
from fastopt._types import Array
from fastopt._vectors import peak

UNEVEN = 30  # the spread of scales above which whitening pays, with few variables
STALE = 6  # the spread, once whitened, above which they are measured again
UNEVEN_STEPS = 4  # the spread of measured difference steps that chance does not explain
SATURATING = 1 / 8  # of the step that saturates a variable: the most that its distance may be
LOOKING, RENEWING = 0.02, 0.1  # of the steps: the most for a second look, and for a new basis


class Preconditioner(Saved):
    """Most problems get none, and pay nothing: the probes for the first rate show it.

    `matrix`, `inverse` and `scale` are the `Basis`; or `means` and `scale` are `Standardising`.
    If any variables saturate, `factors` on the scale keep their steps within `limits`.
    """

    version = 5
    saved = ("matrix", "inverse", "scale", "means", "limits", "factors")

    def __init__(self, problem: Problem, descent: Stochastic) -> None:
        self.problem, self.descent, self.size = problem, descent, descent.x.size
        self.matrix = self.inverse = self.scale = self.means = np.empty(0)
        self.limits = self.factors = np.empty(0)
        self.rounding = rounding_of(problem.layout.precision, descent.objective.cost > 1)
        self.count = 2 * self.size + SPARE  # probes for a basis
        self.chance = self.size / 2  # what chance may add to the spread of so many scales
        # Decoupled decay has its meaning in x alone.
        self.possible = descent.objective.feed.varies and not problem.drifts

    @property
    def basis(self) -> Basis | Standardising | None:
        if self.means.size:
            return Standardising(self.means, self.scale)
        return Basis(self.matrix, self.inverse, self.scale) if self.scale.size else None

    @property
    def shortened(self) -> Basis | Standardising | None:
        """The basis that the method steps in."""
        if not (self.factors.size and self.possible):
            return self.basis
        basis = self.basis or Standardising(np.zeros(self.size), np.ones(self.size))
        return basis._replace(scale=basis.scale * self.factors)

    def load(self, saved: dict[str, Any]) -> None:
        super().load(saved)
        self._install(self.basis)

    def measure(self, probes: Probes, x: Array, gradients: list[Array]) -> None:
        """Choose the basis at `x`, where the first probes gave these `gradients`."""
        if self.means.size or not self.possible:
            return
        if self.size <= DENSE:
            # A few probes may seem uneven by chance. After a second look, they may seem even.
            early = () if self.descent.nit and self._can_look(probes) else (len(gradients), SPARE)
            for count in *early, self.count:
                if not probes.affords(2 * count):
                    break
                gradients = probes.extend(x, gradients, count)
                if not (self.basis or self._is_uneven(probes, gradients)):
                    return
            else:
                self._install(self._choose(probes, x, np.array(gradients)))
                return
        if not self.basis:
            self._install(self.descent.objective.own_basis(self.problem))

    def has_become_uneven(self, probes: Probes, x: Array) -> bool:
        """A second look, if it is cheap, with enough probes to show any correlation."""
        if not self._can_look(probes):
            return False
        gradients = probes.extend(x, [], self.size + SPARE)
        uneven = self._is_uneven(probes, gradients)
        return uneven and self._damping(probes, x, np.array(gradients), True).is_quadratic()

    def is_stale(self, probes: Probes, x: Array) -> bool:
        """Whether the scales have changed, if a new basis costs less than the steps so far."""
        share = min(RENEWING, self.descent.nit / probes.budget.length)
        if self.factors.size and not self.matrix.size:  # the other variables may have arrived
            return probes.fit_in(share, 2 * SPARE)
        if not (isinstance(basis := self.basis, Basis) and probes.fit_in(share, self.count)):
            return False
        return self._is_uneven(probes, [*map(basis.pull, probes.extend(x, [], SPARE // 2))], STALE)

    def follow(self, scales: Array) -> None:
        """Step in units of these `scales`, if they are uneven or replace earlier ones."""
        uneven = scales.max() > UNEVEN_STEPS * scales.min()
        if (uneven or self.means.size) and not (self.matrix.size or self.problem.drifts):
            means = np.zeros(self.size)
            self._install(Standardising(means, means + scales / scales.max()))

    def find_limits(self, probes: Probes, x: Array, length: float) -> bool:
        """Whether there are new limits, as steps of many times this `length` saturate variables.

        Noise would carry a softmax's logits that far for good, so the limits last for the run.
        The basis keeps only its scale, so that no other variable's step moves those.
        """
        scale = self.scale if self.scale.size else 1
        if not self.limits.size and (steps := saturating_steps(probes, x, length, scale)).size:
            unmixed = np.eye(len(self.matrix))
            vars(self).update(matrix=unmixed, inverse=unmixed, limits=SATURATING * steps)
        return self.limits.size > self.factors.size

    def shorten(self, wanted: float) -> float:
        """The longest step in z: the `wanted` one, if `factors` can keep it within the limits."""
        allowed = self.limits / (self.scale if self.scale.size else 1)
        longest = max(float(allowed.min()), wanted * self.possible)
        self.factors = (allowed / longest).clip(max=1)
        self._install(self.basis)
        return longest

    def _install(self, basis: Basis | Standardising | None) -> None:
        if basis:
            vars(self).update(basis._asdict())
        if shortened := self.shortened:
            self.descent.whitening = Whitening(self.descent.direction, shortened)

    def _can_look(self, probes: Probes) -> bool:
        return self.possible and self.size <= DENSE and probes.fit_in(LOOKING, self.size + SPARE)

    def _is_uneven(self, probes: Probes, gradients: list[Array], most: float = UNEVEN) -> bool:
        return scaling.spread(np.array(gradients), probes.rows, self.rounding) > most + self.chance

    def _choose(self, probes: Probes, x: Array, gradients: Array) -> Basis | None:
        """Whitening, or failing that scaling, if the loss is nearly quadratic over its steps.

        Otherwise, as in most networks, the gradients' sizes say little about the curvature.
        """
        if not (frequent(gradients).any() and math.isfinite(peak(gradients))):
            return None
        if (damping := self._damping(probes, x, gradients, True)).is_quadratic():
            return damping.damped()
        if np.count_nonzero(self.matrix) > self.size:  # earlier correlations are better than none
            return None
        damping = self._damping(probes, x, gradients, False)
        if not damping.is_quadratic():
            return None
        basis = damping.damped()
        low, high = np.quantile(basis.scale[frequent(gradients)], [0.1, 0.9], method="nearest")
        return basis if high > (UNEVEN + self.chance) * low else None

    def _damping(self, probes: Probes, x: Array, gradients: Array, dense: bool) -> Damping:
        free, box = self.descent.regulariser.l1_weights() == 0, self.problem.box
        free &= np.isinf(self.limits) if self.limits.size else True
        if box:
            free &= np.isinf(box.lower) & np.isinf(box.upper)
        moment = scaling.second_moment(gradients, probes.rows, self.rounding)
        basis = scaling.whiten(moment._replace(dense=dense and moment.dense), free)
        return Damping(probes, box, x, gradients, basis)
