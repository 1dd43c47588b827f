"""A test problem with an exact gradient and a known minimum."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]
Residuals = Callable[[NDArray[np.complex128]], ArrayLike]

_COMPLEX_STEP = 1e-100


@dataclass(frozen=True)
class Problem:
    """Minimise ``value_and_grad(x)[0]`` from ``x0``; its least value is ``minimum``.

    ``bounds``, if any, has a row of (lower, upper) for each variable.
    """

    name: str
    value_and_grad: Callable[[Array], tuple[float, Array]]
    x0: Array
    minimum: float = 0.0
    bounds: Array | None = None

    def rescaled(
        self, x_factor: float | Array = 1.0, f_factor: float = 1.0, offset: float = 0.0
    ) -> Problem:
        """The same problem in other units: ``f_factor * f(x / x_factor) + offset``.

        ``x_factor`` is positive: one number, or one for each variable.
        """
        g_factor = f_factor / x_factor

        def value_and_grad(x: Array) -> tuple[float, Array]:
            value, grad = self.value_and_grad(x / x_factor)
            return f_factor * value + offset, g_factor * grad

        minimum = f_factor * self.minimum + offset
        bounds = None if self.bounds is None else self.bounds * np.reshape(x_factor, (-1, 1))
        return Problem(self.name, value_and_grad, x_factor * self.x0, minimum, bounds)


def least_squares(name: str, residuals: Residuals, x0: ArrayLike, minimum: float = 0.0) -> Problem:
    """The sum of squared residuals, differentiated to rounding by the complex step.

    ``residuals`` maps an (n, k) array, one point in each column, to an (m, k) one, so that one
    call gives the whole Jacobian.
    """
    start = np.array(x0, dtype=np.float64)
    steps = 1j * _COMPLEX_STEP * np.eye(start.size)

    def value_and_grad(x: Array) -> tuple[float, Array]:
        with np.errstate(all="ignore"):  # a trial step may overflow: the optimizer's business
            r = np.asarray(residuals(x[:, None] + steps))
            values = r[:, 0].real
            return float(values @ values), 2 * values @ (r.imag / _COMPLEX_STEP)

    return Problem(name, value_and_grad, start, minimum)
