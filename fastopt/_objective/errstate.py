"""A run silences NumPy's floating-point warnings, but not the errors that its caller asked for."""

from typing import Any

import numpy as np


def honouring(function: Any) -> Any:
    """`function`, under the present modes that neither warn nor ignore."""
    modes: Any = {
        kind: mode for kind, mode in np.geterr().items() if mode not in ("warn", "ignore")
    }
    return np.errstate(**modes)(function) if modes and function is not None else function
