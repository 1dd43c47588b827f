"""The user's tolerances, read once for every kind of run."""

from typing import NamedTuple

from fastopt._input.options import Options

TOL = 1e-10  # the fall that is negligible, as a share of the level; its root is the step that is


class Tolerances(NamedTuple):
    """`gtol` is None unless a bound on the gradient takes the place of the criterion."""

    tol: float = TOL
    gtol: float | None = None
    ftol: float = 0.0
    xtol: float = 0.0

    @classmethod
    def read(cls, options: Options, exact: bool) -> "Tolerances":
        """`tol` is the criterion's. A stochastic run has none, and 0 turns it off: it is `gtol`."""
        tol = options.get("tol")
        gtol = options.get("gtol", None if exact and tol else tol)
        return cls(tol or TOL, gtol, options.get("ftol", 0.0), options.get("xtol", 0.0))
