"""Adam on 1,000 rows of a large table, beside PyTorch's `SparseAdam`."""

from collections.abc import Callable
from itertools import cycle

import numpy as np

import fastopt

from .problems.datasets import Array
from .report import Report, power
from .settings import Settings
from .timing import interleave

ROWS, WIDTH = 1_000, 32


def _ours(table: Array, batches: Array, values: Array) -> Callable[[], None]:
    optimizer = fastopt.Optimizer(table, "adam", lr=1e-3)
    gradients = cycle([fastopt.Rows(indices, values) for indices in batches])
    return lambda: optimizer.step(next(gradients))


def _torch(table: Array, batches: Array, values: Array) -> Callable[[], None]:
    import torch

    weights, shared = torch.from_numpy(table), torch.from_numpy(values)
    optimizer = torch.optim.SparseAdam([weights], lr=1e-3)
    gradients = cycle(
        [  # not coalesced, as they come from an embedding layer
            torch.sparse_coo_tensor(indices[None], shared, table.shape, check_invariants=False)
            for indices in torch.from_numpy(batches)
        ]
    )

    def step() -> None:
        weights.grad = next(gradients)
        optimizer.step()

    return step


def tables(settings: Settings, report: Report) -> None:
    """Each step draws other rows, with replacement, so that they are not in the cache."""
    rng, steps = np.random.default_rng(0), {}
    values = rng.uniform(0.5, 1.5, (ROWS, WIDTH)).astype(np.float32)
    heights = sorted(settings.sizes or [100_000, 1_000_000])
    for height in heights:
        batches, ends = rng.integers(height, size=(20 if settings.quick else 300, ROWS)), []
        for name, build in ("fastopt", _ours), ("SparseAdam", _torch):
            with report.skipping(name):
                table = np.zeros((height, WIDTH), np.float32)
                steps[f"{name} {height}"] = step = build(table, batches, values)
                for _ in batches:  # touches every page that the timing will
                    step()
                ends.append(table)
        assert np.allclose(ends[0], ends[-1], rtol=1e-3), "SparseAdam and fastopt disagree"
    times = interleave(steps, settings.repeats(15))

    rows = []
    for height in heights:
        shape, ours = f"{power(height)} × {WIDTH}", times[f"fastopt {height}"]
        rows.append({"table": shape, "fastopt": ours})
        if peer := times.get(f"SparseAdam {height}"):
            rows[-1]["SparseAdam"] = peer
            report.target(f"{shape}: speed over SparseAdam", peer / ours, "≥", 3)
    report.table("One Adam step on 1,000 rows, float32", rows)
    what = f"time on {rows[-1]['table']} over that on {rows[0]['table']}"
    report.target(what, rows[-1]["fastopt"] / rows[0]["fastopt"], "≤", 3)


PARTS = {"tables": tables}
