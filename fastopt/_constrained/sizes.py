"""The variables' sizes, which make a constrained run free of their units."""

from typing import Any

import numpy as np
from scipy import sparse

from fastopt._input.box import Box, widths
from fastopt._types import Array
from fastopt._vectors import peak

PASSES = 3  # in which sizes spread from row to row
LARGEST = 1e6  # times the largest variable, or 1: a slope that is only rounding suggests more
LEAST_SHARE = 0.03  # of the size that the rows suggest is the least that a variable gets
MOST_GROWTH = 1e4  # times its own size, the most that this may give it
FAR = 100  # times the sizes: a move to feasibility that shows them to be wrong


def first_sizes(
    x: Array, box: Box | None, f: float, g: Array, gaps: Array, violations: Array, J: Any
) -> Array:
    """Each variable's magnitude, unless it is at or near 0.

    Then it takes the move that would change the rows that it enters, and f, by as much as their
    other variables do, or by their `gaps` from their limits. That is a geometric mean over them.
    The variables of a row that is violated by far more than their sizes are enlarged together.
    """
    slopes = abs(sparse.vstack([J, g[None]], "csr") if sparse.issparse(J) else np.vstack([J, g]))
    logs = slopes.copy()
    entries: Any = logs.data if sparse.issparse(logs) else logs
    np.log(entries, out=entries, where=entries > 0)
    enters, most = (slopes > 0).astype(float), LARGEST * max(peak(x), 1)

    def suggested(sizes: Array, height: float) -> Array:
        levels = slopes @ sizes + np.append(gaps, 0)
        levels[-1] = levels[-1] or height
        known = levels > 0
        means = (np.log(np.where(known, levels, 1)) @ enters - known @ logs) / (known @ enters)
        return np.nan_to_num(np.exp(means)).clip(max=most)  # type: ignore[no-any-return]

    sizes, spans = abs(x), widths(box, x.size)
    for k in range(PASSES):
        sizes = sizes if sizes.all() else np.where(sizes, sizes, suggested(sizes, k and abs(f)))
    sizes = np.where(sizes, sizes, np.where(spans < np.inf, spans, sizes.max() or 1))
    for _ in range(PASSES * (not x.all())):  # Curtis and Reid's scaling evens out each row's terms
        rows = (logs.sum(axis=1) + enters @ np.log(sizes)) / enters.sum(axis=1)
        is_used = np.append(np.isfinite(rows[:-1]), False)
        even = np.exp((np.where(is_used, rows, 0) @ enters - is_used @ logs) / (is_used @ enters))
        sizes = np.where((x == 0) & np.isfinite(even), even, sizes)
    needs = np.append(LEAST_SHARE * violations, 0) / (slopes @ sizes)
    if (is_far := np.isfinite(needs) & (needs > FAR)).any():
        factors = (np.where(is_far, needs, 0) @ enters) / (is_far @ enters)
        sizes = np.fmax(sizes, np.minimum(factors * sizes, most))
    sizes = np.maximum(sizes, np.minimum(LEAST_SHARE * suggested(sizes, 0), MOST_GROWTH * sizes))
    return np.where(spans, np.minimum(sizes, np.maximum(spans, abs(x))), 1)
