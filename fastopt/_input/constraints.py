"""Reads constraints in SciPy's three forms."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint, NonlinearConstraint, OptimizeWarning

from fastopt._input import checks
from fastopt._input.arrays import as_numbers
from fastopt._input.options import DIFFERENCES, LIBRARIES
from fastopt._input.table import as_csr
from fastopt._types import Array


class Constraint(NamedTuple):
    """`lower <= fun(x, *args) <= upper`. A linear one has no `fun`, and its matrix as `jac`."""

    name: str
    fun: Callable[..., Any] | None
    jac: Any  # a function, or else a name or None
    args: tuple[Any, ...]
    lower: Array
    upper: Array


def read_constraints(given: Any, size: int) -> list[Constraint]:
    """For so many real variables."""
    if isinstance(given, Mapping | LinearConstraint | NonlinearConstraint):
        given = [given]
    if given is not None and not np.iterable(given):
        raise TypeError(f"constraints must be a constraint or a list of them, not {given!r}")
    items = enumerate(() if given is None else given)
    return [_read(item, f"constraints[{k}]", size) for k, item in items]


def _read(item: Any, name: str, size: int) -> Constraint:
    if isinstance(item, Mapping):
        return _read_dict(item, name)
    if not isinstance(item, LinearConstraint | NonlinearConstraint):
        raise TypeError(
            f"{name} must be a dict, a LinearConstraint or a NonlinearConstraint, not {item!r}"
        )
    lower, upper = (
        as_numbers(side, f"a limit of {name}").astype(float) for side in (item.lb, item.ub)
    )
    if np.any(item.keep_feasible):
        message = f"keep_feasible is ignored in {name}: only bounds hold at every evaluation"
        warnings.warn(message, OptimizeWarning, stacklevel=6)
    if isinstance(item, NonlinearConstraint):
        fun = checks.function(f"{name}.fun", item.fun)
        return Constraint(name, fun, _read_jac(item.jac, f"{name}.jac"), (), lower, upper)
    is_sparse = sparse.issparse(item.A)
    A = sparse.csr_array(as_csr(item.A, name)) if is_sparse else as_numbers(item.A, name)
    if A.shape[1:] != (size,):
        raise ValueError(f"{name} has a matrix of shape {A.shape}, but x has {size} entries")
    if not np.isfinite(A.data if is_sparse else A).all():
        raise ValueError(f"the matrix of {name} holds NaN or infinity")
    return Constraint(name, None, A.astype(float, copy=False), (), lower, upper)


def _read_dict(item: Mapping[str, Any], name: str) -> Constraint:
    kind = item.get("type")
    if not (isinstance(kind, str) and kind.lower() in ("eq", "ineq")):
        raise ValueError(f"{name} needs a 'type' of 'eq' or 'ineq', not {kind!r}")
    if "fun" not in item:
        raise ValueError(f"{name} has no 'fun'")
    args = item.get("args", ())
    return Constraint(
        name,
        checks.function(f"{name}['fun']", item["fun"]),
        _read_jac(item.get("jac"), f"{name}['jac']"),
        tuple(args) if isinstance(args, tuple | list) else (args,),
        np.zeros(()),
        np.array(0.0 if kind.lower() == "eq" else np.inf),
    )


def _read_jac(jac: Any, name: str) -> Any:
    return (
        jac if jac is None or callable(jac) else checks.one_of(*DIFFERENCES, *LIBRARIES)(name, jac)
    )
