"""A run silences NumPy's floating-point warnings, but not the errors that its caller asked for."""

from typing import Any

import numpy as np

SILENCED = {"warn", "ignore"}


def honouring(function: Any) -> Any:
    """`function`, under the present modes that neither warn nor ignore."""
    present = np.geterr()
    if function is None or SILENCED.issuperset(present.values()):
        return function
    modes: Any = {kind: mode for kind, mode in present.items() if mode not in SILENCED}
    return np.errstate(**modes)(function)
