"""What kind of function of its rows `fun` is, from four calls."""

from collections.abc import Callable
from enum import StrEnum

import numpy as np

from fastopt._objective.rounding import precision_of, reordering
from fastopt._rows.pieces import Piece, Pieces, Rows
from fastopt._rows.probe import ALIKE
from fastopt._types import Array
from fastopt._vectors import dot, peak

CALLS = 4
_Evaluate = Callable[[Piece], tuple[float, Array]]


class Kind(StrEnum):
    MEAN = "mean"
    WEIGHTED = "weighted"  # a mean, over weights that each call divides by their own sum
    GROUPED = "grouped"  # no mean: a row's part depends on the others in the call
    RIGID = "rigid"  # it takes only the method's batches
    NOISY = "noisy"


def kind_of(
    evaluate: _Evaluate, pieces: Pieces, precision: float, may_grow: bool, is_mean: bool
) -> Kind:
    """A mean over two pieces lies between theirs, in proportion to their rows.

    The first batch is joined to the next if calls `may_grow`, and is otherwise cut in two. A
    compiled `fun` `is_mean` by its construction.
    """
    batch = next(pieces.sampled(pieces.batch_size, 1))
    (f, g), (again, slope) = evaluate(batch), evaluate(batch)
    rounding = reordering(precision_of(f, precision))
    if abs(f - again) > rounding * abs(f) or peak(g - slope) > rounding**0.5 * peak(g):
        return Kind.NOISY
    if is_mean:
        return Kind.MEAN
    if not isinstance(pieces, Rows) or pieces.batch_size == 1:
        return Kind.RIGID
    size = pieces.batch_size * (2 if may_grow else 1)
    one, other = pieces.between(0, size // 2), pieces.between(size // 2, size)
    if may_grow:
        answers = (f, g), evaluate(other), evaluate(pieces.between(0, size))
    else:
        answers = evaluate(one), evaluate(other), (f, g)
    first, second, whole = (np.append(loss, gradient).astype(float) for loss, gradient in answers)
    span, part = first - second, whole - second
    allowed = ALIKE * abs(span) + rounding * (abs(first) + abs(second))
    allowed[1:] += rounding * peak(g)

    def fits(share: float) -> bool:
        return not (abs(part - share * span) > allowed).any()

    if fits(one[1] / (one[1] + other[1])):
        return Kind.MEAN
    share = dot(part[1:], span[1:]) / (dot(span[1:], span[1:]) or 1)
    return Kind.WEIGHTED if 0 <= share <= 1 and fits(share) else Kind.GROUPED
