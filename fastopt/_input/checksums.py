"""Checksums of the user's rows, by which a resumed run knows its data. They follow the values."""

import math
import numbers
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import sparse

from fastopt._input.table import as_csr
from fastopt._kernels.checksum import add_dense, add_sparse
from fastopt._types import Array

MODULUS = 1 << 64
ROWS = 1 << 12  # at a time
CONVERTED = 1 << 14  # entries at a time, so that a memmap stays on disk


def of_column(column: Any) -> int:
    """Of an array or a CSR matrix, with its rows in their order."""
    rows, result = column.shape[0], 0
    stored = column if isinstance(column, np.ndarray) else column.data
    in_place = _is_readable(stored) and stored.ndim <= 2
    block = ROWS if in_place else min(max(CONVERTED * rows // max(stored.size, 1), 1), ROWS)
    for start in range(0, rows, block):
        hashes = np.arange(start, min(start + block, rows), dtype=np.uint64)
        _add(column, start, hashes)
        result += int(hashes.sum())
    return result % MODULUS


def of_batch(batch: Any) -> int | None:
    """Of the arrays in a batch, with their rows in any order; None if a part cannot be read.

    So the sum over a pass is the same however a loader shuffles it.
    """
    hashes: dict[int, Array] = {}
    try:
        for array in _arrays(batch):
            rows = array.shape[0]
            _add(array, 0, hashes.setdefault(rows, np.zeros(rows, np.uint64)))
    except Exception:  # a batch may be any object, and `fun` is the judge of it
        return None
    return sum(int(each.sum()) for each in hashes.values()) % MODULUS


def total(checksums: Iterable[int | None]) -> int | None:
    """Of several batches."""
    result = 0
    for checksum in checksums:
        if checksum is None:
            return None
        result += checksum
    return result % MODULUS


def _arrays(batch: Any) -> Iterator[Any]:
    if isinstance(batch, SimpleNamespace) or is_dataclass(batch):
        batch = vars(batch)
    if isinstance(batch, Mapping):
        batch = tuple(batch.values())
    if isinstance(batch, tuple) or (isinstance(batch, list) and not all(map(np.isscalar, batch))):
        for item in batch:
            yield from _arrays(item)
    elif sparse.issparse(batch):
        yield as_csr(batch, "a batch")
    elif isinstance(batch, list) or np.isscalar(batch) or hasattr(batch, "__array__"):
        yield np.atleast_1d(np.asarray(batch))
    elif isinstance(batch, slice | range):
        yield np.array([[batch.start, batch.stop, batch.step]], float)
    elif batch is not None:
        raise TypeError


def _is_readable(array: Array) -> bool:
    return array.dtype in (np.float32, np.float64) and array.flags.aligned


def _add(array: Any, start: int, hashes: Array) -> None:
    """Mix the rows from `start` on into `hashes`."""
    if isinstance(array, np.ndarray):
        rows = array[start : start + hashes.size].reshape(hashes.size, math.prod(array.shape[1:]))
        add_dense(_floats(rows), hashes)
        return
    starts = array.indptr[start : start + hashes.size + 1].astype(np.int64)
    stored = slice(starts[0], starts[-1])
    values, columns = array.data[stored], np.require(array.indices[stored], requirements="A")
    for part in (values.real, values.imag) if values.dtype.kind == "c" else (values,):
        add_sparse(_floats(part), columns, starts - starts[0], hashes)


def _floats(array: Array) -> Array:
    """The array as numbers that the kernels read. Text and dates count by their bytes."""
    if _is_readable(array):
        return array
    if array.dtype.hasobject:
        return np.array([_number(item) for item in array.flat], float).reshape(array.shape)
    if array.dtype.kind == "c":
        return np.require(array, complex, ["C", "A"]).view(float)
    if array.dtype.kind not in "biuf":
        array = np.ascontiguousarray(array).view(np.uint8)
    return array.astype(float)


def _number(item: Any) -> float:
    """A number that stands for an object, and is the same in every process."""
    if isinstance(item, float | int | numbers.Real):  # the last is slow to ask
        return float(item)
    if isinstance(item, str | bytes | os.PathLike):
        return zlib.crc32(ascii(os.fspath(item)).encode())
    return of_batch(item) or 0
