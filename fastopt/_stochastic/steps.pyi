from fastopt._run.descent import Descent
from fastopt._run.records import Tally
from fastopt._step.distance import Distance
from fastopt._stochastic.sums import Sums
from fastopt._stochastic.whitening import Whitening
from fastopt._types import Array

class Stochastic(Descent):
    window: Tally
    x0: Array
    distance: Distance | None
    whitening: Whitening | None
    spoiled: bool
    was_exact: bool
    sums: Sums | None
    def start_from(self, x0: Array) -> None: ...
    def retune(self, cap: float, x: Array | None) -> None: ...
