"""The jobs that `mpi` starts under mpiexec. Rank 0 prints the answer as JSON."""

import json
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from mpi4py import MPI

import fastopt

from .problems import training
from .problems.datasets import Array
from .runs import bowl

WORLD = MPI.COMM_WORLD


def _seconds(call: Callable[[], object], times: int = 1) -> float:
    """The time until the slowest rank has finished."""
    WORLD.Barrier()
    began = time.perf_counter()
    for _ in range(times):
        call()
    WORLD.Barrier()
    return time.perf_counter() - began


def _series(w: Array, t: Array, y: Array) -> tuple[float, Array]:
    """Least squares for a sine series: much arithmetic on little memory."""
    f, g, frequencies = 0.0, np.zeros_like(w), np.arange(1, w.size + 1)
    for start in range(0, len(t), 8):
        terms = np.sin(t[start : start + 8, None] * frequencies)
        r = terms @ w - y[start : start + 8]
        f, g = f + r @ r, g + 2 * r @ terms
    return f / len(t), g / len(t)


def train(problem: int, steps: int, joined: int) -> tuple[float, float]:
    """The seconds and the final loss of a run. Unless `joined`, there is no `comm` to pay for."""
    rng = np.random.default_rng(0)
    if problem:
        net = training.Training(_series, np.zeros(2_000), tuple(rng.random((2, 1_024))), 0.0)
    else:
        net = training.mlp(rng.standard_normal((4_096, 256)), rng.integers(10, size=4_096), 256)
    shard = tuple(np.array_split(column, WORLD.size)[WORLD.rank] for column in net.data)
    options = {"data": shard, "batch_size": 4_096, "lr": 1e-3, "tol": 0, "maxiter": steps}
    comm = WORLD if joined else None
    run = partial(fastopt.minimize, net.fun, net.x0, jac=True, comm=comm, **options)
    loss = run().fun
    return _seconds(run), loss


def exchange(rounds: int, batches: int, *sizes: int) -> list[dict[str, list[float]]]:
    """For each size, samples of the seconds per gradient. One batch makes an exact run."""
    answers = []
    for size in sizes:
        x0, steps = np.zeros(size), min(max(2 * 10**7 // size, 5), 2_000)
        options = {"data": np.zeros(batches), "lr": 1e-3, "tol": 0, "maxiter": steps, "rng": 0}
        run = partial(fastopt.minimize, lambda x, _: bowl(x), x0, jac=True, **options)
        alone, joined = partial(run, batch_size=1), partial(run, batch_size=WORLD.size, comm=WORLD)
        calls = {  # each with its repeats, and the gradients in all
            "alone": (alone, 1, alone().njev),
            "with comm": (joined, 1, joined().njev),
            "bare Allreduce": (partial(WORLD.Allreduce, MPI.IN_PLACE, x0.copy()), steps, steps),
        }
        turns = [
            {name: _seconds(call, times) / count for name, (call, times, count) in calls.items()}
            for _ in range(rounds + 1)
        ]
        answers.append({name: [turn[name] for turn in turns[1:]] for name in calls})
    return answers


if __name__ == "__main__":
    answer = {"train": train, "exchange": exchange}[sys.argv[1]](*map(int, sys.argv[2:]))
    if WORLD.rank == 0:
        print(json.dumps(answer))
