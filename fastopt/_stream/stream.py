"""A linear model that takes in rows as they come, by assumed density filtering (Opper, 1998).

The rows so far are a quadratic, and the weights have a normal distribution. Each row updates both
(`kalman.pyx`). Whenever the rows have grown by `GROWTH`, the basis is chosen again, and the penalty
and the prior are brought up to date. Least squares on few columns needs no filter. Weights count in
a `unit`, which makes their sum Kish's effective number of rows.
"""

import copy
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastopt._linear.columns import FAR
from fastopt._stream import kalman
from fastopt._stream.basis import Basis, Columns, affordable_rank
from fastopt._stream.batch import Batch
from fastopt._stream.prior import Regression, precisions, starting_intercept
from fastopt._stream.quadratic import Quadratic, symmetric
from fastopt._stream.rows import Rows
from fastopt._types import Array

GROWTH = 1.5
OUTGROWN = 1e3  # a standardised entry this large also renews the basis
FILTERED = (
    "moments",
    "targets",
    "residuals",
    "information",
    "curvature",
    "diagonal",
    "w",
    "covariance",
)


@dataclass
class Stream:
    """Matrices hold their lower triangles. A number stands for an array that is all alike."""

    model: Regression
    weight: float  # the sum of the rows' weights
    squares: float  # and of their squares
    moments: Array  # of the columns, for `Rows.tally`
    targets: Array  # the same of y
    residuals: Array  # for the Huber loss, the sizes of the latest; or else zeros
    information: Array  # the sum of the rows' curvatures that the quadratic kept, and the whole sum

    # The quadratic. Its gradient is what balances the penalty: -ridge·w - subgradient.
    basis: Basis
    curvature: Array
    diagonal: Array
    w: Array
    bias: Array
    ridge: Array
    subgradient: Array | float = 0.0
    fitted: float = 0.0  # the weight of a fit on which the prior is centred

    # Since the basis was last renewed.
    renewed: float = 0.0  # the weight then
    unit: float = 1.0
    prior: Array | float = 0.0  # its part of the ridge
    is_sized: Array | bool = False  # whether each column's prior came from its own entries
    sketch: Array | float = 0.0  # the directions, times the rows' covariance
    covariance: Array | None = None  # of the coordinates; None until it has learnt from a row

    @classmethod
    def empty(cls, model: Regression, first: Batch) -> Self:
        """The `first` rows only set where the intercept starts."""
        loss, width, classes, intercept = model[:4]
        start = starting_intercept(model, first)
        return cls(
            model,
            weight=0.0,
            squares=0.0,
            targets=np.zeros((1, 3)),
            moments=np.zeros((width, 3)),
            residuals=(loss == "huber") * np.resize(abs(first.y - start), kalman.RESIDUALS),
            information=np.full(2, np.finfo(float).tiny),
            basis=Basis.of(Columns(*np.zeros((4, width))), 0, intercept),
            curvature=np.zeros((classes, int(intercept), int(intercept))),
            diagonal=np.zeros((width, classes)),
            w=np.zeros((width, classes)),
            bias=np.full(classes, start),
            ridge=np.zeros(width),
            unit=float(first.weights.mean()),
        )

    def updated(self, model: Regression, batch: Batch) -> Self:
        """The `model` may have a new penalty. A few rows change this stream's arrays in place."""
        stream = copy.copy(self)
        if batch.X.size >= self.w.size:
            for name in FILTERED:
                setattr(stream, name, copy.copy(getattr(self, name)))
        stream.model = model
        for X, y, weights in batch.blocks():
            stream.tally(rows := Rows(X), y, weights)
            standard = stream.basis.standardised(rows)
            is_due = stream.covariance is None or stream.weight >= GROWTH * stream.renewed
            if is_due or model != self.model or abs(standard).max() > OUTGROWN:
                stream._renew(rows, weights)
                standard = stream.basis.standardised(rows)
            if model.is_exact:
                stream._add_squares(standard, y, weights / stream.unit)
            else:
                stream.filter(rows, standard, y, weights)
        return stream

    def estimate(self) -> tuple[Array, Array]:
        """The weights and the intercepts, under the whole of the penalty."""
        least = self._minimum(self._needed_prior())
        return least.w, least.bias - self.basis.shift @ least.w[self.basis.head]

    @property
    def is_far(self) -> bool:
        """Whether a column lies so far from 0 that its term all but cancels the intercept."""
        return bool((abs(self.basis.shift) > FAR * self.basis.scale).any())

    def place(self, x: Array) -> None:
        """Move to a fit, whose last row holds any intercepts."""
        self.w = x[: self.model.width].copy()
        self.bias = x[self.model.width :].sum(axis=0) + self.basis.shift @ self.w[self.basis.head]

    def add_hessian(self, c: int, hessian: Array, shift: Array | float = 0.0) -> None:
        """Class `c`'s, over X less a `shift` and any intercept. The basis must span the columns."""
        basis, size = self.basis, len(hessian)
        moves = np.diag(np.append(1 / basis.scale, 1))
        moves[:-1, -1] = (shift - basis.shift) / basis.scale
        self.curvature[c] += moves[:size, :size] @ hessian @ moves[:size, :size].T

    def balance(self, jac: Array) -> None:
        """Make the fit the penalised minimum, with the prior centred on it. `jac` lacks l1."""
        self.fitted = 0 if self.model.is_exact else self.weight
        self.ridge = self._ridge(self._needed_prior())
        if l1 := self.model.l1:
            self.subgradient = self._worth() * np.clip(-jac[: self.model.width], -l1, l1)
        self.sketch = 0.0

    def tally(self, rows: Rows, y: Array, weights: Array) -> None:
        rows.tally(weights, self.moments)
        Rows(y[:, None]).tally(weights, self.targets)
        self.weight += float(weights.sum())
        self.squares += float(weights @ weights)

    def filter(self, rows: Rows, standard: Array, y: Array, weights: Array) -> None:
        basis, weights = self.basis, weights / self.unit
        Z, rest = basis.project(standard), np.empty((rows.count, 0))
        if basis.directions is not None:
            self.sketch = self.sketch + (Z.T * weights) @ standard
            rest = (standard - basis.lift(Z)) * basis.scale
        coordinates = np.empty(self.curvature.shape[:2])
        coordinates[:, : basis.rank] = basis.coordinates(self.w[basis.head].T)
        if basis.intercept:
            Z, coordinates[:, -1] = np.hstack([Z, np.ones((rows.count, 1))]), self.bias
        kalman.Filter(self, coordinates).run(rows, Z, rest, y, weights)
        # The filter has moved the head's weights along `rest`. Along the basis, these are right.
        missing = coordinates[:, : basis.rank] - basis.coordinates(self.w[basis.head].T)
        self.w[basis.head] += basis.weights(missing).T
        self.bias = coordinates[:, -1] if basis.intercept else self.bias

    def _add_squares(self, standard: Array, y: Array, weights: Array) -> None:
        """Least squares adds up, so the weights may wait. Their gradient goes with l1's."""
        basis, k, roots = self.basis, self.basis.rank, np.sqrt(weights)
        Z = np.ones((len(y), k + basis.intercept))
        Z[:, :k] = standard
        Z *= roots[:, None]
        g = (roots * (standard @ basis.coordinates(self.w[basis.head, 0]) + self.bias - y)) @ Z
        curvature = self.curvature[0]
        curvature += Z.T @ Z
        move = -g[k:] / curvature.diagonal()[k:]  # of any intercept, to where it has no slope
        pull = np.zeros_like(self.w)
        pull[basis.head, 0] = (g[:k] + move @ curvature[k:, :k]) * basis.scale
        self.bias, self.subgradient = self.bias + move.sum(), self.subgradient - pull

    def renew_basis(self, rank: int, rows: Rows, weights: Array) -> None:
        """For the columns as they now stand, with these rows, which are not yet filtered."""
        old, columns = self.basis, Columns.of(self.moments, self.weight)
        new, unit = Basis.of(columns, rank, old.intercept), self.squares / self.weight
        change, sketch = self.unit / unit, self.sketch
        self.sketch = 0.0
        if len(new.head) > rank:
            start = np.random.default_rng(0).normal(0, len(new.head) ** -0.5, (rank, len(new.head)))
            product = np.zeros_like(start)
            if old.directions is not None:
                start[: old.rank] = new.adopt(old, old.directions.T)
                product[: old.rank] = new.adopt(
                    old, np.full(old.directions.T.shape, change * sketch)
                )
            new, self.sketch = new.turned(start, product, rows, weights / unit)
        self.curvature, self.diagonal = change * self._curvature_in(new), change * self.diagonal
        prior, of_intercept = precisions(self.model, columns, Columns.of(self.targets, self.weight))
        if new.intercept and not self.renewed:
            self.curvature[:, -1, -1] = of_intercept
        if new.directions is None:
            self.diagonal[new.head] = 0
        self.bias = self.bias + new.shift @ self.w[new.head] - old.shift @ self.w[old.head]
        self.ridge, self.subgradient = change * self.ridge, change * self.subgradient
        # A prior grows no faster than the rows, or one outlier would shrink its column's weight.
        most = np.where(self.is_sized, self.prior * np.divide(self.weight, self.renewed), np.inf)
        self.prior, self.is_sized = np.minimum(prior, most), columns.varies
        self.basis, self.renewed, self.unit, self.covariance = new, self.weight, unit, None

    def _curvature_in(self, new: Basis) -> Array:
        """What the old basis misses of a new direction has the diagonal's curvature."""
        old, k = self.basis, new.rank
        moves = new.weights(np.eye(k))
        on_old = old.adopt(new, moves)
        change = old.coordinates(on_old)
        missed = moves - new.adopt(old, old.weights(change))
        if old.intercept:
            drift = on_old @ old.shift - moves @ new.shift
            change = np.block([[change, drift[:, None]], [np.zeros(old.rank), 1]])
        curvature: Array = change @ symmetric(self.curvature) @ change.T
        for c, diagonal in enumerate(self.diagonal[new.head].T):
            curvature[c, :k, :k] += (missed * diagonal) @ missed.T
        return curvature

    def _worth(self) -> float:
        """What the mean loss's penalty is multiplied by, to count against the quadratic."""
        return self.weight / self.unit * kalman.huber_factor(self.residuals)

    def _needed_prior(self) -> Array | float:
        """Least squares needs only as much as the filter is inexact."""
        is_squared, width = self.model.loss == "squared", self.model.width
        return self.prior * (1 - is_squared * affordable_rank(width, 1) / width)

    def _ridge(self, prior: Array | float) -> Array:
        return np.full(len(self.w), prior + self.model.l2 * self._worth())

    def _minimum(self, prior: Array | float) -> Quadratic:
        g = -self.ridge[:, None] * self.w - self.subgradient
        quadratic = Quadratic(self.basis, self.curvature, self.diagonal, self.w, self.bias, g)
        kept = self.information[0] / self.information[1]  # or l1 would outweigh the rows
        return quadratic.minimum(self._ridge(prior), kept * self.model.l1 * self._worth())

    def _renew(self, rows: Rows, weights: Array) -> None:
        """A fit to a few rows is overfitted, so the prior's centre goes to 0 with their share."""
        faded = self.fitted / self.renewed - self.fitted / self.weight if self.fitted else 0
        self.renew_basis(affordable_rank(self.model.width, self.model.classes), rows, weights)
        self.ridge = self.ridge - faded * self.prior  # so much of its pull is no longer balanced
        least, k = self._minimum(self.prior), self.basis.rank
        self.w, self.bias, self.ridge = least.w, least.bias, self._ridge(self.prior)
        self.subgradient = -least.g - self.ridge[:, None] * self.w if self.model.l1 else 0.0
        if self.model.is_exact:
            self.covariance = np.empty(0)
            return
        precision = symmetric(self.curvature)
        precision[:, :k, :k] += self.basis.restricted(self.ridge[self.basis.head])
        self.covariance = np.linalg.inv(precision)
