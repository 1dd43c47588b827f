from typing import Any

from fastopt._exact.solver import Solver
from fastopt._exact.steps import Backtracking

class Polished(Backtracking):
    solver: Solver
    @property
    def verdict(self) -> int | None: ...

class SolverState:
    version: int
    def __init__(self, descent: Polished) -> None: ...
    def save(self) -> dict[str, Any]: ...
    def load(self, saved: dict[str, Any]) -> None: ...
