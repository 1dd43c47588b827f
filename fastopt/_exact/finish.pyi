from typing import Any

from fastopt._exact.driver import Driver
from fastopt._exact.steps import Backtracking
from fastopt._exact.verdict import Verdict
from fastopt._run.budget import Budget
from fastopt._types import Array

class Polished(Backtracking):
    driver: Driver
    sizes: Array | None
    def hand_over(self) -> None: ...
    @property
    def verdict(self) -> Verdict | None: ...
    def measure_sizes(self, budget: Budget) -> Array: ...

class DriverState:
    version: int
    def __init__(self, descent: Polished) -> None: ...
    def save(self) -> dict[str, Any]: ...
    def load(self, saved: dict[str, Any]) -> None: ...
