from collections.abc import Callable

from fastopt._exact.storage import Stored

class LineSearch(Stored):
    def search(
        self,
        fun: Callable[[float], tuple[float, float]],
        step: float = 1,
        noise: float = 0,
        budget: int = 30,
    ) -> tuple[float | None, float]: ...
