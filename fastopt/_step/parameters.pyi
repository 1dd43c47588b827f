from collections.abc import Sequence

from fastopt._input.layout import Leaf
from fastopt._kernels.threads import Team

class Parameters:
    leaves: list[Leaf]
    arrays: list[Leaf]
    vector: Leaf | None
    team: Team
    def __init__(
        self, leaves: Sequence[Leaf], vector: Leaf | None, threads: int | None, merge: bool = True
    ) -> None: ...
