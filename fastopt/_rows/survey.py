"""One pass that gives the mean loss, its gradient, and the covariance of the rows' gradients."""

import math
import statistics
from array import array
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from fastopt._probes.covariance import Moments
from fastopt._rows.pieces import Piece
from fastopt._types import Array

NORMAL_MAD = 1.48  # standard deviations in a median absolute deviation
Evaluate = Callable[[Array, Any], tuple[float, Array]]


class Survey(NamedTuple):
    """The means over so many `pieces`, with so many `rows`. `moments` is of the watched entries."""

    f: float
    g: Array
    pieces: int
    rows: int
    spread: float  # the standard deviation of one row's loss
    median: float  # of the pieces' losses
    typical_spread: float  # as `spread`, from their median absolute deviation
    moments: Moments


def survey(
    evaluate: Evaluate,
    x: Array,
    pieces: Iterable[Piece],
    moments: Moments,
    pooled: int = 1,
    random: bool = True,
    watched: slice | Array = slice(None),
) -> Survey:
    """Each sample of the covariance is the mean of `pooled` pieces. A loss of NaN ends the pass.

    Pieces that are not `random` may follow a trend, so the differences of neighbours are sampled.
    """
    g = np.zeros(x.size, float if isinstance(watched, slice) else x.dtype)
    losses, sizes = array("d"), array("d")
    pool, pool_rows, total = 0.0 * g[watched], 0.0, 0
    for count, (batch, rows) in enumerate(pieces, 1):
        f, gradient = evaluate(x, batch)
        if not math.isfinite(f):
            return Survey(f, np.full_like(x, np.nan), count, total, math.nan, f, math.nan, moments)
        losses.append(f)
        sizes.append(rows)
        total += rows
        if random and pooled == 1:
            moments.add(gradient[watched], rows)
        elif random:
            pool += rows * gradient[watched]
            pool_rows += rows
            if count % pooled == 0:
                moments.add(pool / pool_rows, pool_rows)
                pool[:], pool_rows = 0, 0
        else:
            if pool_rows and count % pooled == 0:
                moments.add(gradient[watched] - pool, rows * pool_rows / (rows + pool_rows))
            pool[:], pool_rows = gradient[watched], rows
        gradient -= g
        gradient *= rows / total
        g += gradient
        del gradient
    if random and pool_rows:
        moments.add(pool / pool_rows, pool_rows)
    if not losses:
        return Survey(
            math.nan, np.full_like(x, np.nan), 0, 0, math.nan, math.nan, math.nan, moments
        )
    values, weights = np.asarray(losses), np.asarray(sizes)
    f = float(values[0] + (weights * (values - values[0])).sum() / total)
    spread = math.sqrt(np.sum(weights * (values - f) ** 2) / max(len(losses) - 1, 1))
    median = statistics.median(losses)
    typical = NORMAL_MAD * statistics.median((np.sqrt(weights) * abs(values - median)).tolist())
    g = g.astype(x.dtype, copy=False)
    return Survey(f, g, len(losses), total, spread, median, typical, moments)
