"""Checks a linear model's arrays, and converts only those that the kernels cannot read."""

import copy
import numbers
from typing import Any

import numpy as np

from fastopt._input.layout import Layout
from fastopt._input.table import Table
from fastopt._objective.ranks import Solo
from fastopt._objective.strided import KINDS
from fastopt._types import Array

BLOCK = 1 << 14  # labels checked at a time, so that no temporary grows with the rows
NUMBERS = float, int, np.bool_, numbers.Real  # the last is slow to ask


def _readable(array: Array, name: str, kinds: Any = KINDS) -> Array:
    if array.dtype == object and all(isinstance(item, NUMBERS) for item in array.flat):
        array = array.astype(float)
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


def features(X: Any, names: Any) -> Any:
    """`X`, which is an array or a CSR matrix with checked indices. A frame's had `names`."""
    if X.ndim != 2 or not X.shape[1]:
        raise ValueError(f"X must have the shape (rows, features), not {X.shape}")
    for j in range(X.shape[1] if X.dtype == object else 0):
        for item in X[:, j]:
            if not isinstance(item, NUMBERS):
                raise TypeError(
                    f"X must hold real numbers, but column {j if names is None else names[j]!r} "
                    f"holds {item!r}; encode it, as with pandas.get_dummies"
                )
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


def mean_weight(weights: Any, ranks: Solo) -> float:
    """Over all the ranks' rows, given this one's arrays of weights; or 1 if there are none."""
    checked = [sample_weights(array) for array in weights]
    mine = sum(float(a.sum(dtype=float)) for a in checked), sum(map(len, checked))
    total, rows = map(sum, zip(*ranks.gather(mine), strict=True))
    if rows and not 0 < total < np.inf:
        raise ValueError(f"weights must not all be zero, nor overflow, but their sum is {total}")
    return float(total / rows) if rows else 1.0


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
    if y.dtype.kind in "biu" and 0 <= low <= high < max(classes, 2):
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
