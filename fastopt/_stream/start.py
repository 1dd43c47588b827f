"""How a stream begins: from its first rows, or from a fit."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastopt._stream.basis import affordable_rank
from fastopt._stream.batch import Batch
from fastopt._stream.rows import Rows
from fastopt._stream.stream import Model, Stream
from fastopt._types import Array

FIRST_ROWS = 32  # fewer would misjudge the size of some column
SAMPLE = 1 << 18  # a fit's curvature is measured on so many entries, or
SAMPLE_ROWS = 512  # so many rows, or
THINNING = 16  # one row in so many, whichever is the most
FIT_RANK = 32  # its directions, unless it can afford them all
# A fit is too sure of its own rows' classes, which then have no curvature to hold it in place.
# So that is measured at this share of the margins.
TEMPER = {"logistic": 0.5, "softmax": 0.5}


class Opening(NamedTuple):
    """A stream's first few rows, which are kept until there are enough."""

    model: Model
    held: Batch | None = None

    def updated(self, model: Model, batch: Batch) -> "Opening | Stream":
        if self.held:
            Xs, *vectors = zip(self.held, batch, strict=True)
            is_sparse = any(map(sparse.issparse, Xs))
            X = sparse.vstack([*map(sparse.csr_array, Xs)]) if is_sparse else np.vstack(Xs)
            batch = Batch(X, *map(np.concatenate, vectors))
        if len(batch.y) < FIRST_ROWS:
            return Opening(model, Batch(*(array.copy() for array in batch)))
        return Stream.empty(model, batch).updated(model, batch)

    def estimate(self) -> tuple[Array, Array]:
        assert self.held
        return Stream.empty(self.model, self.held).updated(self.model, self.held).estimate()


def after_fit(model: Model, batch: Batch, x: Array, jac: Array) -> Opening | Stream:
    """`x` is the fit to the batch, and `jac` the gradient there, without l1."""
    count, weight = len(batch.y), batch.weights.sum()
    if count < FIRST_ROWS:
        return Opening(model).updated(model, batch)
    rank = affordable_rank(model.width, model.classes)
    wanted = max(batch.rows_for(SAMPLE), SAMPLE_ROWS, count // THINNING)
    if wanted < count and not model.is_exact:
        batch = batch.rows(np.random.default_rng(0).choice(count, wanted, replace=False))
        batch = batch._replace(weights=batch.weights * (weight / batch.weights.sum()))
    stream, first = Stream.empty(model, batch), next(batch.blocks())
    for block in batch.blocks():
        stream.tally(Rows(block.X), block.weights)
    stream.count, stream.unit = count, weight / count
    for _ in range(1 if rank == model.width else 2):
        kept = rank if rank == model.width else min(rank, FIT_RANK)
        stream.renew_basis(kept, Rows(first.X), first.weights)
    stream.place(x * TEMPER.get(model.loss, 1))
    for X, y, weights in batch.blocks():
        stream.filter(rows := Rows(X), stream.basis.standardised(rows), y, weights)
    stream.place(x)
    stream.balance(jac)
    return stream
