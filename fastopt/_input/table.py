"""The user's `data`: arrays with equally many rows."""

import copy
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np
from scipy import sparse

from fastopt._input.arrays import as_array
from fastopt._kernels.gather import gather_dense, gather_rows
from fastopt._types import Array


def _check_range(indices: Array, size: int, name: str) -> None:
    if indices.size and not (indices.min() >= 0 and indices.max() < size):
        raise ValueError(
            f"{name} is corrupt: its indices run from {indices.min()} to {indices.max()}, "
            f"on an axis of length {size}"
        )


def as_csr(matrix: Any, name: str) -> Any:
    """A sparse matrix as CSR, once its indices are known to be safe to follow."""
    if matrix.ndim != 2:
        return matrix.toarray()
    if matrix.format in ("csr", "csc"):
        major, minor = matrix.shape[:: 1 if matrix.format == "csr" else -1]
        starts, stored = matrix.indptr, min(len(matrix.indices), len(matrix.data))
        if (
            starts.shape != (major + 1,)
            or starts[0] != 0
            or starts[-1] > stored
            or (starts[1:] < starts[:-1]).any()
        ):
            raise ValueError(
                f"{name} is corrupt: its indptr must have {major + 1} entries "
                f"that rise from 0 to at most {stored}, the number of stored indices"
            )
        _check_range(matrix.indices[: starts[-1]], minor, name)
    elif matrix.format == "coo":
        for indices, size in zip((matrix.row, matrix.col), matrix.shape, strict=True):
            _check_range(indices, size, name)
    return matrix.tocsr()


def as_column(value: Any, name: str) -> Any:
    """One array of `data`, as a NumPy array or CSR matrix. A memmap stays on disk."""
    if sparse.issparse(value):
        return as_csr(value, name)
    if isinstance(value, list) and len({np.shape(item) for item in value[:8]}) > 1:
        raise ValueError(f"{name} is a ragged list; several arrays go in a tuple, as in (X, y)")
    array = as_array(value, name)
    if array.ndim == 0:
        raise TypeError(
            f"{name} must be an array with rows, not {type(value).__name__}; "
            "pass other values in args, and a stream of batches as batches"
        )
    return array


@lru_cache(8)
def _empty(kind: Any, shape: tuple[int, int]) -> Any:
    return kind(shape)


def _csr_rows(matrix: Any, rows: Array | range) -> Any:
    """SciPy's indexing and its constructor check again what `as_csr` has, and take far longer."""
    taken = copy.copy(_empty(matrix.__class__, (len(rows), matrix.shape[1])))
    places = np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows
    taken.data, taken.indices, taken.indptr = gather_rows(
        matrix.data, matrix.indices, matrix.indptr, places
    )
    return taken


def _take(column: Any, rows: Array | range) -> Any:
    if not isinstance(column, np.ndarray):
        return _csr_rows(column, rows)
    if isinstance(rows, range):
        return np.array(column[rows.start : rows.stop], order="C")
    return gather_dense(column, rows)


def _is_typed_key(value: Any) -> bool:
    """Whether it is an array of JAX's random keys, which NumPy cannot hold."""
    return type(getattr(value, "dtype", None)).__name__ == "KeyTy"


class Transient(tuple[Any, ...]):
    """The `data` of a run that will never be resumed, and so needs no checksums."""


class Table:
    """Checked `data`. A dict holds several `columns`, and is one argument of `fun`."""

    def __init__(self, data: Any) -> None:
        self.paths: list[str] = []
        self.columns: tuple[Any, ...] = ()
        self.is_plain = True  # whether the columns are the arguments
        items = enumerate(data) if isinstance(data, tuple) else [(None, data)]
        self.builders = [
            self._add(item, "data" if k is None else f"data[{k}]") for k, item in items
        ]
        first = data[0] if isinstance(data, tuple) and data else data
        self.names = getattr(first, "columns", None)  # of the first array's, if it was a frame
        lengths = [column.shape[0] for _, column in self.named()]
        if len(set(lengths)) != 1:
            raise ValueError(f"the arrays of data must have equally many rows, not {lengths}")
        self.rows: int = lengths[0]

    def _add(self, value: Any, path: str) -> Callable[[Iterator[Any]], Any]:
        """Take in an argument's columns. What it returns makes one from the next columns."""
        if isinstance(value, Mapping) and not sparse.issparse(value):
            parts = {key: self._add(item, f"{path}[{key!r}]") for key, item in value.items()}
            self.is_plain = False
            return lambda columns: {key: build(columns) for key, build in parts.items()}
        if _is_typed_key(value):
            random, self.is_plain = sys.modules["jax"].random, False
            wrap = partial(random.wrap_key_data, impl=random.key_impl(value))
            self._add(random.key_data(value), path)
            return lambda columns: wrap(next(columns))
        self.paths.append(path)
        self.columns += (as_column(value, path),)
        return next

    def named(self) -> Iterator[tuple[str, Any]]:
        return zip(self.paths, self.columns, strict=True)

    def take(self, rows: Array | range | None) -> tuple[Any, ...]:
        """The arguments for copies of some rows; with None, for the arrays themselves."""
        taken = self.columns if rows is None else [_take(column, rows) for column in self.columns]
        if self.is_plain:
            return tuple(taken)
        columns = iter(taken)
        return tuple([build(columns) for build in self.builders])
