from fastopt._step.direction import Direction
from fastopt._stochastic.scaling import Basis, Standardising

class Whitening:
    def __init__(self, direction: Direction, basis: Basis | Standardising) -> None: ...
