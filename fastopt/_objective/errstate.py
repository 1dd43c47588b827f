"""A run silences NumPy's floating-point warnings, but not the errors that its caller asked for."""

from typing import Any

import numpy as np

from fastopt._objective.binding import Compiled


def honouring(function: Any) -> Any:
    """`function`, under the present modes that neither warn nor ignore."""
    modes: Any = {
        kind: mode for kind, mode in np.geterr().items() if mode not in ("warn", "ignore")
    }
    if not (modes and callable(function)) or isinstance(function, Compiled):
        return function
    return np.errstate(**modes)(function)
