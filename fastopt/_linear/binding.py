"""Binds a `Linear` to its data: once in compiled code where it can, or else batch by batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastopt._input.layout import Layout
from fastopt._input.table import Table, as_column
from fastopt._linear import inputs
from fastopt._linear.columns import standardising
from fastopt._linear.finish import all_rows
from fastopt._linear.lazy import SparseModel
from fastopt._linear.model import Model
from fastopt._objective.feeds import Feed
from fastopt._objective.objective import Function, Objective
from fastopt._objective.ranks import Solo
from fastopt._types import Array


class Dense(Model):
    own_finish, own_basis = all_rows, standardising


class Csr(SparseModel):
    own_finish, own_basis = all_rows, standardising


def bind(
    spec: Any, table: Table, layout: Layout, feed: Feed, ranks: Solo, mean: float | None = None
) -> Model:
    """Weights are divided by `mean`, which is by default their own."""
    columns = table.columns
    if len(columns) not in (2, 3):
        raise ValueError("a Linear objective needs data=(X, y) or data=(X, y, weights)")
    X, y = inputs.features(columns[0], table.names), inputs.vector(columns[1], "y (the labels)")
    weights = inputs.sample_weights(columns[2]) if len(columns) == 3 else None
    inputs.check_labels(y, spec.loss, inputs.classes(layout, X, spec.loss, spec.intercept))
    kind = Dense if isinstance(X, np.ndarray) else Csr
    return kind(spec, X, y, weights, mean or inputs.mean_weight(columns[2:], ranks), layout, feed)


def _table(X: Any, y: Any, weights: Any = None) -> Table:
    table = Table((X, y) if weights is None else (X, y, weights))
    if not table.rows:
        raise ValueError("X has no rows")
    return table


def evaluate(spec: Any, mean: float | None, w: Any, *data: Any) -> tuple[float, Array]:
    layout = Layout(w, finite=False)
    f, g = bind(spec, _table(*data), layout, Feed(), Solo(), mean)(layout.flatten(w, "w"))
    return f, layout.unflatten(g)


def compile_model(
    spec: Any, layout: Layout, feed: Feed, args: tuple[Any, ...], ranks: Solo
) -> Objective:
    if not (args or feed.table or feed.varies) or (feed.table and not feed.table.is_plain):
        raise ValueError("a Linear objective needs data=(X, y) or data=(X, y, weights)")
    if feed.table and not args and (inputs.is_readable(feed.table) or not feed.varies):
        return bind(spec, feed.table, layout, feed, ranks)
    if not (feed.table or feed.varies) and ranks.size == 1:
        return bind(spec, _table(*args), layout, feed, ranks)
    return Batchwise(spec, layout, feed, args, ranks)


class Batchwise(Function):
    """All the batches' weights have one divisor. For a stream, it is the first batch's mean."""

    def __init__(
        self, spec: Any, layout: Layout, feed: Feed, args: tuple[Any, ...], ranks: Solo
    ) -> None:
        super().__init__(layout, feed, self._evaluate, True, args)
        self.spec, self.mean = spec, 0.0
        given = getattr(feed, "batches", None)
        known = [feed.table.columns] if feed.table else given if isinstance(given, Sequence) else []
        if known:
            weights = (b[2] for b in known if isinstance(b, tuple | list) and len(b) == 3)
            self.mean = inputs.mean_weight((as_column(a, "weights") for a in weights), ranks)

    def _evaluate(self, w: Array, *data: Any) -> tuple[float, Array]:
        self.mean = self.mean or inputs.mean_weight(_table(*data).columns[2:], Solo())
        return evaluate(self.spec, self.mean, w, *data)

    def save(self) -> dict[str, Any]:
        return {**super().save(), "mean_weight": self.mean}

    def load(self, saved: dict[str, Any]) -> None:
        super().load(saved)
        self.mean = saved.get("mean_weight", 1.0)
