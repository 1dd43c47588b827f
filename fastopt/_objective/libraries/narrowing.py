"""Refuses the arrays that a library would spoil by working in float32."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from fastopt._input.arrays import as_array
from fastopt._input.precision import survives_float32
from fastopt._objective.feeds import Feed
from fastopt._types import Tree

POOLED = 16  # rows of `batches` show a column's spread


def _named(tree: Tree, name: str) -> Iterator[tuple[str, Any]]:
    """The numeric arrays in a nest. JAX's, and PyTorch's integers, are as the user made them."""
    if isinstance(tree, tuple | list | Mapping):
        for key, item in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from _named(item, f"{name}[{key!r}]")
    elif sparse.issparse(tree):
        yield name, tree
    elif isinstance(tree, np.ndarray) or hasattr(type(tree), "iloc") or _is_float_tensor(tree):
        array = as_array(tree, name)
        if array.ndim and array.dtype.kind in "iufc":
            yield name, array


def _is_float_tensor(item: Any) -> bool:
    return hasattr(item, "is_floating_point") and item.is_floating_point() and not item.is_sparse


class Narrowing:
    """`args` and `data` are checked whole, and `batches` on their first rows.

    The `remedy` says how to make the library work in float64.
    """

    def __init__(self, feed: Feed, args: tuple[Any, ...], remedy: str) -> None:
        self.remedy, self.calls_left = remedy, POOLED * (feed.varies and not feed.table)
        self.pooled: dict[Any, list[Any]] = defaultdict(list)
        for name, array in [*_named(args, "args"), *(feed.table.named() if feed.table else ())]:
            self._check(name, array)

    def watch(self, batch: tuple[Any, ...]) -> None:
        self.calls_left -= 1
        for name, array in _named(batch, "batch"):
            parts = self.pooled[name, array.shape[1:]]
            rows = sum(part.shape[0] for part in parts)
            if rows < POOLED <= rows + array.shape[0]:
                stack = sparse.vstack if sparse.issparse(array) else np.concatenate
                self._check(name, stack([*parts, array]))
            if rows < POOLED:
                parts.append(array[:POOLED].copy() if isinstance(array, np.ndarray) else array)

    def _check(self, name: str, array: Any) -> None:
        if not survives_float32(array):
            raise ValueError(
                f"{name} would lose its detail in float32, in which fun works: a column lies far "
                f"from 0 for its spread, or out of range. Shift or scale it, or {self.remedy}"
            )
