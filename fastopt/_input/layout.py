"""Maps the user's `x0`, in whatever form, to one flat real vector and back."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np

from fastopt._input.arrays import as_gradient, as_numbers
from fastopt._input.box import Box
from fastopt._input.form import Form
from fastopt._input.rows import Rows
from fastopt._kernels.small import join, template_of, views
from fastopt._types import Array, Tree


class Leaf(NamedTuple):
    """One array of the parameters: its place in the flat vector, and its own options."""

    path: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    place: slice
    lr: float = 1.0
    weight_decay: float = 0.0
    l1: float = 0.0
    box: Box | None = None
    order: Literal["C", "F"] = "C"  # of its memory


def working_type(array: Array) -> np.dtype[Any]:
    if array.dtype.kind == "c":
        return np.dtype(np.complex64 if array.itemsize == 8 else np.complex128)
    narrow = array.dtype.kind == "f" and array.itemsize <= 4
    return np.dtype(np.float32 if narrow else np.float64)


@cache
def _common_type(dtypes: frozenset[np.dtype[Any]]) -> tuple[np.dtype[Any], float]:
    """The real type that holds all of these, and the rounding of the narrowest."""
    kinds = [np.finfo(dtype) for dtype in dtypes]
    return np.result_type(*(kind.dtype for kind in kinds)), max(float(kind.eps) for kind in kinds)


def describe(form: Form, arrays: list[Array]) -> list[Leaf]:
    """The leaves for these arrays. A complex entry takes two places."""
    leaves, start = [], 0
    for path, array in zip(form.paths(), arrays, strict=True):
        dtype = working_type(array)
        stop = start + array.size * (2 if dtype.kind == "c" else 1)
        leaves.append(Leaf(path, array.shape, dtype, slice(start, stop)))
        start = stop
    return leaves


class Layout:
    """The form, shapes and types of `x0`. With mixed precisions the flat vector is float64.

    `templates` has an array like each leaf, if the leaves are all just pieces of that vector.
    """

    def __init__(self, x0: Tree, finite: bool = True) -> None:
        self.form = Form(x0)
        arrays = []
        for path, value in zip(self.form.paths(), self.form.leaves(x0, "x0"), strict=True):
            array = as_numbers(value, f"x0{path}")
            if finite and not np.isfinite(array).all():
                raise ValueError(f"x0{path} holds NaN or infinity")
            is_array = hasattr(value, "ndim") and not isinstance(value, np.generic)
            arrays.append(array if path and is_array else np.atleast_1d(array))
        self.leaves = describe(self.form, arrays)
        self.size: int = self.leaves[-1].place.stop if arrays else 0
        if not self.size:
            raise ValueError("x0 is empty")
        dtypes = frozenset([leaf.dtype for leaf in self.leaves])
        self.dtype, self.precision = _common_type(dtypes)
        self.is_complex = "c" in [dtype.kind for dtype in dtypes]
        is_uniform = dtypes == {self.dtype}
        self.templates = [template_of(a.shape, a.dtype) for a in self.leaves if is_uniform]
        # The shape, if the user's form is just the flat vector reshaped.
        self.shape = self.leaves[0].shape if not (self.form.kind or self.is_complex) else None

    def vector(self, box: Box | None) -> Leaf:
        """The flat vector, described as one array."""
        return Leaf("", (self.size,), self.dtype, slice(0, self.size), box=box)

    def name(self, index: int, whole: str) -> str:
        """What the user calls an entry of the flat vector, such as `jac['W'][0, 2]`."""
        leaf = next(leaf for leaf in self.leaves if index < leaf.place.stop)
        entry, part = divmod(index - leaf.place.start, 1 + (leaf.dtype.kind == "c"))
        where = [int(k) for k in np.unravel_index(entry, leaf.shape)]
        side = (".real", ".imag")[part] if leaf.dtype.kind == "c" else ""
        return f"{whole}{leaf.path}{where or ''}{side}"

    def unflatten(self, flat: Array) -> Tree:
        """`flat` in the user's form, as views where the types allow."""
        if self.shape is not None:
            return flat.reshape(self.shape)
        return self.form.build(iter(self.split(flat)))

    def split(self, flat: Array) -> list[Array]:
        """The same, as a list of the leaves."""
        if self.templates and flat.dtype == self.dtype:
            return views(flat, self.templates)
        if flat.dtype.kind == "c":  # a complex step from real parameters
            return [self._view(flat, leaf) for leaf in self.leaves]
        return [self._view(flat, leaf).astype(leaf.dtype, copy=False) for leaf in self.leaves]

    def export(self, flat: Array) -> Tree:
        """A copy of `flat` in the user's form."""
        return self.unflatten(flat.copy())

    def flatten(self, tree: Tree, name: str, out: Array | None = None) -> Array:
        """A flat copy of a tree in the user's form, such as a gradient. A None in it is 0."""
        return self.join(self.form.leaves(tree, name), name, out)

    def join(self, given: Sequence[Any], name: str, out: Array | None = None) -> Array:
        """The same, from a list of the leaves."""
        out = np.empty(self.size, self.dtype) if out is None else out
        if self.templates and join(given, self.templates, out):
            return out
        for leaf, value in zip(self.leaves, given, strict=True):
            view = self._view(out, leaf)
            if value is None and any(other is not None for other in given):
                view[...] = 0
            elif isinstance(value, Rows):
                rows, values = value.summed(leaf.shape, view.dtype, name + leaf.path)
                view[...] = 0
                view[rows] = values
            else:
                view[...] = as_gradient(value, leaf.shape, view.dtype, name + leaf.path)
        return out

    def _view(self, flat: Array, leaf: Leaf) -> Array:
        part = flat[leaf.place]
        if leaf.dtype.kind == "c":
            part = part.view(np.result_type(flat.dtype, np.complex64))
        return part.reshape(leaf.shape)
