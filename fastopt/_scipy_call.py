"""SciPy's names for its methods, and the options that it documents for each."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from fastopt._input.gradient import Gradient
from fastopt._input.layout import Layout
from fastopt._input.tolerances import with_one_tol
from fastopt._methods import Method
from fastopt._types import Tree

HANDED_BACK = "nelder-mead", "powell", "cobyla", "cobyqa"  # they use no gradient

_TRUST_REGION = "initial_trust_radius max_trust_radius eta inexact subproblem_maxiter"
# The options that tune the insides of another algorithm, and are ignored.
IGNORED = {
    "bfgs": "c1 c2 hess_inv0",
    "cg": "c1 c2",
    "newton-cg": "c1 c2",
    "l-bfgs-b": "iprint maxls",
    "tnc": "scale offset mesg_num maxCGit eta stepmx accuracy minfev rescale",
    "slsqp": "iprint",
    "trust-constr": (
        "barrier_tol sparse_jacobian initial_constr_penalty initial_tr_radius "
        "initial_barrier_parameter initial_barrier_tolerance factorization_method"
    ),
    **dict.fromkeys(["dogleg", "trust-ncg", "trust-krylov", "trust-exact"], _TRUST_REGION),
}
RENAMED = {"maxfun": "maxfev", "maxcor": "memory", "verbose": "disp"}


def is_handed_back(method: Any) -> bool:
    """Whether SciPy runs it. It calls a custom method too."""
    if isinstance(method, str):
        return method.lower() in HANDED_BACK
    return callable(method) and not isinstance(method, Method | type)


def scipys_name(method: Any) -> str | None:
    """That of one of its gradient methods, in lower case."""
    return method.lower() if isinstance(method, str) and method.lower() in IGNORED else None


def translated(name: str, given: Mapping[str, Any], gradient: Gradient, x0: Tree) -> dict[str, Any]:
    """The options under fastopt's names. To SciPy, a negative number means the default."""
    ignored = [
        *IGNORED[name].split(),
        "norm",
        *["eps"] * (gradient.is_given or bool(gradient.library)),
    ]
    options = {RENAMED.get(key, key): value for key, value in given.items() if key not in ignored}
    for budget in options.keys() & {"maxiter", "maxfev"}:
        if isinstance(options[budget], Real) and math.isfinite(options[budget]):
            options[budget] = max(math.ceil(options[budget]), int(budget == "maxfev"))
    if "disp" in options:
        options["disp"] = (
            isinstance(options["disp"], Real | np.bool_) and float(options["disp"]) > 0
        )
    if options.get("gtol", 0) < 0:
        del options["gtol"]
    elif "gtol" in options and (norm := given.get("norm", math.inf)) < math.inf and norm > 0:
        options["gtol"] /= Layout(x0).size ** (
            1 / norm
        )  # then that norm of the gradient is under it too
    return with_one_tol(options)
