"""Noisy functions with no gradient: bowls, and variational circuits beside textbook SPSA."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import minimize

import fastopt

from ..problems.circuits import Ising
from ..problems.problem import Array
from ..report import Report
from ..settings import Settings
from .workers import on_all_cores

CALLS = 4000
# Qubits, layers, field and shots.
CIRCUITS = (
    (4, 3, 1.0, 1000),
    (6, 3, 1.0, 200),
    (5, 4, 0.7, 4000),
    (3, 3, 1.5, 100),
    (6, 4, 2.0, 500),
)
FIRST_MOVE = 0.1  # radians


def textbook(
    fun: Callable[[Array], float], x: Array, calls: int, rng: Any, width: float | None
) -> Array:
    """SPSA with the gains of Spall (1998). With no `width`, it is the noise's deviation."""

    def gradient(x: Array, width: float) -> Array:
        way = rng.choice([-1.0, 1.0], x.size)
        return (fun(x + width * way) - fun(x - width * way)) / (2 * width) * way

    width = width or float(np.std([fun(x) for _ in range(10)], ddof=1))
    steps = (calls - 30) // 2
    slope = np.mean([abs(gradient(x, width)[0]) for _ in range(10)])
    gain = FIRST_MOVE * (steps / 10 + 1) ** 0.602 / slope
    for k in range(1, steps + 1):
        x = x - gain / (steps / 10 + k) ** 0.602 * gradient(x, width / k**0.101)
    return x


def _gaps(qubits: int, layers: int, field: float, shots: int, seed: int) -> list[float]:
    circuit, rng = Ising(qubits, layers, field), np.random.default_rng(seed)
    x0, fun = (
        rng.uniform(-np.pi, np.pi, circuit.size),
        partial(circuit.measure, shots=shots, rng=rng),
    )
    ours = fastopt.minimize(fun, x0, jac="spsa", maxfev=CALLS, rng=seed).x
    theirs = (textbook(fun, x0, CALLS, rng, width) for width in (None, 0.2))
    best = minimize(circuit.energy, ours).x
    return [circuit.energy(x) - circuit.ground for x in (ours, *theirs, best)]


def _bowl(jac: str | None, size: int, start: float, seed: int) -> float:
    rng = np.random.default_rng(seed)

    def fun(x: Array) -> float:
        return float(np.sum((x - 1) ** 2) + 0.05 * rng.normal())

    x = fastopt.minimize(fun, np.full(size, start), jac=jac, maxfev=CALLS, rng=seed).x
    return float(np.sum((x - 1) ** 2))


def bowls(settings: Settings, report: Report) -> None:
    """The loss that is left on a bowl with noise of 0.05."""
    seeds, rows = settings.repeats(21), []
    for case in (*((None, 3, start) for start in (0.0, 1e-3, 1e3)), ("spsa", 40, 3.0)):
        left = [_bowl(*case, seed) for seed in range(seeds)]
        jac, size, start = case
        rows.append({"jac": str(jac), "variables": size, "start": start})
        rows[-1] |= {"median": float(np.median(left)), "worst": max(left)}
    report.table(f"Noisy bowls: the loss after {CALLS:,} calls, in {seeds} runs", rows)
    report.target("SPSA: the loss left of 160", max(left), "≤", 0.1)


def spsa(settings: Settings, report: Report) -> None:
    """The energy that is left above the ground state's, from random angles."""
    seeds, rows = settings.repeats(21), []
    for circuit in CIRCUITS[: 1 if settings.quick else None]:
        gaps = np.median(on_all_cores(_gaps, [(*circuit, seed) for seed in range(seeds)]), axis=0)
        names = "qubits", "layers", "field", "shots", "fastopt", "Spall", "c = 0.2", "no noise"
        rows.append(dict(zip(names, (*circuit, *gaps.tolist()), strict=True)))
    report.table(f"Ising chains: the median energy gap of {seeds} runs of {CALLS:,} calls", rows)
    ratio = np.exp(np.mean([np.log(row["fastopt"] / row["Spall"]) for row in rows]))
    report.target("SPSA: the energy gap over that of Spall's gains", float(ratio), "≤", 0.5)
