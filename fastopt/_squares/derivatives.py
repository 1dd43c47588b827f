"""Jacobians that are not from differences: the user's, the complex step's or a library's."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from fastopt._input.arrays import as_numbers
from fastopt._input.box import Box
from fastopt._input.jacobians import as_jacobian
from fastopt._input.layout import Layout
from fastopt._objective.differences import complex_step
from fastopt._objective.feeds import Feed
from fastopt._objective.libraries import bridge_to
from fastopt._types import Array

Flat = Callable[[Array], Any]  # a function of the flat x


class Given:
    """The user's `jac`. The first call shows whether it is dense, and is not made twice.

    With `dense`, it is made so.
    """

    def __init__(self, jac: Flat, layout: Layout, m: int, x: Array, dense: bool) -> None:
        self.jac, self.layout, self.shape, self.dense = jac, layout, (m, x.size), dense
        self.first: tuple[bytes, Any] | None = None
        matrix = self(x.copy())
        self.first, self.is_dense = (x.tobytes(), matrix), isinstance(matrix, np.ndarray)

    def __call__(self, x: Array) -> Any:
        first, self.first = self.first, None
        if first and first[0] == x.tobytes():
            return first[1]
        found = self.jac(x)
        if (isinstance(found, np.ndarray) and found.ndim > 2) or isinstance(found, LinearOperator):
            if found.shape != self.shape:
                raise ValueError(f"jac has shape {found.shape}, but it must have {self.shape}")
        else:
            found = as_jacobian(found, self.shape[0], self.layout, "jac")
        return found @ np.eye(x.size) if self.dense and not isinstance(found, np.ndarray) else found


def by_complex_step(fun: Flat) -> Flat:
    return lambda x: complex_step(lambda z: np.asarray(fun(z)), x, sys.float_info.epsilon)


def by_library(
    library: str, fun: Callable[..., Any], layout: Layout, args: tuple[Any, ...], box: Box | None
) -> tuple[Flat, Flat]:
    """The values and the Jacobian of `fun(x, *args)`, which takes the library's arrays."""
    bridge = bridge_to(library)(fun, layout, Feed(), args, box)

    def flat(x: Any) -> Any:
        tree = layout.form.build(x[leaf.place].reshape(leaf.shape) for leaf in layout.leaves)
        return fun(tree, *bridge.constants)

    def adopted(x: Array) -> Any:
        return bridge.adopt(bridge.inside(layout.flatten(layout.unflatten(x), "x")))

    def jacobian(x: Array) -> Array:
        found = bridge.jacobian(lambda at: bridge.stacked(flat(at)), adopted(x))
        return as_numbers(found, "the Jacobian")

    return lambda x: flat(adopted(x)), jacobian


def in_library(library: str, f: Callable[..., Any], xdata: Any) -> tuple[Callable[..., Any], Any]:
    """A model of the library's arrays as one of NumPy's parameters, and its `xdata`."""
    bridge = bridge_to(library)(f, Layout(0.0), Feed(), (xdata,), None)

    def model(xdata: Any, *parameters: Array) -> Any:
        return f(xdata, *(bridge.adopt(np.array(parameter)) for parameter in parameters))

    return model, bridge.constants[0]
