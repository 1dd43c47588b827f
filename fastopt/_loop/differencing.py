"""Reads `eps`, which is a step of finite differences to SciPy, and an epsilon to Adam."""

import warnings
from typing import Any

from fastopt._input.differencing import check_step
from fastopt._input.gradient import Gradient
from fastopt._input.options import Options
from fastopt._methods import configure


def read_eps(given: dict[str, Any], gradient: Gradient, method: Any) -> None:
    if gradient.is_given or gradient.library or "eps" not in given:
        return
    method = configure(method, {}, Options)[0]
    if method.quasi_newton and gradient.scheme != "spsa":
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
