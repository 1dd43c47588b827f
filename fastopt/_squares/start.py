"""The start of one fit, and its bounds."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fastopt._input.arrays import as_numbers
from fastopt._input.bounds import read_bounds, read_sides
from fastopt._input.box import Box
from fastopt._input.form import Form
from fastopt._input.layout import Layout
from fastopt._squares.scans import find_outside, is_finite
from fastopt._types import Array, Tree

UNBOUNDED = -math.inf, math.inf


def is_plain(x0: Any) -> bool:
    """Whether it is a NumPy array, or a list of Python's numbers."""
    return type(x0) is np.ndarray or (type(x0) is list and {float, int}.issuperset(map(type, x0)))


def as_start(x0: Any, name: str) -> Array:
    """A new array of float64, of any shape."""
    array = np.array(x0) if type(x0) is list and is_plain(x0) else x0
    array = (
        array if type(array) is np.ndarray and array.dtype.kind in "if" else as_numbers(x0, name)
    )
    if array.dtype.kind == "c":
        raise ValueError(f"{name} must be real; give real and imaginary parts as separate entries")
    return np.array(array, float, order="C", ndmin=1)


def checked(x: Array, name: str) -> Array:
    """One fit's start, from `as_start`."""
    if x.ndim > 1 or not x.size:
        raise ValueError(f"{name} must have one dimension and some entries, not shape {x.shape}")
    if not is_finite(x):
        raise ValueError(f"{name} holds NaN or infinity")
    return x


def read(x0: Tree, bounds: Any) -> tuple[Array, Layout | None, Box | None]:
    """The flat start of `least_squares`; its layout, if it is nested; and its box."""
    if is_plain(x0) or not (form := Form(x0)).kind:
        x = checked(as_start(x0, "x0"), "x0")
        return x, None, read_box(bounds, x.size)
    leaves = form.leaves(x0, "x0")
    pairs = zip(leaves, Layout(x0).leaves, strict=True)
    tree = form.build(as_start(given, "x0").reshape(leaf.shape) for given, leaf in pairs)
    layout = Layout(tree)
    if isinstance(bounds, Mapping):
        bounds = tuple(
            map(np.concatenate, zip(*read_bounds(bounds, form, layout.leaves), strict=True))
        )
    elif bounds is not None:
        bounds = [
            _flat_side(side, free, layout)
            for side, free in zip(sides_of(bounds), UNBOUNDED, strict=True)
        ]
    return layout.flatten(tree, "x0"), layout, read_box(bounds, layout.size)


def _flat_side(side: Any, free: float, layout: Layout) -> Any:
    """One that is nested has a limit for each array or entry. A key that it leaves out is free."""
    if not Form(side).kind:
        return side
    pairs = zip(layout.form.spread(side, "bounds", None), layout.leaves, strict=True)
    return np.concatenate(
        [
            np.broadcast_to(free if limit is None else limit, leaf.shape).ravel()
            for limit, leaf in pairs
        ]
    )


def sides_of(bounds: Any) -> tuple[Any, Any]:
    """The lower and the upper limits, as they were given."""
    if hasattr(bounds, "lb"):
        lower, upper = (
            side.squeeze() if side.size == 1 else side for side in read_sides(bounds, "bounds")
        )
        return lower, upper
    if isinstance(bounds, Mapping) or not hasattr(bounds, "__len__") or len(bounds) != 2:
        raise ValueError(
            "bounds must contain 2 elements, (lower, upper), or be a Bounds. Unlike those of "
            "minimize, they are not a pair for each parameter"
        )
    return bounds[0], bounds[1]


def read_box(bounds: Any, n: int) -> Box | None:
    """For one fit. None stands for no limit."""
    if bounds is UNBOUNDED or bounds is None:
        return None
    lower, upper = sides_of(bounds)
    return Box(_side(lower, -math.inf, n), _side(upper, math.inf, n))


def _side(given: Any, free: float, n: int) -> Array:
    if type(given) in (list, tuple):
        given = [free if limit is None else limit for limit in given]
    limits = np.array(free if given is None else given, float, order="C")
    if limits.shape not in ((), (n,)):
        raise ValueError(
            f"bounds has limits of shape {limits.shape}, but the parameters have shape {(n,)}"
        )
    return limits if limits.ndim else limits.repeat(n)


def check_start(box: Box | None, x: Array, name: Callable[[int], str]) -> Box | None:
    """The box, or None if it limits nothing."""
    if box is None:
        return None
    j, bounded = find_outside(*box, x)
    if j is not None:
        raise bad_start(box.lower[j], box.upper[j], x[j], name(j))
    return box if bounded else None


def bad_start(low: float, high: float, start: float, name: str) -> ValueError:
    if not low < high:
        return ValueError(
            f"Each lower bound must be strictly less than each upper bound, but those of {name} "
            f"are ({low}, {high})"
        )
    return ValueError(
        f"Initial guess is outside of provided bounds: {name} is {start}, not in ({low}, {high})"
    )
