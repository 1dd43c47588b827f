from fastopt._exact.iterate import Iterate
from fastopt._exact.model import Model

class DenseBFGS(Model):
    def __init__(self, here: Iterate) -> None: ...
