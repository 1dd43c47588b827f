from fastopt._step.direction import Direction
from fastopt._step.regulariser import Regulariser
from fastopt._step.rule import Rule

class Elementwise(Direction):
    rule: Rule
    clip_norm: float
    def __init__(self, rule: Rule, regulariser: Regulariser, clip_norm: float) -> None: ...
