"""Every option's name, type and check, stated once."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from os import PathLike
from typing import Annotated, Any, Literal, TypedDict, cast, get_type_hints

import numpy as np

from fastopt._input import checks
from fastopt._input.differencing import check_step
from fastopt._state import State

Nested = float | Mapping[Any, Any] | Sequence[Any]  # a number, or one for each array
ByKey = Annotated[Nested, checks.by_key]
Flag = Annotated[bool, checks.flag]
NonNegative = Annotated[float, checks.nonnegative]
Memory = Annotated[float, checks.memory]
Count = Annotated[int, checks.whole(1)]

DEFAULT_BATCH_SIZE = 128
DEFAULT_STEPS = 20_000
DIFFERENCES = ("2-point", "3-point", "cs")
LIBRARIES = ("jax", "torch", "autograd")
SCHEMES = (*DIFFERENCES, "spsa", *LIBRARIES)


class MethodOptions(TypedDict, total=False):
    """Hyper-parameters, for editors. A method takes the fields of its class, listed here or not."""

    lr: Annotated[Nested | Literal["auto"], checks.by_key]  # "auto": Optimizer
    weight_decay: ByKey
    adam_eps: Annotated[float, checks.positive]
    alpha: Memory
    amsgrad: Flag
    betas: Annotated[tuple[float, float], checks.betas]
    centered: Flag
    dampening: Annotated[float, checks.share]
    eps: Annotated[float, checks.positive]
    initial_accumulator_value: NonNegative
    lr_decay: NonNegative
    momentum: Memory
    momentum_decay: NonNegative
    nesterov: Flag
    ns_coefficients: Annotated[tuple[float, float, float], checks.coefficients]
    ns_steps: Annotated[int, checks.whole(1, 99)]
    rho: Memory
    memory: Count


class StepOptions(MethodOptions, total=False):
    """What `minimize` and `Optimizer` share."""

    schedule: str | Callable[..., float]
    maxiter: Annotated[int, checks.whole(0)]
    clip_norm: Annotated[float, checks.limit]
    l1: ByKey
    threads: Count
    state: State


class OptimizerOptions(StepOptions, total=False):
    """The options of `Optimizer`."""

    bounds: Any
    check_finite: Flag


class Options(StepOptions, total=False):
    """The options of `minimize`."""

    data: Any
    batch_size: Count
    epochs: Count
    sampling: Annotated[str, checks.one_of("shuffle", "random", "sequential")]
    batches: Iterable[Any] | Callable[[np.random.Generator], Any]
    rng: Any
    diff_scheme: Annotated[str, checks.one_of(*SCHEMES)]
    finite_diff_rel_step: Annotated[Any, check_step]
    workers: Annotated[int | Callable[..., Any], checks.workers]
    maxfev: Count
    maxtime: Annotated[float, checks.duration]
    polish: Flag
    hess_inv: Flag
    tol: NonNegative
    gtol: NonNegative
    ftol: NonNegative
    xtol: NonNegative
    validation: Annotated[Callable[[Any], float], checks.function]
    patience: Count
    checkpoint: Annotated[str | PathLike[str], checks.path]
    checkpoint_every: Annotated[float, checks.duration]
    resume: Flag
    disp: Flag
    return_all: Flag
    comm: Any


class ManyOptions(TypedDict, total=False):
    """The options of `minimize_many`."""

    method: Any
    memory: int
    l1: float
    diff_scheme: str
    batch_size: int
    maxiter: int
    maxfev: int
    maxtime: float
    tol: float
    gtol: float
    hess_inv: bool
    threads: int
    disp: bool
    options: Mapping[str, Any]


def _annotated(hints: Mapping[str, Any]) -> dict[str, checks.Check]:
    return {
        name: hint.__metadata__[0] for name, hint in hints.items() if hasattr(hint, "__metadata__")
    }


CHECKS = _annotated(
    get_type_hints(Options, include_extras=True)
    | get_type_hints(OptimizerOptions, include_extras=True)
)

# What other libraries call them.
FOREIGN = {
    "learning_rate": "lr",
    "step_size": "lr",
    "stepsize": "lr",
    "eta0": "lr",
    "epsilon": "eps",
    "b1": "betas",
    "b2": "betas",
    "seed": "rng",
    "random_state": "rng",
    "shuffle": "sampling",
    "verbose": "disp",
    "maxfun": "maxfev",
    "maxcor": "memory",
}


@cache
def field_checks(kind: type) -> dict[str, checks.Check]:
    """A method's checks: that of a field's annotation, such as `Memory`, or else of its name."""
    hints = get_type_hints(kind, include_extras=True)
    named = {name: CHECKS[name] for name in MethodOptions.__annotations__ if name in hints}
    return named | _annotated(hints)


def merged(options: Mapping[str, Any], keywords: Mapping[str, Any], tol: Any) -> dict[str, Any]:
    """All the options that were given. None means left out."""
    given = {name: value for name, value in keywords.items() if value is not None}
    for name, value in options.items():
        if value is not None and given.setdefault(name, value) is not value:
            raise TypeError(f"{name} is given both as a keyword and in options")
    if tol is not None:
        given.setdefault("tol", tol)
    return given


@cache
def _general(table: Any) -> list[str]:
    """Its options that are no method's own."""
    return [name for name in table.__annotations__ if name not in MethodOptions.__annotations__]


def checked(given: Mapping[str, Any], table: Any, method: str, fields: list[str]) -> Options:
    """Clean values for the options of `table`. The method checks its `fields` itself.

    None means left out.
    """
    hyper = MethodOptions.__annotations__
    valid = [*fields, *_general(table)]
    clean = {}
    for name, value in given.items():
        if value is None:
            continue
        if name in hyper and name not in valid:
            raise TypeError(f"{method} has no option {name!r}; its options are {', '.join(fields)}")
        if name not in valid:
            hint = checks.suggest(FOREIGN.get(name, name), valid)
            if name in ("sample_weight", "sample_weights", "weights", "class_weight"):
                hint = "Weights go with their rows, as in data=(X, y, weights)."
            raise TypeError(f"unknown option {name!r}. {hint}")
        clean[name] = CHECKS[name](name, value) if name in CHECKS and name not in fields else value
    return cast(Options, clean)
