"""Reads the arguments of `minimize_many`. It raises on any bad one, before `fun` is called."""

import math
from collections.abc import Mapping, Sized
from typing import Any, NamedTuple

import numpy as np

from fastopt._input import checks
from fastopt._input.arrays import as_numbers
from fastopt._input.bounds import has_room, read_sides, rounded
from fastopt._input.box import Box
from fastopt._input.gradient import Gradient
from fastopt._input.layout import working_type
from fastopt._input.options import DEFAULT_STEPS, ManyOptions
from fastopt._input.table import Table
from fastopt._input.tolerances import Tolerances
from fastopt._methods import LBFGS, configure
from fastopt._run.budget import check_maxfev
from fastopt._types import Array

BATCH_SIZE = 512  # enough to hide Python's cost, and few enough to stay in cache
BLOCK = 1 << 17  # entries that are converted at a time
MOST_ENTRIES = 1 << 30  # of `hess_inv`


class Settings(NamedTuple):
    """What all the problems share."""

    box: Box | None  # in float64, with a row for each problem
    l1: Array | None
    memory: int
    dense: bool
    precision: float
    scheme: str | None  # None if `fun` or `jac` gives the gradient
    calls: int  # of `fun`, for one answer to a lane
    tolerances: Tolerances
    maxiter: int
    maxfev: int
    maxtime: float
    hess_inv: bool
    batch_size: int
    threads: int | None
    disp: bool


def read_starts(x0: Any) -> Array:
    """A new array of the starts."""
    x = as_numbers(x0, "x0")
    if x.ndim != 2 or not x.shape[1]:
        raise ValueError(
            f"x0 must have a row for each problem, shape (k, n), but it has shape {x.shape}; "
            "for one start that k problems share, pass np.tile(start, (k, 1))"
        )
    if x.dtype.kind == "c":
        raise TypeError("x0 must be real; give real and imaginary parts as separate columns")
    return np.array(x, working_type(x), order="C")


def read_table(data: Any, problems: int) -> Table | None:
    table = None if data is None else Table(data)
    if table and table.rows != problems:
        raise ValueError(
            f"data must have a row for each of the {problems} rows of x0, but it has {table.rows}; "
            "what all the problems share goes in args"
        )
    return table


def read_settings(x: Array, gradient: Gradient, bounds: Any, given: dict[str, Any]) -> Settings:
    method, options = configure(given.pop("method", "lbfgs"), given, ManyOptions)
    if not isinstance(method, LBFGS) or method.weight_decay:
        raise ValueError("minimize_many runs only method='lbfgs' or 'bfgs', with no weight_decay")
    (k, n), scheme = x.shape, None if gradient.is_given else gradient.scheme or "2-point"
    maxfev = options.get("maxfev", checks.UNLIMITED)
    check_maxfev(maxfev, 1 + n * (2 if scheme == "3-point" else scheme is not None))
    if options.get("hess_inv") and k * n * n > MOST_ENTRIES:
        raise ValueError(f"hess_inv may have {MOST_ENTRIES:,} entries, not {k:,} × {n:,} × {n:,}")
    budgeted = options.keys() & {"maxfev", "maxtime"}
    l1 = checks.nonnegative("l1", options.get("l1", 0))
    return Settings(
        box=None if bounds is None else _read_box(bounds, x),
        l1=np.full(n, l1) if l1 else None,
        memory=method.memory,
        dense=n <= method.most_dense,
        precision=float(np.finfo(x.dtype).eps),
        scheme=scheme,
        calls=1 + n * (scheme == "cs"),
        tolerances=Tolerances.read(options, exact=True),
        maxiter=options.get("maxiter", checks.UNLIMITED if budgeted else DEFAULT_STEPS),
        maxfev=maxfev,
        maxtime=options.get("maxtime", math.inf),
        hess_inv=options.get("hess_inv", False),
        batch_size=options.get("batch_size", BATCH_SIZE),
        threads=options.get("threads"),
        disp=options.get("disp", False),
    )


def _read_box(bounds: Any, x: Array) -> Box:
    """Shared limits are not repeated in memory. A NaN in one problem's fails only that problem."""
    sides = _sides(bounds, x.shape)
    rows = len(x) if any(side.ndim == 2 and len(side) > 1 for side in sides) else min(len(x), 1)
    try:
        given = Box(*(np.broadcast_to(side, x.shape)[:rows] for side in sides))
    except ValueError:
        raise ValueError(
            f"bounds has limits of shapes {sides[0].shape} and {sides[1].shape}, but for an x0 of "
            f"shape {x.shape} they must have shape {x.shape[1:]}, or {x.shape} for each problem"
        ) from None
    box, step = Box(*np.empty((2, rows, x.shape[1]))), -(-BLOCK // x.shape[1])
    for first in range(0, rows, step):
        block = slice(first, first + step)
        lower, upper = part = Box(given.lower[block], given.upper[block])
        missing = (np.isnan(lower) | np.isnan(upper)) & (rows == len(x))
        for j, i in np.argwhere(~(has_room(part) | missing))[:1]:
            where = f"entry {i}" + f" of problem {first + j}" * (rows > 1)
            raise ValueError(f"bounds leave no room at {where}: ({lower[j, i]}, {upper[j, i]})")
        box.lower[block], box.upper[block] = np.where(missing, np.nan, rounded(part, x.dtype))
    return Box(*(np.broadcast_to(side, x.shape) for side in box))


def _sides(bounds: Any, shape: tuple[int, ...]) -> list[Array]:
    """As `minimize` reads them; but in a pair for each variable, a limit may be an array."""
    if hasattr(bounds, "lb") or isinstance(bounds, np.ndarray):
        return read_sides(bounds, "bounds")
    if isinstance(bounds, Mapping) or not np.iterable(bounds):
        raise TypeError(
            f"bounds must be (low, high) pairs or a Bounds, not {type(bounds).__name__}"
        )
    pairs, (k, n) = list(bounds), shape
    try:
        by_variable = len(pairs) == n and all(isinstance(p, Sized) and len(p) == 2 for p in pairs)
        shapes = {np.shape(limit) for pair in pairs for limit in pair} if by_variable else set()
        if shapes == {(2,)} and k == n == 2:
            raise ValueError("with two problems of two variables, they can be read in several ways")
        if not shapes & {(k,), (k, 1)}:
            return read_sides(pairs, "bounds")
        return [
            np.column_stack([np.broadcast_to(np.ravel(free if a is None else a), k) for a in side])
            for side, free in zip(zip(*pairs, strict=True), (-np.inf, np.inf), strict=True)
        ]
    except ValueError as error:
        raise ValueError(
            f"bounds do not fit an x0 of shape {shape}. For each problem, pass Bounds(low, high) "
            f"with arrays that broadcast to that shape ({error})"
        ) from None
