"""Calls a `fun` that takes many problems at once, and keeps each one's failure to itself."""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np

from fastopt._input.arrays import as_gradient, as_numbers
from fastopt._input.gradient import Gradient
from fastopt._input.table import Table
from fastopt._objective.differences import complex_step
from fastopt._objective.errstate import honouring
from fastopt._types import Array

Evaluation = tuple[Array, Array | None]


class Vectorised:
    """It gives only values where the lanes take differences themselves."""

    def __init__(
        self,
        fun: Callable[..., Any],
        gradient: Gradient,
        args: tuple[Any, ...],
        table: Table | None,
        dtype: np.dtype[Any],
    ) -> None:
        self.fun, self.args, self.table, self.dtype = honouring(fun), args, table, dtype
        self.jac, self.complex_step = honouring(gradient.function), gradient.scheme == "cs"
        self.gives_gradients = gradient.is_given or self.complex_step
        self.errors = 0  # evaluations of single problems at which `fun` raised
        self.error: Exception | None = None  # the last

    def evaluate(self, problems: Array, x: Array, refuges: Callable[[], Array]) -> Evaluation:
        """The values and gradients in float64, which are NaN for a problem that `fun` raises on.

        As in `minimize`, the error stands if `fun` now fails at the `refuges` too. So it does if no
        one problem is to blame.
        """
        answer = self._attempt(problems, x)
        if not isinstance(answer, Exception):
            return answer
        good = refuges()
        if (started := np.isfinite(good[:, 0])).any():
            self._read(self._call(problems[started], good[started]), good[started])
        f, g = np.full(len(x), np.nan), np.full_like(x, np.nan)
        if not self._isolate(problems, x, f, g):
            raise answer
        return f, g if self.gives_gradients else None

    def _isolate(self, problems: Array, x: Array, f: Array, g: Array) -> bool:
        """Bisect a batch that raised, and fill in what works. Whether a problem was to blame."""
        if len(x) == 1:
            self.errors += 1
            return True
        blamed = False
        for half in slice(len(x) // 2), slice(len(x) // 2, None):
            answer = self._attempt(problems[half], x[half])
            if not isinstance(answer, Exception):
                f[half], g[half] = answer
            elif not (blamed := self._isolate(problems[half], x[half], f[half], g[half])):
                break
        return blamed

    def _attempt(self, problems: Array, x: Array) -> Evaluation | Exception:
        try:
            returned = self._call(problems, x)
        except (ValueError, ArithmeticError) as error:
            self.error = error
            return error
        return self._read(returned, x)

    def _call(self, problems: Array, x: Array) -> Any:
        """Every call gets its own copies, so it may keep them or overwrite them."""

        def call(function: Callable[..., Any], point: Array) -> Any:
            return function(point, *(self.table.take(problems) if self.table else ()), *self.args)

        def complex_values(z: Array) -> Array:
            return _values(call(self.fun, z), z)

        returned = call(self.fun, x.astype(self.dtype))
        if self.complex_step:
            eps = float(np.finfo(self.dtype).eps)
            return returned, complex_step(complex_values, x.astype(self.dtype), eps)
        if self.jac:  # it may overwrite the array that `fun` returned
            return copy(returned), call(self.jac, x.astype(self.dtype))
        return returned

    def _read(self, returned: Any, x: Array) -> Evaluation:
        if not self.gives_gradients:
            return _values(returned, x), None
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise TypeError("with jac=True, fun must return the pair (values, gradients)")
        g = as_gradient(returned[1], x.shape, x.dtype, "the gradient")
        return _values(returned[0], x), np.require(g, float, ["C", "A"])


def _values(returned: Any, x: Array) -> Array:
    """One number for each row of `x`, in double precision."""
    if isinstance(returned, tuple) and len(returned) == 2 and np.ndim(returned[1]) == 2:
        raise TypeError("fun returned a pair; if that is (values, gradients), pass jac=True")
    f = as_numbers(returned, "the value of fun")
    if f.dtype.kind == "c" and x.dtype.kind != "c":
        raise TypeError("fun must return real numbers")
    if f.size != len(x) or f.squeeze().ndim > 1:
        raise ValueError(
            f"fun returned shape {f.shape} for an x of shape {x.shape}, but it must return one "
            f"value for each row: shape {(len(x),)}. What differs between problems goes in data"
        )
    return np.require(f.reshape(-1), complex if f.dtype.kind == "c" else float, ["C", "A"])
