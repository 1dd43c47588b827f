"""Minibatches and Monte Carlo: the automatic rate against a tuned one."""

import math
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import gmean

import fastopt
from fastopt.objectives import Linear

from ..peers.rules import RULES
from ..problems import datasets, training
from ..problems.training import Training
from ..report import Report
from ..settings import Settings
from .workers import on_all_cores

EPOCHS = 20


class Run(NamedTuple):
    gap: float
    nfev: int
    nit: int


@cache
def _load(folder: Path, name: str) -> tuple[Training, Any]:
    """A problem, and the function to minimise: for speed, the compiled one if it exists."""
    if name == "mlp":
        net = training.mlp(*datasets.digits())
        return net, net.fun
    if name == "poisson":
        return training.poisson(), Linear("poisson")
    if name == "california":
        return training.california(folder), Linear("squared")
    problem = training.logistic(folder, name)
    return problem, Linear("logistic", l2=1 / len(problem.data[1]))


def _train(problem: Training, fun: Any, method: str, seed: int, **options: Any) -> Run:
    options = {"data": problem.data, "epochs": EPOCHS, "weight_decay": 0.0, **options}
    result = fastopt.minimize(fun, problem.x0, method=method, jac=True, rng=seed, **options)
    with np.errstate(all="ignore"):
        gap = problem.gap(result.x)
    return Run(gap if math.isfinite(gap) else math.inf, result.nfev, result.nit)


def _median(train: Callable[..., Run], seeds: int, **options: Any) -> Run:
    return Run(*np.median([train(seed, **options) for seed in range(seeds)], axis=0).tolist())


def _tune(train: Callable[..., Run], seeds: int, reach: int) -> tuple[Run, float]:
    """Scan the decades with short runs, then walk on the median of full ones.

    The walk ends at a rate that is the best within `reach` half-decades on either side.
    """

    def at(power: float) -> Run:
        return _median(train, seeds, lr=10.0**power, schedule="linear")

    best: float = min(range(-5, 9), key=lambda p: train(0, lr=10.0**p, schedule="linear", epochs=2))
    moves = sorted((k / 2 for k in range(-reach, reach + 1)), key=abs)
    while (better := min((best + move for move in moves), key=at)) != best:
        best = better
    return at(best), 10.0**best


def _compare(
    folder: Path, name: str, method: str, seeds: int
) -> tuple[Run, Run, float, Run | None]:
    """The run with no lr, the tuned one and its rate, and for Adam the run at lr=1e-3."""
    train = cache(partial(_train, *_load(folder, name), method))
    usual = _median(train, seeds, lr=1e-3) if method == "adam" else None
    return _median(train, seeds), *_tune(train, seeds, 3 if usual else 1), usual


def minibatch(settings: Settings, report: Report) -> None:
    """Every method with no lr, against itself at its best rate with linear decay."""
    report.note(
        "Minibatches of 128, 20 epochs, medians over 5 seeds for Adam and 3 for the others. "
        "A gap is f − f*; the MLP's f* is taken as 0. Tuned has linear decay, and a rate that "
        "beats the half-decades on either side (for Adam, three each way), found at no charge."
    )
    names, adam, summary = [], [], []
    for name in *training.LOGISTIC_MINIMA, "california", "poisson", "mlp":
        with report.skipping(name):
            _load(settings.data, name)
            names.append(name)
    methods = settings.choose(settings.methods, list(RULES), ["adam"])
    jobs = {
        (method, name): (
            settings.data,
            name,
            method,
            settings.repeats(5 if method == "adam" else 3),
        )
        for method in methods
        for name in names
    }
    results = dict(zip(jobs, on_all_cores(_compare, jobs.values()), strict=True))
    for method in methods:
        ratios, extras = {}, []
        for name in names:
            ours, best, lr, usual = results[method, name]
            ratios[name] = ours.gap / best.gap
            extras.append((ours.nfev - best.nfev) / best.nit)
            if usual:
                adam.append(
                    {"problem": name, "fastopt": ours.gap, "tuned": best.gap, "its lr": lr}
                    | {"constant lr=1e-3": usual.gap}
                    | {"evaluations": round(ours.nfev), "extra": f"{extras[-1]:.1%}"}
                )
        mean, worst = float(gmean(list(ratios.values()))), max(ratios, key=ratios.__getitem__)
        most = f"{max(extras):.1%}"
        summary.append({"method": method, **ratios, "geometric mean": mean, "most extra": most})
        if method == "adam":
            report.target("adam: gap over tuned, geometric mean", mean, "≤", 1)
        bound = 1 if method == "adam" else 30
        report.target(f"{method}: gap over tuned (worst: {worst})", ratios[worst], "≤", bound)
        report.target(f"{method}: extra evaluations, % at most", 100 * max(extras), "≤", 15)
    report.table("Adam on minibatches: the remaining gap", adam)
    report.table("Remaining gap with no lr, over the same method's when tuned", summary)


def known(settings: Settings, report: Report) -> None:
    """Stochastic runs with a known answer."""
    seeds = settings.repeats(5)
    problem, rows = training.variational(), []
    start = problem.gap(problem.x0)

    def through_batches(seed: int) -> Any:
        return fastopt.minimize(problem.fun, problem.x0, jac=True, batches=problem.draw, rng=seed)

    def own_noise(seed: int) -> Any:
        rng = np.random.default_rng(seed)
        return fastopt.minimize(lambda w: problem.fun(w, problem.draw(rng)), problem.x0, jac=True)

    for name, run in ("batches=", through_batches), ("its own noise", own_noise):
        results = [run(seed) for seed in range(seeds)]
        gap = float(np.median([problem.gap(result.x) for result in results]))
        successes = f"{sum(result.success for result in results)} of {seeds}"
        rows.append({"through": name, "start": start, "final gap": gap, "successes": successes})
        report.target(f"variational inference, {name}: share of gap left", gap / start, "≤", 1e-3)
    report.table("Gaussian variational inference, in nats", rows)

    with report.skipping("a9a"):
        a9a = training.logistic(settings.data, "a9a")
        run = _median(partial(_train, a9a, a9a.fun, "adam"), seeds, lr=0.03, schedule="linear")
        what = "a9a, lr=0.03 with linear decay, 20 epochs: share of gap left"
        report.target(what, run.gap / a9a.gap(a9a.x0), "≤", 1e-3)
