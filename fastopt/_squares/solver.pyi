from collections.abc import Callable

from fastopt._exact.verdict import Verdict
from fastopt._squares.jacobian import Jacobian
from fastopt._squares.residuals import Point
from fastopt._squares.settings import Settings
from fastopt._types import Array

LEVEL: float

class Solver:
    jacobian: Jacobian
    here: Point
    x: Array
    anchor: Array
    anchor_cost: float
    nfev: int
    njev: int
    nit: int
    spent: int
    noise: float
    verdict: Verdict
    is_exact: bool
    variables: Array
    def __init__(
        self, jacobian: Jacobian, settings: Settings, x: Array, here: Point, budget: int
    ) -> None: ...
    def run(self, watch: Callable[[Solver], bool] | None = None) -> None: ...
    def invert(self, weights: Array | None = None) -> Array | None: ...
