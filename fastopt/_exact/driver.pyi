from collections.abc import Callable, Iterable
from enum import IntEnum

from fastopt._exact.doubts.site import Finding
from fastopt._exact.storage import Stored
from fastopt._exact.verdict import Verdict
from fastopt._input.box import Box
from fastopt._input.tolerances import Tolerances
from fastopt._kernels.threads import Team
from fastopt._types import Array

_Evaluate = Callable[[Array], tuple[float, Array | None]]

class Request(IntEnum):
    EVALUATE = 0
    MOVED = 1
    REVISED = 2
    SETTLE = 3
    DONE = 4

class Driver(Stored):
    request: Request
    verdict: Verdict
    finding: Finding | None
    inverse: Array | None
    model_inverse: Array
    free: Array
    last_pair: Array
    is_dense: bool
    is_searching: bool
    is_testing: bool
    is_measuring: bool
    estimate: Array | tuple[Array, list[Array]]
    has_checked_gradient: bool
    is_due: bool
    is_fresh: bool
    least_curvature: float
    is_doubting: bool
    provisional: bool
    point: Array
    centre: Array
    x: Array
    size: Array
    njev: int
    f: float
    noise: float
    def __init__(
        self,
        n: int,
        *,
        box: Box | None = None,
        l1: Array | None = None,
        decay: Array | None = None,
        memory: int = 10,
        dense: bool = False,
        differences: str | None = None,
        precision: float = ...,
        narrow: bool = False,
        tolerances: Tolerances = ...,
        maxiter: int = ...,
        maxfev: int = ...,
        calls: int = 1,
        krylov: bool | None = None,
        team: Team | None = None,
    ) -> None: ...
    def start(
        self,
        x: Array,
        f: float,
        g: Array,
        f0: float,
        x0: Array,
        sizes: Array | None = None,
        provisional: bool = False,
        fixed: bool = False,
    ) -> None: ...
    def precondition(self, inverse: Array, pairs: Iterable[Array] = ()) -> None: ...
    def decrement(self, slopes: Array | None = None) -> float: ...
    def run_on(self, evaluate: _Evaluate, until_sized: bool = False) -> None: ...
    def serve(self, evaluate: _Evaluate | None) -> None: ...
    def settle(self) -> None: ...
    def revise_function(self) -> None: ...
    def coming_probes(self) -> list[tuple[int, float]]: ...
    def assume(self, inverse: Array) -> None: ...
    def ask_inverse(self) -> None: ...
    def turn_dense(self) -> None: ...
    def save(self) -> dict[str, Array]: ...
    def load(self, state: dict[str, Array]) -> None: ...
