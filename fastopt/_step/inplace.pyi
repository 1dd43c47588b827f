from collections.abc import Callable, Sequence
from typing import Any

from fastopt._step.elementwise import Elementwise
from fastopt._step.rate import GradientRate
from fastopt._types import Array

def is_direct(array: Array) -> bool: ...

class InPlace:
    control: GradientRate | None
    def __init__(
        self,
        direction: Elementwise,
        arrays: list[Array],
        extents: Array,
        conform: Callable[[int, Any], tuple[Array | None, Array]],
        check_finite: bool,
    ) -> None: ...
    def step(self, gradients: Sequence[Any], rate: float) -> None: ...
    def snapshot(self) -> dict[str, dict[str, Any]]: ...
    def set_lr(self, rates: Sequence[float], control: GradientRate | None = None) -> None: ...
