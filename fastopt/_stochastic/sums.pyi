from typing import Any

from fastopt._types import Array

class Sums:
    counts: list[int]
    origin: float
    steepest: float
    losses: Array
    gradients: Array
    squares: Array
    total: Array
    def __init__(self, x: Array, period: int) -> None: ...
    def load(self, saved: dict[str, Any]) -> None: ...
