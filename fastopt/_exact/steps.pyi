from fastopt._objective.objective import Objective
from fastopt._run.descent import Descent
from fastopt._run.problem import Problem
from fastopt._step.direction import Direction
from fastopt._types import Array

CALM: int
COLLAPSES: int

class Exact(Descent):
    saved: tuple[str, ...]
    g: Array
    x0: Array | None
    penalty: float
    calm_f: int
    calm_x: int
    def __init__(
        self, objective: Objective, direction: Direction, x: Array, problem: Problem
    ) -> None: ...
    def take(self, f: float, g: Array) -> None: ...
    def finish_to(self, x: Array, f: float, g: Array, length: float) -> None: ...

class Backtracking(Exact):
    doubling: bool
    unit: float
    last_step: float
    restart_at: int
    collapses: int
