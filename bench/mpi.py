"""Two MPI ranks on this machine, one thread each. `mpi_ranks` is what they run."""

import json
import os
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from .report import Report, power
from .settings import ONE_THREAD, Settings
from .timing import Timing


def _launch(ranks: int, job: str, *numbers: int) -> Any:
    import_module("mpi4py")
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if not mpiexec:
        raise ModuleNotFoundError(name="mpiexec (PyPI's mpich has one)")
    command = [mpiexec, "-n", ranks, sys.executable, "-m", "bench.mpi_ranks", job, *numbers]
    root, env = Path(__file__).parents[1], os.environ | ONE_THREAD
    return json.loads(subprocess.check_output(map(str, command), cwd=root, env=env, timeout=300))


def speedup(settings: Settings, report: Report) -> None:
    """The same full-batch run on one rank and on two, launched in turns."""
    samples: dict[int, list[float]] = {1: [], 2: []}
    losses, steps = {}, 3 if settings.quick else 20
    for _ in range(settings.repeats(5)):
        for ranks, seconds in samples.items():
            elapsed, losses[ranks] = _launch(ranks, "train", steps)
            seconds.append(elapsed)
    np.testing.assert_allclose(losses[2], losses[1], rtol=1e-10)
    times = {ranks: Timing.of(seconds) for ranks, seconds in samples.items()}
    report.table(
        f"{steps} full-batch steps of an MLP (256-256-10, float64) on 4,096 rows",
        [
            {"ranks": n, "time": time, "final loss": f"{losses[n]:.12g}"}
            for n, time in times.items()
        ],
    )
    report.target("two ranks: speed over one", times[1] / times[2], "≥", 1.6)


def exchange(settings: Settings, report: Report) -> None:
    """What `comm` adds to a step, with an objective that costs next to nothing."""
    sizes = settings.choose(settings.sizes, [10**k for k in (1, 3, 4, 5, 6)], [10, 10**5])
    rows = []
    for size, samples in zip(
        sizes, _launch(2, "exchange", settings.repeats(5), *sizes), strict=True
    ):
        samples["added by comm"] = np.subtract(samples["with comm"], samples["alone"]).tolist()
        rows.append({"parameters": power(size)} | {k: Timing.of(v) for k, v in samples.items()})
    report.table("Time per step on two ranks of one machine, float64", rows)


PARTS = {"speedup": speedup, "exchange": exchange}
