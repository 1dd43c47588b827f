from collections.abc import Callable

from fastopt._run.descent import Descent
from fastopt._run.records import Tally
from fastopt._types import Array

class Stochastic(Descent):
    window: Tally
    x0: Array
    forgiving: bool
    spoiled: bool
    observer: Callable[[float, Array], None] | None
    def retune(self, rate: float, x: Array | None) -> None: ...
