"""A compiled `fun` beside the same function in NumPy."""

from functools import partial

import numpy as np
from scipy import LowLevelCallable

import fastopt

from .problems.datasets import Array
from .report import Report
from .settings import Settings
from .timing import interleave

ROWS, BATCH = 200_000, 16


def _decay(x: Array, t: Array, y: Array) -> tuple[float, Array]:
    """Half the mean squared residual of a·exp(−b·t)."""
    curve = np.exp(-x[1] * t)
    r = x[0] * curve - y
    pull = r * curve
    return r @ r / (2 * len(t)), np.array([pull.sum(), -x[0] * (pull @ t)]) / len(t)


def _compiled_decay() -> LowLevelCallable:
    from numba import cfunc, types

    doubles = types.CPointer(types.float64)

    @cfunc(types.float64(types.intp, doubles, doubles, doubles, types.voidptr))
    def decay(n: int, x: Array, grad: Array, row: Array, user_data: int) -> float:
        curve = np.exp(-x[1] * row[0])
        r = x[0] * curve - row[1]
        grad[0], grad[1] = r * curve, -x[0] * r * curve * row[0]
        return r * r / 2

    return LowLevelCallable(decay.ctypes)


def minibatch(settings: Settings, report: Report) -> None:
    """Whole calls of `minimize`, with their checks, probes and closing pass."""
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 4, ROWS)
    y = 2 * np.exp(-1.3 * t) + 0.1 * rng.normal(size=ROWS)
    forms = {"NumPy": (_decay, (t, y)), "compiled": (_compiled_decay(), np.column_stack([t, y]))}
    rows = []
    for epochs in settings.choose(None, [1, 5], [1]):
        for lr in 1e-3, None:
            options = {"jac": True, "lr": lr, "batch_size": BATCH, "epochs": epochs, "rng": 0}
            fits = {
                name: partial(fastopt.minimize, fun, [1.0, 1.0], data=data, **options)
                for name, (fun, data) in forms.items()
            }
            python, compiled = (fit() for fit in fits.values())
            assert compiled.status <= 1, compiled.message
            gap = float(abs(compiled.x - python.x).max())
            times = interleave(fits, settings.repeats(5), warm=False)
            step = times["compiled"].per(compiled.nit)
            rows.append({"epochs": epochs, "lr": lr, **times, "compiled, a step": step})
            what = f"epochs={epochs}, lr={lr}"
            report.target(f"{what}: speed over NumPy", times["NumPy"] / times["compiled"], "≥", 10)
            report.target(f"{what}: largest difference in x", gap, "≤", 1e-8)
    report.table(f"Adam on a·exp(−b·t), {ROWS:,} rows in batches of {BATCH}", rows)


PARTS = {"minibatch": minibatch}
