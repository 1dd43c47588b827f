"""The class that 0.2.0's pickled estimators name. `_stream/saved.py` converts it."""

from typing import NamedTuple

from fastopt._types import Array


class Memory(NamedTuple):
    """The mean loss near `x`, over so many `rows`, whose weights add up to `weight`."""

    weight: float
    x: Array
    f: float
    g: Array
    curvature: Array  # the Hessian; above 256 variables, its `Curvature.moments`
    columns: Array  # their `Passes.moments`, as sums
    rows: int
