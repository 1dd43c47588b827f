"""Small networks: the automatic rate, `Optimizer(lr="auto")` and Muon against tuned Adam."""

import time
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.stats import gmean

import fastopt

from ..report import Report
from ..settings import Settings
from .workers import on_all_cores

if TYPE_CHECKING:
    from ..problems.networks import Network

AUTOMATIC, STEPPED, MUON, TIMED = "no lr", 'lr="auto"', "Muon", "Muon, in Adam's time"


class Run(NamedTuple):
    loss: float
    nfev: float
    nit: float
    seconds: float


def _halves() -> dict[str, list[str]]:
    from ..problems.networks import DEVELOPMENT, HELD_OUT

    halves = {"development": DEVELOPMENT, "held out": HELD_OUT}
    return {half: [make.__name__ for make in makers] for half, makers in halves.items()}


def _network(name: str) -> "Network":
    from ..problems.networks import NETWORKS

    return NETWORKS[name]()


def _minimize(net: "Network", seed: int, **options: Any) -> Any:
    options = {"data": net.data, "batch_size": net.batch_size, "epochs": net.epochs, **options}
    return fastopt.minimize(net.fun, net.start(seed), jac=True, rng=seed, **options)


def _train(net: "Network", seed: int, **options: Any) -> Run:
    began = time.process_time()
    result = _minimize(net, seed, **options)
    seconds = time.process_time() - began
    return Run(net.loss(result.x), result.nfev, result.nit, seconds)


def _step(net: "Network", seed: int) -> float:
    params, rows, rng = net.start(seed), len(net.data[0]), np.random.default_rng(seed)
    steps = rows // net.batch_size * net.epochs
    opt = fastopt.Optimizer(params, lr="auto", schedule="linear", maxiter=steps)
    for _ in range(net.epochs):
        for batch in rng.permutation(rows).reshape(-1, net.batch_size):
            opt.step(net.fun(params, *(a[batch] for a in net.data))[1])
    return net.loss(params)


def _best_power(loss: Callable[[int], float], power: int) -> int:
    while (better := min(power, power - 1, power + 1, key=loss)) != power:
        power = better
    return power


def _compare(name: str, seeds: int) -> dict[str, Any]:
    net = _network(name)
    train = cache(partial(_train, net))

    def median(seeds: int = seeds, **options: Any) -> Run:
        return Run(*np.median([train(seed, **options) for seed in range(seeds)], axis=0).tolist())

    def at(power: int, seeds: int = seeds) -> Run:
        return median(seeds, lr=10 ** (power / 2), schedule="linear")

    best = _best_power(lambda power: at(power, 1).loss, -4)
    best = _best_power(lambda power: at(power).loss, best)
    tuned, ours, muon = at(best), median(), median(method="muon")
    losses = {
        "second best": min(at(best - 1).loss, at(best + 1).loss),
        AUTOMATIC: ours.loss,
        STEPPED: float(np.median([_step(net, seed) for seed in range(seeds)])),
        MUON: muon.loss,
        TIMED: median(method="muon", maxiter=int(muon.nit * tuned.seconds / muon.seconds)).loss,
    }
    return (
        {"network": name, "steps": round(tuned.nit), "tuned": tuned.loss}
        | {"its lr": 10 ** (best / 2)}
        | {column: loss / tuned.loss for column, loss in losses.items()}
        | {"Muon's time": muon.seconds / tuned.seconds}
        | {"extra, %": 100 * (ours.nfev - tuned.nfev) / tuned.nit}
    )


def networks(settings: Settings, report: Report) -> None:
    """Twelve networks, of which the automatic rate was developed on six."""
    report.note(
        "Medians over 3 seeds. Tuned is Adam with linear decay at the best rate of a half-decade "
        'grid, and the other losses are multiples of its. `Optimizer(lr="auto")` has linear decay '
        "too. Muon has no lr; in Adam's time, it takes as many steps as fit."
    )
    for half, names in _halves().items():
        rows = on_all_cores(_compare, [(name, settings.repeats(3)) for name in names])
        columns = "second best", AUTOMATIC, STEPPED, MUON, TIMED, "Muon's time"
        means = {column: float(gmean([row[column] for row in rows])) for column in columns}
        for column, bound in (AUTOMATIC, 1.4), (STEPPED, 1.6), (MUON, 0.5):
            what = f"{half}, {column}: loss over tuned Adam's, geometric mean"
            report.target(what, means[column], "≤", bound)
        for column in AUTOMATIC, STEPPED:
            worst, name = max((row[column] / row["second best"], row["network"]) for row in rows)
            what = f"{half}, {column}: loss over the second-best rate's (worst: {name})"
            report.target(what, worst, "≤", 1)
        extra = max(row["extra, %"] for row in rows)
        report.target(f"{half}: extra evaluations, % at most", extra, "≤", 15)
        report.table(f"Networks, {half}", [*rows, {"network": "geometric mean", **means}])


def _stop_early(name: str, seeds: int) -> dict[str, Any]:
    """Few rows, so that most of the networks overfit."""
    net = _network(name)
    order = np.random.default_rng(0).permutation(len(net.data[0]))
    rows = len(order) * 3 // 4 if name == "embeddings" else min(len(order) * 3 // 4, 1536)
    rows -= rows % net.batch_size
    data, held = (tuple(a[part] for a in net.data) for part in (order[:rows], order[rows:][:512]))
    options = {"data": data, "validation": lambda p: net.value(p, *held), "patience": 5}
    row: dict[str, Any] = {"network": name}
    for column, lr in (AUTOMATIC, None), ("lr=1e-3", 1e-3):
        runs = [_minimize(net, seed, lr=lr, epochs=200, **options) for seed in range(seeds)]
        row[column] = float(np.median([run.validation.fun.min() for run in runs]))
        row[f"epochs, {column}"] = int(np.median([len(run.validation.fun) - 1 for run in runs]))
    return row | {"ratio": row[AUTOMATIC] / row["lr=1e-3"]}


def patience(settings: Settings, report: Report) -> None:
    """The same networks, with up to 200 epochs and a patience of 5."""
    for half, names in _halves().items():
        rows = on_all_cores(_stop_early, [(name, settings.repeats(3)) for name in names])
        ratios = [row["ratio"] for row in rows]
        what = f"{half}: validation loss over that of lr=1e-3"
        report.target(f"{what}, geometric mean", float(gmean(ratios)), "≤", 1)
        report.target(f"{what} (worst: {names[np.argmax(ratios)]})", max(ratios), "≤", 1)
        report.table(f"The lowest validation loss, {half}", rows)
