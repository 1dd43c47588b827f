from collections.abc import Callable

from fastopt._input.box import Box
from fastopt._types import Array

def differentiate(
    value_at: Callable[[int, float, bool], float],
    x: Array,
    f: float,
    box: Box | None,
    scale: Array,
    central: bool,
    precision: float,
    level: float | None,
    noise: float,
    prepare: Callable[[list[tuple[int, float]]], None] | None = None,
) -> Array: ...
