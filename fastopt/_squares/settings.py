"""Reads the options that `least_squares` and `curve_fit` share, with SciPy's errors."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fastopt._input import checks
from fastopt._input.box import Box
from fastopt._input.options import SCHEMES
from fastopt._squares.losses import Loss, read_loss
from fastopt._types import Array

FTOL = 1e-12  # the share of the cost that the Gauss–Newton step may still promise
TR_OPTIONS = "atol", "btol", "conlim", "maxiter", "show", "regularize"


class Settings:
    """The class's attributes are the defaults, so that an option that is not given costs nothing.

    `scheme` names the differences, and is None if the Jacobian is exact. `budget` is of points;
    those of differences count only if `probes_count`.
    """

    ftol, xtol, gtol, noise = FTOL, 0.0, 0.0, 0.0
    minpack = probes_count = False
    box: Box | None = None
    scales: Array | None = None
    shares: Array | None = None
    scheme: str | None = "2-point"
    loss: Loss | None = None
    jac: Any = None  # a function, "cs" or a library
    sparsity: Any = None
    tr_solver: str | None = None
    tr_options: Mapping[str, Any] = {}
    workers: Any = None
    callback: Callable[..., Any] | None = None
    verbose = 0
    budget, budget_name = 0, "max_nfev"

    def __init__(
        self, n: int, method: Any, jac: Any, box: Box | None, given: dict[str, Any]
    ) -> None:
        """`given` has the other arguments of `least_squares`, where None is the default."""
        if method != "trf":
            self.minpack = _method("method", method) == "lm"
        if callable(jac):
            self.jac, self.scheme = checks.function("jac", jac), None
        elif jac is not None and (name := _scheme("jac", jac)) != "2-point":
            self.jac, self.scheme = (None, name) if name == "3-point" else (name, None)
        self.box, self.budget = box, 1000 + 100 * n
        self._read(n, {name: value for name, value in given.items() if value is not None})
        if self.sparsity is not None and self.jac in (None, "cs"):
            # No factorisation shows how near a sparse J is to singular, so it must be accurate.
            self.jac, self.scheme = None, "3-point"
        if self.minpack and (box or self.loss or self.sparsity is not None):
            refused = "bounds" if box else "a robust loss" if self.loss else "jac_sparsity"
            raise ValueError(f"as in SciPy, method='lm' does not take {refused}; leave it out")

    def _read(self, n: int, given: dict[str, Any]) -> None:
        for name, value in given.items():
            if name == "f_scale":
                continue
            if name in ("ftol", "xtol", "gtol"):
                setattr(self, name, checks.nonnegative(name, value))
            elif name in ("max_nfev", "maxfev"):
                self.budget, self.budget_name = checks.whole(1)(name, value), name
                self.probes_count = self.minpack and name == "maxfev"
            elif name == "loss":
                self.loss = read_loss(value, given.get("f_scale", 1.0))
            elif name == "x_scale":
                is_default = isinstance(value, str) and value == "jac"
                self.scales = None if is_default else 1 / _positive(name, value, n)
            elif name == "diff_step":
                self.shares = _positive(name, value, n)
            elif name == "jac_sparsity":
                self.sparsity = value
            elif name in _CHECKS:
                setattr(self, name, _CHECKS[name](name, value))
            else:
                raise TypeError(f"unknown option {name!r}. {checks.suggest(name, OPTIONS)}")
        if (self.xtol or self.gtol) and "ftol" not in given:
            self.ftol = 0.0


def _positive(name: str, value: Any, n: int) -> Array:
    array = np.asarray(value)
    if array.dtype.kind not in "iuf" or not ((array > 0) & (array < np.inf)).all():
        raise ValueError(f"{name} must be positive numbers, not {value!r}")
    if array.shape not in ((), (n,)):
        raise ValueError(f"{name} has shape {array.shape}, but the parameters have shape {(n,)}")
    return np.full(n, array, float)


def _tr_options(name: str, value: Any) -> dict[str, Any]:
    for key in set(value) - set(TR_OPTIONS):
        raise TypeError(f"unknown key {key!r} in {name}. {checks.suggest(key, TR_OPTIONS)}")
    return dict(value)


_method = checks.one_of("trf", "dogbox", "lm")
_scheme = checks.one_of(*(name for name in SCHEMES if name != "spsa"))
_CHECKS: dict[str, checks.Check] = {
    "tr_solver": checks.one_of("exact", "lsmr"),
    "tr_options": _tr_options,
    "workers": checks.workers,
    "callback": checks.function,
    "verbose": lambda name, value: checks.whole(0, 2)(name, +value),
}
OPTIONS = ["ftol", "xtol", "gtol", "max_nfev", "maxfev", "loss", "f_scale", "x_scale", "diff_step"]
OPTIONS += ["jac_sparsity", *_CHECKS]
