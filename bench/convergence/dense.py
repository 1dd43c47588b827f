"""Small smooth networks, where a dense quasi-Newton matrix gains digits that ten pairs cannot."""

from collections.abc import Callable
from functools import partial
from statistics import geometric_mean

import fastopt

from ..problems.problem import Problem
from ..problems.small_networks import physics, surrogate
from ..report import Report
from ..settings import Settings
from .attempts import TIGHT, attempt, scipy_solvers
from .workers import on_all_cores

EVALUATIONS = 3_000
TARGETS = {"bfgs": 1e-3, "adam": 1e-2}  # shares of L-BFGS-B's loss


def _losses(network: Callable[[int], Problem], seed: int, methods: list[str]) -> dict[str, float]:
    solvers = {m: partial(fastopt.minimize, method=m, maxfev=EVALUATIONS) for m in methods}
    solvers[TIGHT] = scipy_solvers(EVALUATIONS)[TIGHT]
    return {key: attempt(network(seed), solver).fun for key, solver in solvers.items()}


def dense(settings: Settings, report: Report) -> None:
    """The loss after a fixed number of evaluations."""
    methods, rows = settings.methods or ["bfgs", "adam", "lbfgs"], []
    seeds = range(settings.rounds or (1 if settings.quick else 3))
    for network in physics, surrogate:
        runs = on_all_cores(_losses, [(network, seed, methods) for seed in seeds])
        problem = network(0)
        means = {key: geometric_mean(run[key] for run in runs) for key in runs[0]}
        rows.append({"network": problem.name, "weights": problem.x0.size, **means})
        for method in [method for method in methods if method in TARGETS]:
            worst = max(run[method] / run[TIGHT] for run in runs)
            what = f"{problem.name}, {method}: loss over L-BFGS-B's, on the worst seed"
            report.target(what, worst, "<", TARGETS[method])
    report.table(f"The loss after {EVALUATIONS:,} evaluations: geometric means over seeds", rows)
