"""Pictures of runs and of fits. They need matplotlib, which comes with the `plot` extra."""

from fastopt.plot._fit import fit
from fastopt.plot._runs import history, paths

__all__ = ["fit", "history", "paths"]
