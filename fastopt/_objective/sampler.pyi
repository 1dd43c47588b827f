from collections.abc import Sequence

from fastopt._types import Array

class Sampler:
    batch_size: int
    per_epoch: int
    rows: int
    total: int
    sampling: str
    seed: int
    rank: int
    def __init__(
        self, shards: Sequence[int], rank: int, batch_size: int, sampling: str, seed: int
    ) -> None: ...
    def draw(self, step: int) -> Array: ...
    def between(self, start: int, stop: int) -> range: ...
    def forget(self) -> None: ...
    def spare(self, k: int) -> Array: ...
