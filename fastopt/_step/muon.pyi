from typing import Any

from fastopt._input.layout import Leaf
from fastopt._step.elementwise import Elementwise
from fastopt._step.regulariser import Regulariser

def is_matrix(leaf: Leaf) -> bool: ...

class Orthogonalised(Elementwise):
    def __init__(self, method: Any, regulariser: Regulariser, clip_norm: float) -> None: ...
