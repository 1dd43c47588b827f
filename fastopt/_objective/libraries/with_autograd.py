"""`jac="autograd"`."""

from typing import Any

import autograd
import numpy as np

from fastopt._objective.libraries.bridge import Bridge
from fastopt._types import Array


class Autograd(Bridge):
    def adopt_sparse(self, matrix: Any) -> Any:
        return matrix.toarray()  # autograd has no sparse products

    def differentiate(self, leaves: list[Array], batch: tuple[Any, ...]) -> tuple[Any, list[Array]]:
        pull_back, value = autograd.make_vjp(self.loss)(leaves, *batch, *self.constants)
        return value, [np.conj(g) for g in pull_back(np.ones_like(value))]


BRIDGE = Autograd
