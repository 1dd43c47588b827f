"""Reads bounds in SciPy's forms."""

import math
from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from fastopt._input.arrays import as_array
from fastopt._input.box import Box
from fastopt._input.form import Form
from fastopt._input.layout import Leaf
from fastopt._types import Array


def read_sides(bounds: Any, name: str) -> list[Array]:
    """The lower and the upper limits, each in the shape in which it was given."""
    if hasattr(bounds, "lb"):
        sides = [as_array(bounds.lb, name), as_array(bounds.ub, name)]
    else:
        is_array = isinstance(bounds, np.ndarray)
        pairs = as_array(bounds, name) if is_array else np.array(list(bounds), dtype=object)
        if pairs.shape[-2:] == (2, 1):  # each limit is an array of one, as SciPy allows
            pairs = pairs[..., 0]
        if pairs.shape[-1:] != (2,):
            raise ValueError(
                f"{name} must be (low, high) pairs, but has shape {pairs.shape}; "
                "for two arrays of limits, use scipy.optimize.Bounds(low, high)"
            )
        sides = [pairs[..., 0], pairs[..., 1]]
    return [_limits(sides[0], -np.inf, name), _limits(sides[1], np.inf, name)]


def _number(limit: Any) -> Any:
    return limit if isinstance(limit, float | int) else np.asarray(limit).item()


def _limits(side: Array, free: float, name: str) -> Array:
    if side.dtype == object:
        limits = [free if limit is None else _number(limit) for limit in side.flat]
        side = np.array(limits).reshape(side.shape)
    if side.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers or None, not {side.dtype}")
    return side


def has_room(box: Box) -> Array:
    room: Array = (box.lower <= box.upper) & (box.lower < np.inf) & (box.upper > -np.inf)
    return room


def _read(bounds: Any, leaves: list[Leaf], name: str) -> Box:
    """One limit for each entry of the leaves, in flattened order."""
    size = sum(math.prod(leaf.shape) for leaf in leaves)
    flat = []
    for side in read_sides((None, None) if bounds is None else bounds, name):
        try:
            whole = side.size in (1, size) or len(leaves) > 1
            shaped = side.reshape(-1) if whole else np.broadcast_to(side, leaves[0].shape).ravel()
            flat.append(shaped if shaped.size == size else np.broadcast_to(shaped, size))
        except ValueError:
            raise ValueError(f"{name} has {side.size} entries for {size} parameters") from None
    box = Box(*flat)
    if not (room := has_room(box)).all():
        k = room.argmin()
        raise ValueError(f"{name} leave no room at entry {k}: ({box.lower[k]}, {box.upper[k]})")
    return box


def rounded(box: Box, dtype: np.dtype[Any]) -> Box:
    """The box in this precision, rounded so that it does not grow."""
    if box.lower.dtype == box.upper.dtype == dtype:
        return box
    with np.errstate(over="ignore"):
        lower, upper = (side.astype(np.finfo(dtype).dtype) for side in box)
        inner = np.nextafter(lower, np.inf, out=lower.copy(), where=lower < box.lower)
        outer = np.nextafter(upper, -np.inf, out=upper.copy(), where=upper > box.upper)
    room = inner <= outer  # an interval that holds no such number keeps the nearest
    return Box(np.where(room, inner, lower), np.where(room, outer, lower))


def _inward(box: Box, leaf: Leaf) -> Box:
    repeats = 2 if leaf.dtype.kind == "c" else 1  # real and imaginary parts are bounded alike
    return Box(*(side.repeat(repeats) for side in rounded(box, leaf.dtype)))


def _is_pair(item: Any) -> bool:
    return (isinstance(item, list | tuple) and len(item) > 1) or np.size(item) > 1


def read_bounds(bounds: Any, form: Form, leaves: list[Leaf]) -> list[Box]:
    """One box for each leaf. A key that a dict of bounds leaves out is free."""
    size = sum(math.prod(leaf.shape) for leaf in leaves)

    def follows(node: Form, value: Any) -> bool:
        """Whether a list has an item for each child, and is not one pair, or a pair an entry."""
        if not node.kind or node.kind is dict or len(value) != len(node.keys):
            return False
        if any(isinstance(item, Mapping) or hasattr(item, "lb") for item in value):
            return True
        by_entry = node is form and len(value) == size and all(item is not None for item in value)
        return not by_entry and (len(value) != 2 or any(map(_is_pair, value)))

    if isinstance(bounds, Mapping) or (isinstance(bounds, list | tuple) and follows(form, bounds)):
        pairs = zip(form.spread(bounds, "bounds", None, follows), leaves, strict=True)
        return [_inward(_read(item, [leaf], f"bounds{leaf.path}"), leaf) for item, leaf in pairs]
    if not hasattr(bounds, "lb") and not np.iterable(bounds):
        raise TypeError(f"bounds must be (low, high) pairs or a Bounds, not {bounds!r}")
    lower, upper = _read(bounds, leaves, "bounds")
    cuts = pairwise(accumulate([math.prod(leaf.shape) for leaf in leaves], initial=0))
    return [_inward(Box(lower[i:j], upper[i:j]), a) for (i, j), a in zip(cuts, leaves, strict=True)]
