from fastopt._exact.curvature import Model
from fastopt._exact.storage import Stored

class Criterion(Stored):
    def __init__(self, model: Model, silent: bool) -> None: ...
