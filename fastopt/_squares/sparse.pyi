from typing import Any

from fastopt._squares.jacobian import Jacobian
from fastopt._squares.normal import NormalEquations
from fastopt._squares.residuals import Residuals
from fastopt._types import Array

class Sparse(Jacobian):
    def __init__(
        self,
        residuals: Residuals,
        given: Any,
        equations: NormalEquations,
        pattern: Any = None,
        groups: list[tuple[Array, Array]] | None = None,
    ) -> None: ...

def group_columns(pattern: Any) -> list[tuple[Array, Array]]: ...
