"""What a doubt is told of the point, and what it answers."""

import math
from typing import NamedTuple

import numpy as np

from fastopt._exact.verdict import Verdict
from fastopt._input.box import Box, inward
from fastopt._objective.rounding import DEVIATIONS
from fastopt._types import Array
from fastopt._vectors import dot, scatter


class Site(NamedTuple):
    """Values and gradients include the penalty of `l1`, and `box` is within its orthant."""

    x: Array
    f: float
    slope: Array
    f0: float  # where the run began
    has_vanished: bool  # whether f has come down to 0, as an exact fit's loss does
    box: Box | None
    free: Array  # the variables that no bound holds
    extent: Array  # how far each might move

    level: float  # what changes in f are compared with
    noise: float  # the largest that may mean nothing
    roughness: float  # the deviation of the noise, as a share of the `height`; 0 until it is seen
    precision: float  # the relative rounding of x
    single: bool  # whether f is computed in float32
    accuracy: float  # the relative error of the gradient
    differenced: bool

    radius: float  # the step that is negligible, as a share of x
    negligible: float  # the fall that is

    step: Array  # Newton's
    fall: float  # that it promises
    diagonal: Array  # of the model's inverse Hessian
    stiffness: Array  # the Hessian's diagonal, roughly; 0 if it was not measured
    dead: Array  # the variables with neither slope nor curvature
    faint: Array  # those with next to none, and no minimum nearby
    stiff: Array | None  # conjugate directions of unit curvature, as rows; None in a large problem
    flat: Array  # directions among the other variables that have no clearly positive curvature

    @property
    def height(self) -> float:
        """What the errors of f are a share of."""
        return max(abs(self.f), self.level)

    @property
    def spread(self) -> float:
        """The most that the roughness changes f by. Only part of it may be allowed as `noise`."""
        return DEVIATIONS * self.roughness * self.height

    def widths(self, move: Array) -> float:
        """The length of a move, in those that would double f if each variable made its own."""
        return math.sqrt(dot(self.stiffness * move, move) / self.height)

    def random_way(self, lengths: Array, draw: int = 0) -> Array:
        """A feasible move of the free variables, by up to these lengths."""
        return inward(
            self.box, self.x, np.where(self.free, lengths, 0) * scatter(lengths.size, draw)
        )


class Finding(NamedTuple):
    """The verdict on x. UNFINISHED means that the run is to go on."""

    verdict: Verdict
    lower: Array | None = None  # a point to go on from, if x is the driver's to move
    roughness: float = 0.0  # to allow for from now on
    singular: bool = False  # whether the Hessian has no inverse
    inverse: Array | None = None  # of the Hessian
    jac_factor: float = 1.0  # the multiple of the gradient that `jac` seems to be

    @property
    def passes(self) -> bool:
        return self.verdict == Verdict.CONVERGED
