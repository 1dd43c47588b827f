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
    """Full-batch runs, launched in turns. Two ranks that never talk show the machine's ceiling."""
    setups = {"one rank": (1, 0), "two ranks": (2, 1), "two halves, no comm": (2, 0)}
    steps, rows = 3 if settings.quick else 20, []
    for problem, name in enumerate(("MLP, 256-256-10", "Fourier series, 2,000 terms")):
        samples: dict[str, list[float]] = {setup: [] for setup in setups}
        losses = {}
        for _ in range(settings.repeats(5)):
            for setup, (ranks, joined) in setups.items():
                seconds, losses[setup] = _launch(ranks, "train", problem, steps, joined)
                samples[setup].append(seconds)
        np.testing.assert_allclose(losses["two ranks"], losses["one rank"], rtol=1e-10)
        times = {setup: Timing.of(seconds) for setup, seconds in samples.items()}
        rows.append({"objective": name, **times})
        ratio = times["one rank"] / times["two ranks"]
        report.target(f"{name}: two ranks' speed over one", ratio, "≥", 1.6)
    report.table(f"{steps} full-batch steps in float64", rows)


def exchange(settings: Settings, report: Report) -> None:
    """What `comm` adds to a step, with an objective that costs next to nothing."""
    sizes = settings.choose(settings.sizes, [10**k for k in (1, 3, 4, 5, 6)], [10, 10**5])
    rows = []
    for kind, batches in ("exact", 1), ("minibatch", 2):
        answers = _launch(2, "exchange", settings.repeats(9), batches, *sizes)
        for size, samples in zip(sizes, answers, strict=True):
            samples["added by comm"] = np.subtract(samples["with comm"], samples["alone"]).tolist()
            times = {name: Timing.of(seconds) for name, seconds in samples.items()}
            rows.append({"run": kind, "parameters": power(size), **times})
            if size == 10**6:
                ratio = times["added by comm"] / times["bare Allreduce"]
                report.target(f"{kind}, 1e6: added time over the Allreduce's", ratio, "≤", 3)
    report.table("Time per step on two ranks of one machine, float64", rows)


PARTS = {"speedup": speedup, "exchange": exchange}
