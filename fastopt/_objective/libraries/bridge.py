"""What the libraries have in common: the form of x, and the arrays among `fun`'s arguments."""

import copy
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from fastopt._input.arrays import as_array
from fastopt._input.box import Box
from fastopt._input.layout import Layout
from fastopt._objective.feeds import Feed
from fastopt._objective.libraries.narrowing import Narrowing
from fastopt._objective.objective import Function
from fastopt._types import Array, Tree


def mapped(change: Callable[[Any], Any], tree: Tree) -> Tree:
    """A nest of dicts, lists and tuples with each array changed. Any other part is not copied."""
    if hasattr(tree, "__dlpack__") or sparse.issparse(tree) or _is_numeric_table(tree):
        return change(tree)
    if not isinstance(tree, tuple | list | Mapping):
        return tree
    old = tree.values() if isinstance(tree, Mapping) else tree
    new = [mapped(change, item) for item in old]
    if all(map(operator.is_, old, new)):
        return tree
    if isinstance(tree, Mapping):
        changed = copy.copy(tree) if isinstance(tree, dict) else {}  # a subclass stays one
        changed.update(zip(tree, new, strict=True))
        return changed
    return getattr(tree, "_make", type(tree))(new)


def listed(values: Any) -> Sequence[Any]:
    return values if isinstance(values, list | tuple) else [values]


def _is_numeric_table(item: Any) -> bool:
    return hasattr(type(item), "iloc") and as_array(item.iloc[:0], "a table").dtype.kind in "biufc"


class Bridge:
    """`fun` as `jac=True` would have it: from a flat x to the value and a flat gradient.

    The `constants` are the arguments that every call ends with. They are converted once. A library
    that works in float32 has a `remedy`, which says how to make it use float64.
    `fun` `is_alone` if no other code of the user's runs between its calls.
    """

    remedy = ""
    is_alone = False

    def __init__(
        self,
        fun: Callable[..., Any],
        layout: Layout,
        feed: Feed,
        args: tuple[Any, ...],
        box: Box | None,
    ) -> None:
        self.fun, self.layout, self.varies = fun, layout, feed.varies
        self.narrowing = Narrowing(feed, args, self.remedy) if self.remedy else None
        self.constants = mapped(self.convert, args if feed.varies else feed.arguments(None) + args)

    def __call__(self, x: Array, *batch: Any) -> tuple[Any, Array]:
        if self.narrowing and self.narrowing.is_watching:
            self.narrowing.watch(batch)
        batch = tuple([mapped(self.convert, item) for item in batch]) if self.varies else ()
        return self.differentiate(self.inside(x), batch)

    def is_stale(self) -> bool:
        """Whether `fun` has changed, and the calls have not followed it."""
        return False

    def loss(self, leaves: Sequence[Any], *arguments: Any) -> Any:
        """The one number that `fun` returns."""
        value = self.fun(self.layout.form.build(iter(leaves)), *arguments)
        shape = getattr(value, "shape", ())
        if math.prod(shape) != 1:
            raise ValueError(f"fun must return one number, not an array of shape {tuple(shape)}")
        if value is None or isinstance(value, tuple | list | dict):
            raise TypeError(f"fun must return the loss alone, not {type(value).__name__}")
        return value.reshape(()) if shape else value

    def convert(self, array: Any) -> Any:
        """Any library's array among the arguments, as `fun` gets it."""
        if sparse.issparse(array):
            return self.adopt_sparse(array)
        array = array if type(array) is np.ndarray else as_array(array, "an argument of fun")
        return self.adopt_data(array) if array.dtype.kind in "biufc" else array

    @staticmethod
    def adopt(array: Array) -> Any:
        """NumPy's array as the library's."""
        return array

    @staticmethod
    def stacked(values: Any) -> Any:
        """A number, an array or a list of them, as one flat array of the library's."""
        raise NotImplementedError

    @staticmethod
    def jacobian(function: Callable[[Any], Any], x: Any) -> Any:
        """Of a function from one of the library's vectors to another."""
        raise NotImplementedError

    def inside(self, x: Array) -> Array:
        """x, moved so that the library's rounding leaves it within the bounds."""
        return x

    def adopt_data(self, array: Array) -> Any:
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))

    def adopt_sparse(self, matrix: Any) -> Any:
        raise NotImplementedError

    def differentiate(self, x: Array, batch: tuple[Any, ...]) -> tuple[Any, Array]:
        """The value, and the gradient as a vector just like x."""
        raise NotImplementedError


class Bridged(Function):
    """The objective that calls a bridge."""

    def __init__(self, layout: Layout, feed: Feed, bridge: Bridge, is_alone: bool) -> None:
        super().__init__(layout, feed, bridge, True, (), flat=True)
        self.bridge, bridge.is_alone = bridge, is_alone

    def is_stale(self) -> bool:
        return self.bridge.is_stale()
