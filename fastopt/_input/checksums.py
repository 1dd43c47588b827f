"""Checksums of the user's rows, by which a resumed run knows its data. They follow the values."""

import math
import numbers
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from fastopt._input.table import as_csr
from fastopt._kernels.checksum import add_dense, add_sparse
from fastopt._types import Array

MODULUS = 1 << 64
BLOCK = 1 << 13  # entries at a time, so that a memmap stays on disk
FEWEST_ROWS = 8  # in a block, so that wide rows share the making of their keys


def of_column(column: Any) -> int:
    """Of an array or a CSR matrix, with its rows in their order."""
    rows, total = column.shape[0], 0
    entries = column.size if isinstance(column, np.ndarray) else column.nnz // 8
    block = min(max(BLOCK * rows // max(entries, 1), FEWEST_ROWS), BLOCK)
    for start in range(0, rows, block):
        hashes = np.arange(start, min(start + block, rows), dtype=np.uint64)
        _add(column, start, hashes)
        total += int(hashes.sum())
    return total % MODULUS


def of_batch(batch: Any) -> int:
    """Of the arrays in a batch, with their rows in any order.

    So the sum over a pass is the same however a loader shuffles it.
    """
    hashes: dict[int, Array] = {}
    with suppress(Exception):  # a batch may be any object, and what cannot be read is left out
        for array in _arrays(batch):
            rows = array.shape[0]
            _add(array, 0, hashes.setdefault(rows, np.zeros(rows, np.uint64)))
    return sum(int(each.sum()) for each in hashes.values()) % MODULUS


def _arrays(batch: Any) -> Iterator[Any]:
    if isinstance(batch, Mapping):
        batch = tuple(batch.values())
    if isinstance(batch, tuple) or (isinstance(batch, list) and not all(map(np.isscalar, batch))):
        for item in batch:
            yield from _arrays(item)
    elif sparse.issparse(batch):
        yield as_csr(batch, "a batch")
    elif isinstance(batch, list) or np.isscalar(batch) or hasattr(batch, "__array__"):
        yield np.atleast_1d(np.asarray(batch))


def _add(array: Any, start: int, hashes: Array) -> None:
    """Mix the rows from `start` on into `hashes`."""
    if isinstance(array, np.ndarray):
        rows = array[start : start + hashes.size].reshape(hashes.size, math.prod(array.shape[1:]))
        add_dense(_floats(rows), hashes)
        return
    starts = array.indptr[start : start + hashes.size + 1].astype(np.int64)
    stored = slice(starts[0], starts[-1])
    values = array.data[stored]
    for part in (values.real, values.imag) if values.dtype.kind == "c" else (values,):
        add_sparse(_floats(part), array.indices[stored], starts - starts[0], hashes)


def _floats(array: Array) -> Array:
    """The array as numbers that the kernels read. Text and dates count by their bytes."""
    if array.dtype in (np.float32, np.float64) and array.flags.aligned:
        return array
    if array.dtype.hasobject:
        return np.array([_number(item) for item in array.flat], float).reshape(array.shape)
    if array.dtype.kind == "c":
        return np.ascontiguousarray(array, complex).view(float)
    if array.dtype.kind not in "biuf":
        array = np.ascontiguousarray(array).view(np.uint8)
    return array.astype(float)


def _number(item: Any) -> float:
    """A number that stands for an object, and is the same in every process."""
    if isinstance(item, numbers.Real):
        return float(item)
    if isinstance(item, str | bytes | os.PathLike):
        return zlib.crc32(ascii(os.fspath(item)).encode())
    return of_batch(item)
