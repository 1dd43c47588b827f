from typing import Any

from scipy import LowLevelCallable

from fastopt._types import Array

SIGNATURE: str

class LowLevel:
    def __init__(self, fun: LowLevelCallable) -> None: ...

def refuse_bare(fun: Any) -> None: ...
def as_matrix(columns: tuple[Any, ...], name: str) -> Array: ...
