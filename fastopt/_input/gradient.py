"""Where the gradient comes from: `jac` and `diff_scheme`, read once for every kind of run."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastopt._input import checks
from fastopt._input.options import LIBRARIES, SCHEMES


class Gradient(NamedTuple):
    """What the user said of it. With nothing set, it comes from forward differences."""

    paired: bool = False  # whether `fun` returns it beside the value
    function: Callable[..., Any] | None = None
    scheme: str | None = None

    @classmethod
    def read(cls, jac: Any, scheme: Any, schemes: tuple[str, ...] = SCHEMES) -> "Gradient":
        """A `scheme` is another way to give `jac` a name, since SciPy passes none on."""
        scheme = scheme and checks.one_of(*schemes)("diff_scheme", scheme)
        if callable(jac):
            given = cls(function=checks.function("jac", jac))
        elif isinstance(jac, bool | np.bool_) and jac:
            given = cls(paired=True)
        else:
            given = cls(scheme=checks.one_of(*schemes)("jac", jac) if jac else scheme)
        if scheme and scheme != given.scheme:
            raise ValueError(f"jac and diff_scheme={scheme!r} each give the gradient; drop one")
        return given

    @property
    def is_given(self) -> bool:
        return self.paired or self.function is not None

    @property
    def library(self) -> str | None:
        """The one that is to differentiate `fun`."""
        return self.scheme if self.scheme in LIBRARIES else None
