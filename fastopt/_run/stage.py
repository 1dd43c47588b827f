"""Who takes the steps in the default run on rows: the method, the finish, or the method again."""

import math

from fastopt._input.checks import UNLIMITED
from fastopt._state.parts import Saved
from fastopt._types import Array

FIRST_STEPS = 200  # of the method, before the finish
WHITENED_AT_FIRST = 32  # variables, above which whitening would cost more calls than those steps


class Stage(Saved):
    """The finish `is_over` once it has been given up, or ruled out.

    The method's budget then counts from step `began`. The finish may have left a point `x`, with
    this penalised `loss`.
    """

    version = 1
    saved = ("is_over", "began", "x", "loss")

    def __init__(self) -> None:
        self.is_over, self.began, self.loss = False, 0, math.inf
        self.x: Array | None = None

    def give_up(self, step: int = 0, x: Array | None = None, loss: float = math.inf) -> None:
        if not self.is_over:
            vars(self).update(is_over=True, began=step, x=x if x is None else x.copy(), loss=loss)

    @property
    def due(self) -> int:
        """The step at which the method hands over."""
        return UNLIMITED if self.is_over else FIRST_STEPS

    def review(self) -> None:
        """The loop itself acts on it."""
