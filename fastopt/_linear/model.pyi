from typing import Any

import numpy as np

from fastopt._input.layout import Layout
from fastopt._objective.feeds import Feed
from fastopt._objective.objective import Objective
from fastopt._types import Array

LOSSES: dict[str, int]
KINDS: dict[np.dtype[Any], int]

class Model(Objective):
    is_sparse: bool
    def __init__(
        self, spec: Any, X: Any, y: Array, weights: Array | None, layout: Layout, feed: Feed
    ) -> None: ...
