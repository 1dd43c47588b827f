"""`load`: what a checkpoint holds, without the problem."""

from os import PathLike

import numpy as np
from scipy.optimize import OptimizeResult

from fastopt._checkpoint import file
from fastopt._input import checks
from fastopt._input.form import rebuild
from fastopt._input.layout import Layout
from fastopt._loop.epochs import ends_lowest, validation_curve
from fastopt._run.records import History
from fastopt._run.result import Result
from fastopt._state import reading


def load(path: str | PathLike[str]) -> OptimizeResult:
    """Read a checkpoint, which a live run may still be writing to. It evaluates nothing.

    Parameters
    ----------
    path : path
        A file that `minimize` saved as its `checkpoint`, in this or any earlier version.

    Returns
    -------
    scipy.optimize.OptimizeResult
        `x`, in the form of `x0`: the best so far under `validation`, and otherwise the latest.
        Also `nit`, `nfev`, `njev`, `history`, `state` and any `validation`, as from `minimize`.

    Examples
    --------
    >>> import fastopt, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     res = fastopt.minimize(lambda x: (x[0] - 2) ** 2, 0, checkpoint=f"{folder}/run.npz")
    ...     fastopt.load(f"{folder}/run.npz").x.round(3)
    array([2.])
    """
    source = checks.path("path", path)
    state = file.read(source)
    with reading(str(source)):
        parts, identity = state.parts, state.identity
        kinds = zip(identity["shapes"], identity["dtypes"], strict=True)
        blanks = (np.broadcast_to(np.zeros((), dtype), shape) for (_, shape), dtype in kinds)
        layout = Layout(dict(enumerate(blanks)), finite=False)
        epochs = parts["epochs"]
        best = None if ends_lowest(epochs) else epochs["best"]
        leaves = layout.export(parts["descent"]["x"] if best is None else best)
        history = History(averaged=False)
        history.load(parts["history"])
        result = Result(
            x=rebuild(parts["run"]["form"], iter(leaves.values())),
            nit=parts["descent"]["nit"],
            npolish=parts["descent"]["npolish"],
            nfev=parts["objective"]["nfev"],
            njev=parts["objective"]["njev"],
            history=OptimizeResult(history.arrays()),
            state=state,
        )
        if epochs["validated"]:
            result["validation"] = OptimizeResult(validation_curve(epochs, result.nit))
        return result
