"""The user's `hess` or `hessp`, over the flat x."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from scipy.optimize import HessianUpdateStrategy
from scipy.sparse.linalg import LinearOperator

from fastopt._input import checks
from fastopt._input.arrays import as_numbers
from fastopt._input.layout import Layout
from fastopt._input.options import DIFFERENCES
from fastopt._objective.errstate import honouring
from fastopt._state.parts import Saved
from fastopt._types import Array

FLAT = 1e-10  # of the largest eigenvalue, the least that Newton's step may divide by


class GivenHessian(Saved):
    """`hess` gives the whole of it, and is called once for each point. `nhev` counts the calls."""

    version = 1
    saved: ClassVar[tuple[str, ...]] = ("nhev",)

    def __init__(
        self, function: Callable[..., Any], is_whole: bool, args: tuple[Any, ...], layout: Layout
    ) -> None:
        self.function, self.is_whole, self.args, self.layout = (
            honouring(function),
            is_whole,
            args,
            layout,
        )
        self.nhev, self.latest = 0, (np.zeros(0), None)

    def product(self, x: Array, v: Array) -> Array:
        if self.is_whole:
            return np.asarray(self._whole(x) @ v, float).ravel()
        size = float(abs(v).max()) or 1.0  # v may be too small for the user's precision
        self.nhev += 1
        found = self.function(self._form(x), self._form(v / size), *self.args)
        return np.asarray(size * self.layout.flatten(found, "the value of hessp"), float)

    def matrix(self, x: Array) -> Array:
        whole = self._whole(x)
        return np.array(whole if isinstance(whole, np.ndarray) else whole @ np.eye(x.size), float)

    def _form(self, x: Array) -> Any:
        return self.layout.unflatten(x.astype(self.layout.dtype))

    def _whole(self, x: Array) -> Any:
        if not np.array_equal(x, self.latest[0]):
            self.nhev += 1
            found = self.function(self._form(x), *self.args)
            if not (sparse.issparse(found) or isinstance(found, LinearOperator)):
                found = np.atleast_2d(as_numbers(found, "the value of hess"))
            if found.shape != (x.size, x.size):
                raise ValueError(f"hess has shape {found.shape}, but x has {x.size} entries")
            self.latest = x.copy(), found
        return self.latest[1]


def read_hessian(
    hess: Any, hessp: Any, args: tuple[Any, ...], layout: Layout
) -> GivenHessian | None:
    """As in SciPy, `hess` comes first. One that asks for an estimate gets the solver's own."""
    if isinstance(hess, str):
        checks.one_of(*DIFFERENCES)("hess", hess)
    elif hess is not None and not isinstance(hess, HessianUpdateStrategy):
        return GivenHessian(checks.function("hess", hess), True, args, layout)
    return (
        None
        if hessp is None
        else GivenHessian(checks.function("hessp", hessp), False, args, layout)
    )


def made_positive(hessian: Array, units: Array, power: int) -> Array | None:
    """A `power` of the Hessian with its eigenvalues' sizes (Greenstadt, 1967), if it has any."""
    diagonal = abs(hessian.diagonal())
    scales = np.where(diagonal > 0, diagonal**-0.5, units)
    scaled = (hessian + hessian.T) / 2 * scales * scales[:, None]
    if not (np.isfinite(scaled).all() and scaled.any()):
        return None
    values, vectors = np.linalg.eigh(scaled)
    vectors *= scales[:, None] ** -power
    found: Array = (
        vectors * np.maximum(abs(values), FLAT * abs(values).max()) ** power
    ) @ vectors.T
    return found
