"""Fits a stream of rows by the online Laplace approximation (Opper, 1998).

The rows so far are remembered as a quadratic, and each new batch is minimised together with it.
For least squares with few variables that is exact: it is recursive least squares.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastopt._input.layout import Layout
from fastopt._input.table import Table
from fastopt._linear.binding import bind
from fastopt._linear.blas import serial_blas
from fastopt._linear.mean import MeanLoss, Point
from fastopt._linear.newton import Control, Newton
from fastopt._linear.penalty import Penalty, by_feature
from fastopt._linear.system import Hessian, inner, summarise
from fastopt._objective.feeds import Feed
from fastopt._objective.ranks import Solo
from fastopt._types import Array

WHOLE = 256  # up to so many variables, the whole Hessian is kept; above, only its moments
SPREAD = 3.0
CLASSIFIER_STEPS = 2  # for a batch: more would overfit the first few
REGRESSOR_STEPS = 100  # its targets may be far from 0, so it goes all the way


class Memory(NamedTuple):
    """The mean loss near `x`, over rows whose weights add up to `weight`."""

    weight: float
    x: Array
    f: float
    g: Array
    curvature: Array
    columns: Array  # their `Passes.moments`, as sums
    rows: int

    def product(self, v: Array) -> Array:
        if v.size <= WHOLE:
            return (self.curvature @ v.ravel()).reshape(v.shape)
        total, means, variances = summarise(self.curvature)
        if v.shape[1] > 1:  # softmax ignores what all classes share
            v = v - v @ np.full((v.shape[1], 1), 1 / v.shape[1])
        product: Array = variances * v + np.outer(total * means, means @ v)
        return product

    def matrix(self, kept: Array | None = None) -> Array:
        if kept is None:
            return self.curvature
        return self.curvature[np.ix_(*[kept.repeat(self.x.shape[1])] * 2)]


class Blend(NamedTuple):
    """The Hessian of the `new` rows, which have that `share`, and of the old ones."""

    new: Hessian
    old: Memory
    share: float

    def _mixed(self, new: Array, old: Array) -> Array:
        return self.share * new + (1 - self.share) * old

    def product(self, v: Array) -> Array:
        return self._mixed(self.new.product(v), self.old.product(v))

    def matrix(self, kept: Array | None = None) -> Array:
        return self._mixed(self.new.matrix(kept), self.old.matrix(kept))

    def moments(self) -> Array:
        return self._mixed(self.new.moments(), self.old.curvature)


class SoFar:
    """The mean loss over a batch of rows, and over those that are remembered."""

    def __init__(self, spec: Any, data: tuple[Any, ...], w: Array, old: Memory | None) -> None:
        model = bind(spec, Table(data), Layout(w), Feed(), Solo())
        self.rows, self.old = MeanLoss(model, Solo(), None), old
        weight = float(data[2].sum()) if len(data) > 2 else len(data[1])
        self.weight = weight + (old.weight if old else 0)
        self.count = len(data[1]) + (old.rows if old else 0)
        self.share, self.is_whole = weight / self.weight, w.size <= WHOLE
        passes = self.rows.passes
        self.columns = passes.moments(passes.weights(weight / passes.count))
        self.columns += old.columns if old else 0

    def prior(self) -> Array:
        """A ridge that fades as rows come, and keeps the first few from making a classifier sure.

        It is a normal prior under which the margins spread by about `SPREAD`.
        """
        present, means, squares = self.columns / self.weight
        variances = (squares - means**2).clip(0) / np.where(present, present, 1)
        prior: Array = variances[:, None] * present.sum() / (SPREAD**2 * self.count)
        return prior

    def price(self, width: int) -> float:
        """The memory allows only one way of solving."""
        return 0 if self.is_whole else math.inf

    def evaluate(self, x: Array) -> Point:
        new, old, share = self.rows.evaluate(x), self.old, self.share
        if old is None:
            return new
        g = old.g + old.product(x - old.x)
        f = old.f + inner(old.g + g, x - old.x) / 2
        return new._replace(f=f + share * (new.f - f), g=g + share * (new.g - g))

    def curvature(self, point: Point, damping: float) -> Hessian:
        new = self.rows.curvature(point, damping)
        return Blend(new, self.old, self.share) if self.old else new

    def remember(self, point: Point, met: Point) -> Memory:
        """The curvature is from where the rows were `met`, as in the extended Kalman filter.

        Once fitted, a classifier's look surer than new ones will. Where the loss is straight it is
        damped, or they would hold nothing in place.
        """
        hessian = self.curvature(met, 1)
        curvature = hessian.matrix() if self.is_whole else hessian.moments()
        return Memory(self.weight, point.x, point.f, point.g, curvature, self.columns, self.count)


def remember(spec: Any, data: tuple[Any, ...], w: Array) -> Memory:
    """All that later batches need to know of a fit."""
    with serial_blas(), np.errstate(all="ignore"):
        loss = SoFar(spec, data, w, None)
        return loss.remember(point := loss.evaluate(w.reshape(len(w), -1)), point)


def update(spec: Any, l1: float, data: tuple[Any, ...], w: Array, old: Memory | None) -> Memory:
    """Take in a batch. The new weights are the result's `x`, and `w` gives their shape."""
    with serial_blas(), np.errstate(all="ignore"):
        loss = SoFar(spec, data, w, old)
        model, control = loss.rows.model, Control(damping=0.01)
        classifies = spec.loss in ("logistic", "softmax", "squared_hinge")
        ridge = by_feature(model, spec.l2) + by_feature(model, classifies) * loss.prior()
        penalty = Penalty(ridge, by_feature(model, l1), None)
        newton = Newton(loss.rows, penalty, np.dtype(float), loss=loss)
        point = met = loss.evaluate(old.x if old else w.reshape(len(w), -1))
        first = newton.value(point)
        for _ in range(CLASSIFIER_STEPS if classifies else REGRESSOR_STEPS):
            step = newton.step(point, first, control)
            point, control = step.point or point, step.control
            if step.verdict:
                break
        return loss.remember(point, met if classifies else point)
