from collections.abc import Callable
from enum import IntEnum
from typing import Any

from fastopt._objective.objective import Objective
from fastopt._run.records import History
from fastopt._step.direction import Direction
from fastopt._step.regulariser import Regulariser
from fastopt._types import Array

class Alarm(IntEnum):
    NONE = 0
    NOT_FINITE = 1
    OVERFLOW = 2
    REVIEW = 3

class Descent:
    objective: Objective
    direction: Direction
    regulariser: Regulariser
    history: History
    per_epoch: int
    nit: int
    npolish: int
    polishing: bool
    f: float
    first_loss: float
    rate: float
    epoch_loss: float
    alarm: Alarm
    pending: bool
    rejected: bool
    def __init__(
        self, objective: Objective, direction: Direction, x: Array, per_epoch: int
    ) -> None: ...
    @property
    def x(self) -> Array: ...
    @property
    def other(self) -> Array: ...
    def advance(self, until: int, factors: Array | Callable[[int], float] | None) -> None: ...
    def restart(self, ratios: list[tuple[slice, float]] | None, failed: bool) -> None: ...
    def save(self) -> dict[str, Any]: ...
    def load(self, saved: dict[str, Any]) -> None: ...
