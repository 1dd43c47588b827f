from fastopt._exact.storage import Stored
from fastopt._input.box import Box
from fastopt._kernels.threads import Team
from fastopt._types import Array

class Iterate(Stored):
    @property
    def n(self) -> int: ...
    def __init__(
        self,
        n: int,
        box: Box | None = None,
        l1: Array | None = None,
        memory: int = 10,
        precision: float = ...,
        narrow: bool = False,
        differenced: bool = False,
        team: Team | None = None,
    ) -> None: ...
