"""Reads the arguments whose meaning depends on whether `fun` has a gradient."""

import warnings
from typing import Any

from fastopt._input.differencing import check_step
from fastopt._input.options import DIFFERENCES, LIBRARIES, Options
from fastopt._methods import configure
from fastopt._objective.binding import Compiled


def read_differencing(given: dict[str, Any], fun: Any, jac: Any, method: Any) -> None:
    """Make `diff_scheme` say whether the run is SPSA, and give SciPy's `eps` its meaning."""
    own = jac is True or callable(jac) or isinstance(fun, Compiled)
    scheme = str(given.get("diff_scheme") or jac or DIFFERENCES[0]).lower()
    if scheme == "spsa" and own:
        raise ValueError("'spsa' is for a fun with no gradient, but this one has its own")
    if scheme == "spsa":
        given["diff_scheme"] = scheme
    if own or not callable(fun) or scheme in LIBRARIES or "eps" not in given:
        return
    method = configure(method, {}, Options)[0]
    if method.quasi_newton and scheme != "spsa":
        given.setdefault("finite_diff_rel_step", check_step("eps", given.pop("eps")))
        return
    meaning = "the method's own epsilon, as in Adam(eps=...)"
    if not hasattr(method, "eps"):
        del given["eps"]
        meaning = "ignored"
    warnings.warn(
        f"eps is {meaning}. For the step of finite differences, give finite_diff_rel_step",
        RuntimeWarning,
        stacklevel=3,
    )
