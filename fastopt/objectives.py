"""Objectives that `minimize` runs in compiled code."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from numpy.typing import ArrayLike

from fastopt._input import checks
from fastopt._input.layout import Layout, Leaf
from fastopt._linear.binding import compile_model, evaluate
from fastopt._linear.model import LOSSES
from fastopt._objective.binding import Compiled
from fastopt._objective.feeds import Feed
from fastopt._objective.objective import Objective
from fastopt._objective.ranks import Solo
from fastopt._types import Array

__all__ = ["Linear"]

_CHECKS: dict[str, checks.Check] = {
    "loss": checks.one_of(*LOSSES),
    "l2": checks.nonnegative,
    "intercept": checks.flag,
    "delta": checks.positive,
}


@dataclass(frozen=True)
class Linear(Compiled):
    """A linear model's mean loss plus ``l2/2·|w|²``, and its gradient.

    It is an ordinary objective, for which ``jac=True`` is implied. Given to `minimize` with
    ``data=(X, y)`` or ``data=(X, y, weights)``, its steps run with no Python in between.

    Parameters
    ----------
    loss : str
        With the margin ``z = x·w``: ``"squared"``, ½(z − y)²; ``"huber"``, the same within
        `delta` and linear beyond; ``"logistic"``, log(1 + exp(−yz)); ``"squared_hinge"``,
        max(0, 1 − yz)²; ``"poisson"``, exp(z) − yz; or ``"softmax"``, the cross-entropy, where `w`
        is features × classes and the labels count from 0. Two classes may be 0/1, ±1 or booleans.
    l2 : float, default 0
    intercept : bool, default False
        Whether `w` has one more row, the last, which is added to the margin. Neither `l2` nor
        the `l1` of `minimize` penalises it.
    delta : float, default 1
        Where the Huber loss turns linear.

    Examples
    --------
    >>> import numpy as np, fastopt
    >>> X = np.random.default_rng(0).normal(size=(1000, 2))
    >>> model = fastopt.objectives.Linear("squared", intercept=True)
    >>> fastopt.minimize(model, np.zeros(3), data=(X, X @ [3, -1] + 5), rng=0).x.round(2)
    array([ 3., -1.,  5.])
    """

    loss: str
    l2: float = 0.0
    intercept: bool = False
    _: KW_ONLY
    delta: float = 1.0

    def __post_init__(self) -> None:
        for name in filter(_CHECKS.__contains__, vars(self)):  # a subclass checks its own
            object.__setattr__(self, name, _CHECKS[name](name, getattr(self, name)))

    def __call__(
        self, w: ArrayLike, X: Any, y: ArrayLike, weights: ArrayLike | None = None
    ) -> tuple[float, Array]:
        """The value and gradient at `w`. With `weights`, the loss is their weighted mean."""
        return evaluate(self, None, w, X, y, weights)

    def _compile(self, layout: Layout, feed: Feed, args: tuple[Any, ...], ranks: Solo) -> Objective:
        return compile_model(self, layout, feed, args, ranks)

    def _refine(self, leaves: Sequence[Leaf]) -> Sequence[Leaf]:
        """The intercept is a leaf of its own, which `l1` spares."""
        w = leaves[0]
        if not self.intercept or len(leaves) > 1 or not w.shape:
            return leaves
        (rows, *rest), size = w.shape, w.place.stop
        cut = size - size // rows
        return [
            w._replace(shape=(rows - 1, *rest), place=slice(0, cut)),
            w._replace(shape=tuple(rest), place=slice(cut, size), l1=0.0),
        ]
