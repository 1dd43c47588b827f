"""Who takes the steps in the default run on rows: the method, the finish, or the method again."""

import math

from fastopt._input.checks import UNLIMITED
from fastopt._state.parts import Saved
from fastopt._types import Array

FIRST_STEPS = 200  # of the method, before the finish


class Stage(Saved):
    """`given_up` is the step at which the finish was found not to pay, or 0 if it was not tried.

    It had reached the point `x`, with this penalised `loss`.
    """

    version = 1
    saved = ("given_up", "x", "loss")

    def __init__(self) -> None:
        self.given_up: int | None = None
        self.x: Array | None = None
        self.loss = math.inf

    def give_up(self, step: int, x: Array, loss: float) -> None:
        vars(self).update(given_up=step, x=x.copy(), loss=loss)

    @property
    def due(self) -> int:
        """The step at which the method hands over."""
        return FIRST_STEPS if self.given_up is None else UNLIMITED

    def review(self) -> None:
        """The loop itself acts on it."""
