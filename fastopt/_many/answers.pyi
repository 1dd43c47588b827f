from collections.abc import Sequence

from fastopt._types import Array

class Answers:
    k: int
    x: Array
    jac: Array
    hess_inv: Array | None
    fun: Sequence[float]
    nit: Sequence[int]
    nfev: Sequence[int]
    njev: Sequence[int]
    verdicts: Sequence[int]
    def __init__(self, x: Array, hess_inv: bool) -> None: ...
