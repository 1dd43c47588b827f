from fastopt._input.options import Options
from fastopt._objective.objective import Objective
from fastopt._run.descent import Descent
from fastopt._step.direction import Direction
from fastopt._types import Array

CALM: int
COLLAPSES: int
DROWNED: int

class Exact(Descent):
    g: Array
    penalty: float
    calm_f: int
    calm_x: int
    def __init__(
        self, objective: Objective, direction: Direction, x: Array, options: Options
    ) -> None: ...
    def take(self, f: float, g: Array) -> None: ...

class Adaptive(Exact):
    doubling: bool
    slack: float
    recall: float
    last_step: float
    unit: float
    leg_end: int
    collapses: int
