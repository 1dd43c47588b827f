from collections.abc import Sequence

from fastopt._kernels.threads import Team
from fastopt._types import Array
from fastopt._update import Part

def slot_names(rule: str) -> list[str]: ...

class Stepper:
    team: Team
    parts: list[Part]
    rule: str
    penalised: bool
    has_momentum: bool
    clip_norm: float
    scale: Array | None
    t: int
    unit: float
    scalars: dict[str, float]
    def __init__(
        self,
        rule: str,
        hyper: dict[str, float],
        parts: list[Part],
        *,
        decoupled: bool,
        clip_norm: float,
        threads: int | None,
    ) -> None: ...
    def set_lr(self, rates: Sequence[float]) -> None: ...
    def set_scale(self, length: float, scale: Array | None) -> None: ...
    def penalty(self, x: Array) -> float: ...
    def residual(
        self, x: Array, g: Array, project: bool = ..., out: Array | None = ...
    ) -> Array: ...
    def direction(self, g: Array, out: Array) -> Array: ...
    def is_flat(self, x: Array, g: Array, limit: float) -> bool: ...
