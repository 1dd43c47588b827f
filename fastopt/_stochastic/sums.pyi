from typing import Any

from fastopt._types import Array

class Sums:
    counts: list[int]
    origin: float
    losses: Array
    gradients: Array
    squares: Array
    def __init__(self, x: Array, period: int) -> None: ...
    def load(self, saved: dict[str, Any]) -> None: ...
