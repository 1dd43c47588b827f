from collections.abc import Callable
from typing import Any

from fastopt._squares.losses import Loss
from fastopt._types import Array

class Point:
    values: Array
    residuals: Array
    weights: Array | None
    cost: float
    @property
    def gains(self) -> Array | float: ...

class Residuals:
    y: Array | None
    weights: Array | None
    loss: Loss | None
    m: int
    precision: float
    calls: int
    prepare: Callable[[list[Array]], None] | None
    refuge: Array | None
    def __init__(
        self,
        fun: Callable[..., Any],
        arguments: tuple[Any, ...],
        spread: bool = False,
        y: Array | None = None,
        weights: Array | None = None,
        loss: Loss | None = None,
    ) -> None: ...
    def values(self, x: Array) -> Array: ...
    def plain(self, point: Point) -> Array: ...
    def at(self, x: Array) -> Point: ...
