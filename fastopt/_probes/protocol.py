"""How a measurement asks for evaluations: `f, g = yield x`, or `f = yield from value(x)`.

It never calls `fun` itself, so `minimize_many` can suspend it until the next vectorised call.
"""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeVar

from fastopt._types import Array

T = TypeVar("T")


class Value(NamedTuple):
    """A point at which the gradient is not needed."""

    x: Array


Probing = Generator[Array | Value, tuple[float, Any], T]


def value(x: Array) -> Probing[float]:
    return (yield Value(x))[0]


def answer(
    probing: Probing[T],
    evaluate: Callable[[Array], tuple[float, Array]],
    value: Callable[[Array], float],
) -> T:
    """Run a measurement to its end."""
    try:
        wanted = next(probing)
        while True:
            found = (value(wanted.x), None) if isinstance(wanted, Value) else evaluate(wanted)
            wanted = probing.send(found)
    except StopIteration as stop:
        result: T = stop.value
        return result
