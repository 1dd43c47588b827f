"""The step of finite differences, where the user gives one."""

from typing import Any, NamedTuple

import numpy as np

from fastopt._types import Array


class GivenStep(NamedTuple):
    """The user's difference step: one number, or one for each variable."""

    size: Array
    relative: bool

    @property
    def name(self) -> str:
        return "finite_diff_rel_step" if self.relative else "eps"


def check_step(name: str, value: Any) -> GivenStep:
    if isinstance(value, GivenStep):
        return value
    size = np.asarray(value)
    if size.dtype.kind not in "iuf":
        raise TypeError(f"{name} must be a number or an array of numbers, not {value!r}")
    if not (size.size and np.isfinite(size).all() and (size > 0).all()):
        raise ValueError(f"{name} must be finite and above 0, not {value!r}")
    return GivenStep(size.astype(float).ravel(), name != "eps")
