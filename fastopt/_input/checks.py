"""Checks on single option values. Each takes the name and the value, and returns it clean."""

import difflib
import inspect
import math
import numbers
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Check = Callable[[str, Any], Any]


class Default(float):
    """A hyper-parameter that the user left out. Without an `lr`, fastopt may adapt it."""


def suggest(name: object, valid: Iterable[str]) -> str:
    """A sentence that names the nearest valid name, or all of them."""
    names, typed = list(valid), str(name).lower()
    swapped = [other for other in names if sorted(other) == sorted(typed)]
    nearest = swapped or difflib.get_close_matches(typed, names, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names)}."


def number(name: str, value: Any) -> float:
    if getattr(value, "shape", None) in ((), (1,)):  # of NumPy, JAX or PyTorch
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return value if isinstance(value, Default) else float(value)


def within(wanted: str, holds: Callable[[float], bool]) -> Callable[[str, Any], float]:
    def check(name: str, value: Any) -> float:
        clean = number(name, value)
        if not holds(clean):
            raise ValueError(f"{name} must be {wanted}, not {value!r}")
        return clean

    return check


nonnegative = within("finite and at least 0", lambda v: 0 <= v < math.inf)
positive = within("finite and above 0", lambda v: 0 < v < math.inf)
limit = within("above 0", lambda v: v > 0)
duration = within("at least 0", lambda v: v >= 0)
memory = within("at least 0 and below 1", lambda v: 0 <= v < 1)
share = within("between 0 and 1", lambda v: 0 <= v <= 1)

UNLIMITED = sys.maxsize // 2


def whole(least: int, most: float = math.inf) -> Callable[[str, Any], int]:
    check = within(
        f"a whole number, at least {least}" + f" and at most {most}" * (most < math.inf),
        lambda v: least <= v <= most and (v.is_integer() or v == math.inf),
    )
    return lambda name, value: int(min(check(name, value), UNLIMITED))


def workers(name: str, value: Any) -> Any:
    return value if callable(value) or value == -1 else whole(1)(name, value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, numbers.Integral | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def betas(name: str, value: Any) -> tuple[float, float]:
    if np.shape(value) != (2,):
        raise ValueError(f"{name} must be a pair of numbers, not {value!r}")
    return memory(f"{name}[0]", value[0]), memory(f"{name}[1]", value[1])


def coefficients(name: str, value: Any) -> tuple[float, ...]:
    if np.shape(value) != (3,):
        raise ValueError(f"{name} must be three numbers, not {value!r}")
    return tuple(within("finite", math.isfinite)(f"{name}[{k}]", value[k]) for k in range(3))


def by_key(name: str, value: Any) -> Any:
    """A number, or dicts, lists and tuples of numbers and None."""

    def inner(key: Any, item: Any) -> Any:
        return None if item is None else by_key(f"{name}[{key!r}]", item)

    if isinstance(value, Mapping):
        return {key: inner(key, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [inner(key, item) for key, item in enumerate(value)]
    return nonnegative(name, value)


def one_of(*choices: str) -> Callable[[str, Any], str]:
    def check(name: str, value: Any) -> str:
        if not isinstance(value, str) or value.lower() not in choices:
            raise ValueError(f"unknown {name} {value!r}. {suggest(value, choices)}")
        return value.lower()

    return check


def function(name: str, value: Any) -> Any:
    if not callable(value):
        raise TypeError(f"{name} must be a function, not {type(value).__name__}")
    return value or partial(value)  # an empty list that records its calls must not pass for None


def signature(function: Callable[..., Any]) -> inspect.Signature | None:
    """None for one that has none, as some built-in functions do. No annotation is evaluated."""
    try:
        if sys.version_info >= (3, 14):
            from annotationlib import Format

            return inspect.signature(function, annotation_format=Format.FORWARDREF)
        return inspect.signature(function)
    except ValueError:
        return None


def path(name: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} must be a file's path, not {value!r}")
    return Path(value).expanduser().resolve()
