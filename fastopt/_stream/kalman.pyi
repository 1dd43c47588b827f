from fastopt._stream.rows import Rows
from fastopt._stream.stream import Stream
from fastopt._types import Array

RESIDUALS: int
DEVIATION: float

def huber_factor(residuals: Array) -> float: ...

class Filter:
    def __init__(self, stream: Stream, coordinates: Array) -> None: ...
    def run(self, rows: Rows, Z: Array, rest: Array, y: Array, weights: Array) -> None: ...
