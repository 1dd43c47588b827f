"""fastopt as the local method of SciPy's `basinhopping`, on 13 Lennard-Jones atoms."""

from typing import Any

import numpy as np
from scipy import optimize

import fastopt

from ..problems import clusters
from ..problems.problem import Array
from ..report import Report
from ..settings import Settings
from .attempts import DEFAULT
from .workers import on_all_cores

CLASSES = {"lbfgs": "LBFGS", "adam": "Adam"}


def _local(name: str) -> dict[str, Any]:
    """Arguments for SciPy's `minimize`."""
    method = name if name == DEFAULT else getattr(fastopt, CLASSES[name])()
    return {"method": method, "jac": True}


def _hop(name: str, seed: int, hops: int) -> tuple[int, float]:
    """The evaluations, counted from outside, and the lowest energy."""
    calls = 0

    def counted(x: Array) -> tuple[float, Array]:
        nonlocal calls
        calls += 1
        return clusters.energy(x)

    x0 = clusters.start(seed)
    with np.errstate(all="ignore"):
        result = optimize.basinhopping(counted, x0, hops, minimizer_kwargs=_local(name), rng=seed)
    return calls, float(result.fun)


def _breaks(name: str, seed: int) -> bool:
    with np.errstate(all="ignore"):
        result = optimize.minimize(clusters.energy, clusters.start(seed), **_local(name))
    return clusters.pieces(result.x) > 1


def _row(name: str, seeds: int, hops: int, starts: int) -> dict[str, Any]:
    calls, energies = zip(*(_hop(name, seed, hops) for seed in range(seeds)), strict=True)
    return {
        "local method": name,
        "evaluations": sum(calls),
        "lowest energies": ", ".join(f"{energy:.3f}" for energy in energies),
        "in pieces": sum(_breaks(name, seed) for seed in range(starts)),
    }


def hopping(settings: Settings, report: Report) -> None:
    """The cost of a global search, and how many single descents blow the cluster apart."""
    seeds, (hops, starts) = settings.repeats(3), (5, 10) if settings.quick else (50, 40)
    names = [*(name for name in CLASSES if name in (settings.methods or CLASSES)), DEFAULT]
    rows = on_all_cores(_row, [(name, seeds, hops, starts) for name in names])
    report.table(
        f"13 Lennard-Jones atoms: {seeds} searches of {hops} hops, and {starts} single descents",
        rows,
    )
    for row in rows[:-1]:
        what = f"Lennard-Jones, {row['local method']}"
        ratio = row["evaluations"] / rows[-1]["evaluations"]
        report.target(f"{what}: basinhopping's evaluations over L-BFGS-B's", ratio, "≤", 4)
        report.target(f"{what}: clusters in pieces, of {starts}", row["in pieces"], "≤", 0)
