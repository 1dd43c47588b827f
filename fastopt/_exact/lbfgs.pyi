from fastopt._exact.iterate import Iterate
from fastopt._exact.model import Model

class LimitedBFGS(Model):
    def __init__(self, here: Iterate, memory: int) -> None: ...
