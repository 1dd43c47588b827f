from typing import Any

from fastopt._input.layout import Layout
from fastopt._objective.feeds import Feed
from fastopt._objective.rowwise import Rowwise
from fastopt._types import Array

LOSSES: dict[str, int]

class Model(Rowwise):
    spec: Any
    X: Any
    gram: tuple[Array, Array | None] | None
    def __init__(
        self,
        spec: Any,
        X: Any,
        y: Array,
        weights: Array | None,
        mean_weight: float,
        layout: Layout,
        feed: Feed,
    ) -> None: ...
