"""A stream as plain arrays, for an estimator's pickle; and the conversion of 0.2.0's."""

import copy
from typing import Any

import numpy as np
from scipy import sparse

from fastopt._linear.online import Memory
from fastopt._linear.system import summarise
from fastopt._stream import kalman
from fastopt._stream.basis import FEWEST, Basis
from fastopt._stream.batch import Batch
from fastopt._stream.prior import Regression
from fastopt._stream.rows import Rows
from fastopt._stream.start import Fitted, Opening
from fastopt._stream.stream import FILTERED, Stream

VERSION = 1
WHOLE = 256  # up to so many variables, 0.2.0 kept the Hessian


def save(stream: Opening | Fitted | Stream) -> dict[str, Any]:
    if isinstance(stream, Fitted):  # so that no row of the user's goes into a pickle
        stream = stream.begin()
    saved = {"version": VERSION, "model": stream.model._asdict()}
    if isinstance(stream, Opening):
        assert stream.held
        X = sparse.csr_array(stream.held.X)
        return saved | {"held": ((X.data, X.indices, X.indptr), *stream.held[1:])}
    triangles = stream.curvature[:, np.tri(stream.curvature.shape[1], dtype=bool)]
    return vars(stream) | saved | {"basis": stream.basis._asdict(), "curvature": triangles}


def load(saved: dict[str, Any]) -> Opening | Stream:
    saved = dict(saved)
    if saved.pop("version") > VERSION:
        raise ValueError("a later version of fastopt pickled this estimator")
    model = Regression(**saved["model"])
    if "held" in saved:
        entries, y, weights = saved["held"]
        return Opening(model, Batch(sparse.csr_array(entries, (len(y), model.width)), y, weights))
    basis = Basis(**saved["basis"])
    size = basis.rank + basis.intercept
    curvature = np.zeros((model.classes, size, size))
    curvature[:, np.tri(size, dtype=bool)] = saved["curvature"]
    saved |= {name: copy.copy(saved[name]) for name in FILTERED}  # `copy.copy` shares them
    saved.update(model=model, basis=basis, curvature=curvature)
    return Stream(**saved)


def converted(model: Regression, memories: list[Memory]) -> Stream:
    """0.2.0 kept one memory, or one for each class against the rest."""
    first, width = memories[0], model.width
    x, g = (np.hstack([getattr(memory, name) for memory in memories]) for name in "xg")
    nothing = Batch(np.zeros((1, width)), np.zeros(1), np.zeros(1))
    stream = Stream.empty(model, nothing)
    stream.weight, stream.unit = first.weight, first.weight / first.rows
    stream.squares = stream.weight * stream.unit
    weights, sums, squares = first.columns[:, :width]
    means = sums / np.where(weights, weights, 1)
    stream.moments = np.column_stack([weights, means, (squares - sums * means).clip(0)])
    is_whole = first.x.size <= WHOLE
    stream.renew_basis(width if is_whole else min(width, FEWEST), Rows(nothing.X), nothing.weights)
    basis, rows = stream.basis, first.rows
    stream.information[:] = rows
    if model.loss == "huber":
        diagonal = first.curvature.diagonal() if is_whole else first.curvature[2]
        factor = max(first.columns[2].sum() / first.weight / diagonal.sum(), 1)
        stream.residuals[:], rows = factor / kalman.DEVIATION, rows * factor
    for c in range(model.classes):
        memory, step = memories[c % len(memories)], first.x.shape[1]
        if is_whole:
            block = slice(c % step, None, step)
            stream.add_hessian(c, rows * memory.curvature[block, block])
            continue
        total, centre, variances = summarise(rows * memory.curvature)
        stream.diagonal[:, c] = variances[:width, 0]
        z = np.append(
            basis.project((centre[basis.head] - basis.shift) / basis.scale), centre[width:]
        )
        stream.curvature[c] += total * np.outer(z, z)
        stream.curvature[c, : basis.rank, : basis.rank] += basis.restricted(
            variances[basis.head, 0]
        )
    stream.place(x)
    stream.balance(g + model.l2 * x)
    return stream
