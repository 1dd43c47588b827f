"""Checks a linear model's arrays, and converts only those that the kernels cannot read."""

import copy
from typing import Any

import numpy as np

from fastopt._input.layout import Layout
from fastopt._input.table import Table
from fastopt._objective.strided import KINDS
from fastopt._types import Array

BLOCK = 1 << 14  # labels checked at a time, so that no temporary grows with the rows


def _readable(array: Array, name: str, kinds: Any = KINDS) -> Array:
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    # A finite sum, which takes one pass, clears every entry.
    with np.errstate(all="ignore"):
        doubt = array.dtype.kind == "f" and not np.isfinite(array.sum())
    if doubt and not np.isfinite([array.min(), array.max()]).all():
        raise ValueError(f"{name} holds NaN or infinity")
    return array if array.dtype in kinds and array.flags.aligned else array.astype(float)


def is_readable(table: Table) -> bool:
    """Whether X needs no copy. If it does, it is better converted a batch at a time."""
    X = table.columns[0]
    return not isinstance(X, np.ndarray) or X.dtype in KINDS or X.dtype.kind not in "biuf"


def features(X: Any) -> Any:
    """`X`, which is an array or a CSR matrix with checked indices."""
    if X.ndim != 2 or not X.shape[1]:
        raise ValueError(f"X must have the shape (rows, features), not {X.shape}")
    if isinstance(X, np.ndarray):
        return _readable(X, "X")
    X = copy.copy(X)
    index = np.dtype("i4" if X.indices.dtype == X.indptr.dtype == np.int32 else "i8")
    X.data = np.ascontiguousarray(_readable(X.data[: X.indptr[-1]], "X", (np.float32, np.float64)))
    X.indices, X.indptr = (np.require(a, index, ["C", "A"]) for a in (X.indices, X.indptr))
    return X


def vector(array: Any, name: str) -> Array:
    """One number a row."""
    if not isinstance(array, np.ndarray) or array.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must hold one number a row, but has the shape {array.shape}")
    return _readable(array if array.ndim == 1 else array[:, 0], name)


def sample_weights(array: Any) -> Array:
    weights = vector(array, "weights")
    if weights.size and weights.min() < 0:
        raise ValueError(f"weights must not be negative, but hold {weights.min()}")
    return weights


def classes(layout: Layout, X: Any, loss: str, intercept: bool) -> int:
    """The columns of `w`, once its shape is known to fit."""
    rows, shape = X.shape[1] + intercept, layout.shape
    if shape is None:
        raise TypeError("w must be one real array")
    softmax = loss == "softmax"
    if shape[0] != rows or len(shape) != 1 + softmax or (softmax and shape[1] < 2):
        raise ValueError(
            f"w has the shape {shape}, but X has {X.shape[1]} features"
            f"{' and there is an intercept' * intercept}, "
            f"so it must have the shape ({rows},{' classes' * softmax})"
        )
    return shape[1] if softmax else 1


def check_labels(y: Array, loss: str, classes: int) -> None:
    if not y.size or loss in ("squared", "huber"):
        return
    low, high = float(y.min()), float(y.max())
    if loss == "poisson":
        if low < 0:
            raise ValueError(f"the poisson loss needs counts of at least 0, but y holds {low:g}")
        return
    allowed = [-1, 1] if low < 0 and classes <= 2 else np.arange(max(classes, 2))
    for start in range(0, len(y), BLOCK):
        block = y[start : start + BLOCK]
        if not np.isin(block, allowed).all():
            wanted = f"0 to {classes - 1}, as w has {classes} columns"
            raise ValueError(
                f"the {loss} loss needs the labels "
                f"{'0/1, -1/+1 or booleans' if classes == 1 else wanted}, but y holds "
                f"{block[~np.isin(block, allowed)][0]} (its labels run from {low:g} to {high:g})"
            )
