from fastopt._kernels.governor import Governor

OPENMP: bool

def available() -> int: ...

class Team:
    @property
    def governor(self) -> Governor: ...
    def __init__(self, cap: int | None) -> None: ...
