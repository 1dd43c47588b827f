"""The user's tolerances, read once for every kind of run."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fastopt._input.options import Options

TOL = 1e-10  # the fall that is negligible, as a share of the level; its root is the step that is
AS_TOL = "ftol", "xtol", "xrtol"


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


def with_one_tol(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with the least of SciPy's tolerances on `fun` and on x as `tol`."""
    options = {key: value for key, value in given.items() if key not in AS_TOL}
    if tolerances := [given[key] for key in AS_TOL if given.get(key, 0) > 0]:
        options["tol"] = min(tolerances)
    return options
