from collections.abc import Callable, Sequence
from typing import Any

from fastopt._kernels.stepper import Stepper
from fastopt._types import Array

def is_direct(array: Array) -> bool: ...

class InPlace:
    def __init__(
        self,
        stepper: Stepper,
        arrays: list[Array],
        extents: Array,
        conform: Callable[[int, Any], tuple[Array | None, Array]],
        check_finite: bool,
    ) -> None: ...
    def step(self, gradients: Sequence[Any], rate: float) -> None: ...
