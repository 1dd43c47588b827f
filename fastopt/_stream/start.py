"""How a stream begins: from its first rows, or from a fit."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastopt._input.layout import Layout
from fastopt._input.table import Table
from fastopt._linear.binding import bind
from fastopt._linear.blas import serial_blas
from fastopt._linear.columns import far_entries
from fastopt._linear.passes import Passes
from fastopt._objective.feeds import Feed
from fastopt._objective.ranks import Solo
from fastopt._stream.basis import affordable_rank
from fastopt._stream.batch import Batch
from fastopt._stream.prior import Regression
from fastopt._stream.rows import Rows
from fastopt._stream.stream import Stream
from fastopt._types import Array
from fastopt.objectives import Linear

FIRST_ROWS = 32  # fewer would misjudge the size of some column
FEWEST_FITTED = 8  # a fit to fewer rows is replaced by the stream over them
SAMPLE = 1 << 16  # a fit's curvature is measured on so many entries, or
ROWS_EACH = 8  # so many rows for each direction, or
THINNING = 32  # one row in so many, whichever is the most
MOST_HELD = 1 << 19  # entries of that sample, that are kept until a stream is wanted
FIT_RANK = 32  # its directions, unless it can afford them all
# A fit is too sure of its own rows' classes, which then have no curvature to hold it in place.
# So that is measured at this share of the margins.
TEMPER = {"logistic": 0.5, "softmax": 0.5}


class Opening(NamedTuple):
    """A stream's first few rows, which are kept until there are enough."""

    model: Regression
    held: Batch | None = None

    def updated(self, model: Regression, batch: Batch) -> "Opening | Stream":
        if self.held:
            Xs, *vectors = zip(self.held, batch, strict=True)
            is_sparse = any(map(sparse.issparse, Xs))
            X = sparse.vstack([*map(sparse.csr_array, Xs)]) if is_sparse else np.vstack(Xs)
            batch = Batch(X, *map(np.concatenate, vectors))
        if len(batch.y) < FIRST_ROWS:
            return Opening(model, Batch(*(array.copy() for array in batch)))
        return Stream.empty(model, batch).updated(model, batch)

    def estimate(self) -> tuple[Array, Array]:
        if not (self.held and len(self.held.y)):
            return np.zeros((self.model.width, self.model.classes)), np.zeros(self.model.classes)
        return Stream.empty(self.model, self.held).updated(self.model, self.held).estimate()

    @property
    def is_far(self) -> bool:
        return bool(self.held and len(self.held.y) > 1 and far_entries(self.held.X).any())


class Fitted(NamedTuple):
    """A fit, and what is needed of its rows to begin a stream there. Most fits never do.

    `x` is the fit, and `jac` the gradient there, without l1. The rows' weights have the sum of
    `squares`, and the sum of the `sample`'s. `gram` is as for a `Model`.
    """

    model: Regression
    x: Array
    jac: Array
    sample: Batch
    rows: int
    squares: float
    gram: tuple[Array, Array | None] | None

    @serial_blas()
    @np.errstate(all="ignore")
    def begin(self) -> Stream:
        model, sample, rank = self.model, self.sample, _fit_rank(self.model)
        stream, first = Stream.empty(model, sample), next(sample.blocks())
        for block in sample.blocks():
            stream.tally(Rows(block.X), *block[1:])
        stream.squares = self.squares
        for _ in range(1 if rank == model.width else 2):  # steps of subspace iteration
            stream.renew_basis(rank, Rows(first.X), first.weights)
        if model.is_exact:
            gram, shift = self.gram or _gram(model, sample)
            stream.add_hessian(
                0, gram * (stream.weight / stream.unit), 0 if shift is None else shift
            )
        else:
            stream.place(self.x * TEMPER.get(model.loss, 1))
            for X, y, weights in sample.blocks():
                stream.filter(rows := Rows(X), stream.basis.standardised(rows), y, weights)
        stream.place(self.x)
        stream.balance(self.jac)
        stream.is_sized &= self.rows >= FIRST_ROWS
        return stream

    def updated(self, model: Regression, batch: Batch) -> Stream:
        return self.begin().updated(model, batch)

    def estimate(self) -> tuple[Array, Array]:
        return self.begin().estimate()

    @property
    def is_far(self) -> bool:
        return self.begin().is_far


def _fit_rank(model: Regression) -> int:
    rank = affordable_rank(model.width, model.classes)
    return rank if rank == model.width else min(rank, FIT_RANK)


def after_fit(
    model: Regression, batch: Batch, x: Array, jac: Array, gram: tuple[Array, Array | None] | None
) -> Opening | Fitted | Stream:
    """`x` is the fit to the batch. It may have formed the `gram` matrix."""
    count, weight = len(batch.y), batch.weights.sum()
    if count < FEWEST_FITTED:
        return Opening(model).updated(model, batch)
    wanted = max(batch.rows_for(SAMPLE), ROWS_EACH * _fit_rank(model), count // THINNING)
    sample = batch
    if wanted < count:
        sample = batch.rows(np.random.default_rng(0).choice(count, wanted, replace=False))
        sample = sample._replace(weights=sample.weights * (weight / sample.weights.sum()))
        gram = (gram or _gram(model, batch)) if model.is_exact else None
    fitted = Fitted(model, x, jac, sample, count, float(batch.weights @ batch.weights), gram)
    if sample.X.size > MOST_HELD:
        return fitted.begin()
    return fitted._replace(sample=Batch(*(array.copy() for array in sample)))


def _gram(model: Regression, batch: Batch) -> tuple[Array, Array]:
    """The mean Gram matrix of the rows less a shift, and the shift."""
    spec, layout = (
        Linear("squared", 0, model.intercept),
        Layout(np.zeros(model.width + model.intercept)),
    )
    bound = bind(spec, Table(tuple(batch)), layout, Feed(), Solo())
    shift = model.intercept * far_entries(bound.X)
    passes = Passes(bound, None, None, shift if shift.any() else None)
    return passes.gram(passes.weights(1 / len(batch.y)), None), shift
