from fastopt._squares.answers import Answers
from fastopt._squares.curves import Curves
from fastopt._squares.settings import Settings
from fastopt._types import Array

class Lanes:
    live: int
    finished: int
    def __init__(
        self,
        settings: Settings,
        curves: Curves,
        answers: Answers,
        most: int,
        absolute: bool,
        precision: float,
        threads: int,
    ) -> None: ...
    def load(
        self,
        y: Array,
        weights: Array | None,
        points: Array,
        starts: Array,
        lower: Array,
        upper: Array,
    ) -> None: ...
    def admit(self) -> bool: ...
    def ask(self) -> tuple[Array, list[int]]: ...
    def plain(self, values: Array) -> tuple[Array, Array, Array]: ...
    def tell(
        self, values: list[Array], residuals: Array | None = None, weights: Array | None = None
    ) -> None: ...
    def abandon(self) -> None: ...
