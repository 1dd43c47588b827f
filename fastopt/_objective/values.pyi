from typing import Any

from fastopt._input.box import Box
from fastopt._objective.objective import Function, Objective
from fastopt._objective.workers import Workers
from fastopt._types import Array

class Values(Objective):
    simultaneous: bool
    function: Function
    box: Box | None
    adaptable: bool
    steps: Array | None
    safe: Array | None
    workers: Workers | None
    def __init__(self, function: Function, box: Box | None, adaptable: bool) -> None: ...
    def adopt(self, steps: Array, lift: float) -> None: ...
    def _call(self, x: Array) -> Any: ...
    def prepare(self, x: Array, probes: list[tuple[int, float]]) -> None: ...

def values_in(objective: Objective) -> Values | None: ...
