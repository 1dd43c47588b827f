"""`jac="torch"`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from fastopt._input.box import Box
from fastopt._input.layout import Layout
from fastopt._objective.feeds import Feed
from fastopt._objective.libraries.bridge import Bridge, listed
from fastopt._types import Array


class Torch(Bridge):
    """PyTorch's products refuse mixed precisions, so data takes that of the largest parameter."""

    def __init__(
        self,
        fun: Callable[..., Any],
        layout: Layout,
        feed: Feed,
        args: tuple[Any, ...],
        box: Box | None,
    ) -> None:
        largest = max(layout.leaves, key=lambda leaf: math.prod(leaf.shape))
        self.real = getattr(torch, np.finfo(largest.dtype).dtype.name)
        self.first = True
        self.remedy = "make x0 float64" if self.real is torch.float32 else ""
        super().__init__(fun, layout, feed, args, box)

    @staticmethod
    def adopt(array: Array) -> Any:
        return torch.from_numpy(array if array.flags.carray else array.copy())

    @staticmethod
    def stacked(values: Any) -> Any:
        return torch.hstack([torch.as_tensor(part).ravel() for part in listed(values)])

    @staticmethod
    def jacobian(function: Callable[[Any], Any], x: Any) -> Any:
        columns = torch.eye(len(x), dtype=x.dtype)
        return torch.column_stack(
            [torch.autograd.functional.jvp(function, x, v)[1] for v in columns]
        )

    def convert(self, array: Any) -> Any:
        return self._cast(array) if isinstance(array, torch.Tensor) else super().convert(array)

    def adopt_data(self, array: Array) -> Any:
        return self._cast(self.adopt(super().adopt_data(array)))

    def adopt_sparse(self, matrix: Any) -> Any:
        entries = matrix.tocoo()
        places, values = np.array(entries.coords, np.int64), self.adopt_data(entries.data)
        values = values if values.is_complex() else values.to(self.real)
        return torch.sparse_coo_tensor(places, values, entries.shape, check_invariants=False)

    def differentiate(self, x: Array, batch: tuple[Any, ...]) -> tuple[Any, Array]:
        leaves = self.layout.split(x)
        tensors = [torch.from_numpy(leaf).requires_grad_() for leaf in leaves]
        with torch.enable_grad():
            value = self.loss(tensors, *batch, *self.constants)
            found: Any = [None] * len(leaves)
            if getattr(value, "requires_grad", False):
                real = value.real if value.is_complex() else value
                found = torch.autograd.grad(real, tensors, allow_unused=True)
        value = value.item() if isinstance(value, torch.Tensor) else value
        # Later on, a constant may stand for a point that is out of bounds.
        if self.first and all(g is None for g in found) and np.isfinite(value):
            raise TypeError(
                "PyTorch cannot trace the value of fun back to x. Compute it from the tensors in "
                "x, with no .item(), .detach(), NumPy or inference_mode. For a Module, use "
                "torch.func.functional_call(module, x, inputs)."
            )
        self.first = False
        gradients = [
            np.zeros_like(leaf) if g is None else g.to_dense().numpy(force=True)
            for leaf, g in zip(leaves, found, strict=True)
        ]
        return value, self.layout.join(gradients, "jac")

    def _cast(self, tensor: Any) -> Any:
        if tensor.dtype is self.real:
            return tensor
        if tensor.is_complex():
            return tensor.to(self.real.to_complex())
        return tensor.to(self.real) if tensor.is_floating_point() else tensor


BRIDGE = Torch
