from typing import Any

from fastopt._squares.jacobian import Jacobian
from fastopt._squares.residuals import Residuals

class Dense(Jacobian):
    def __init__(self, residuals: Residuals, given: Any, n: int) -> None: ...
