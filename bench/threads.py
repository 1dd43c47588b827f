"""How each threaded job's time falls with the threads that it is allowed."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import fastopt
from fastopt.objectives import Linear

from .peers.steppers import with_fastopt, with_torch
from .problems import decays
from .report import Report, power
from .settings import Settings
from .timing import interleave

Job = tuple[str, Callable[[int], Callable[[], Any]]]  # a name, and its call on so many threads


def _steps(size: int) -> Iterator[Job]:
    import torch

    x, g = np.random.default_rng(0).standard_normal((2, size), np.float32)
    fused = with_torch("adam", x.copy(), g).step

    def theirs(threads: int) -> None:
        """PyTorch's limit is OpenMP's, and so fastopt's too."""
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        fused()
        torch.set_num_threads(before)

    name = f"An Adam step on {power(size)} float32"
    yield name, lambda threads: with_fastopt("adam", x, g, threads=threads).step
    yield f"{name}, by PyTorch's fused kernel", lambda threads: partial(theirs, threads)


def _fits(count: int) -> Iterator[Job]:
    rng, curves = np.random.default_rng(0), decays.curves(count)
    X = rng.standard_normal((4 * count, 50))
    y = X[:, 0] + rng.logistic(size=len(X)) > 0

    def model(t: Any, a: Any, b: Any, c: Any) -> Any:
        return a * np.exp(-b * t) + c

    calls = {
        f"`Linear` by `lbfgs`, {len(X):,} × 50": partial(
            fastopt.minimize, Linear("logistic"), np.zeros(50), data=(X, y), method="lbfgs"
        ),
        f"`minimize_many`, {count:,} compiled fits": partial(
            fastopt.minimize_many, decays.compiled(), np.tile(decays.START, (count, 1)), data=curves
        ),
        f"`curve_fit`, {count:,} fits of a NumPy model": partial(
            fastopt.curve_fit, model, decays.TIMES, curves, decays.START
        ),
    }
    for name, call in calls.items():
        yield name, lambda threads, call=call: partial(call, threads=threads)


def scaling(settings: Settings, report: Report) -> None:
    """The time on one thread, and the speed on more as a multiple of that."""
    most = fastopt.show_config("dicts")["threads"]
    counts, rows = [1 << k for k in range(most.bit_length())], []
    sources = [partial(_steps, size) for size in settings.choose(None, [10**6, 2 * 10**7], [10**6])]
    for source in *sources, partial(_fits, 10_000 if settings.quick else 100_000):
        with report.skipping(source.func.__name__):
            for name, job in source():
                times = interleave({f"{k}": job(k) for k in counts}, settings.repeats(5))
                one = times.pop("1")
                rows.append({"job": name, "1": one} | {k: one / time for k, time in times.items()})
    report.table("Threads", rows)


PARTS = {"scaling": scaling}
