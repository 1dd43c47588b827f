"""Whether a minibatch run ends at a minimum, how soon, and whether it says so truly."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean
from typing import Any

import numpy as np
from scipy import optimize
from threadpoolctl import threadpool_limits

import fastopt

from ..problems.datasets import Array
from ..problems.fits import DEVELOPMENT, FITS, HELD_OUT, Fit
from ..report import Report
from ..settings import Settings
from ..timing import interleave
from .workers import on_all_cores

GOAL = 0.01  # noise gaps
PEER_EVALUATIONS = 3000
PEER_MEMORIES = 10, 30
FEW_VARIABLES = 50
BUDGETS: dict[str, dict[str, Any]] = {
    **{
        f"adam, epochs={epochs}": {"method": "adam", "epochs": epochs} for epochs in (1, 5, 20, 100)
    },
    **{f"{method}, epochs=20": {"method": method, "epochs": 20} for method in ("sgd", "rmsprop")},
    **{f"adam, lr={lr}": {"method": "adam", "lr": lr} for lr in (0.001, 0.03)},
    **{
        f"adam, lr={lr}, linear": {"method": "adam", "lr": lr, "schedule": "linear"}
        for lr in (0.001, 0.03)
    },
}


@dataclass(frozen=True)
class Run:
    """How a call ended: `gaps` and `distance` are the truth, `estimate` is the result's own."""

    variables: int
    passes: float
    extra_calls: int
    success: bool
    gaps: float
    estimate: float

    @property
    def distance(self) -> float:
        return math.sqrt(self.variables * self.gaps)

    @property
    def converged(self) -> bool:
        return self.success and self.gaps <= GOAL

    @property
    def well_estimated(self) -> bool:
        return self.distance / 3 <= self.estimate <= 3 * self.distance


def _solve(fit: Fit, seed: int, **options: Any) -> Run:
    rows = 0

    def counted(w: Array, *batch: Any) -> tuple[float, Array]:
        nonlocal rows
        rows += batch[0].shape[0]
        return fit.fun(w, *batch)

    res = fastopt.minimize(counted, fit.x0, jac=True, data=fit.data, rng=seed, **options)
    gaps, estimate = fit.gaps(res.x), res.get("distance", math.nan)
    return Run(fit.x0.size, rows / fit.rows, res.nfev - res.nit, bool(res.success), gaps, estimate)


def _halves(settings: Settings, report: Report) -> Iterator[tuple[str, dict[str, Fit]]]:
    """Each half's name, and those of its fits whose data is there."""
    halves = {"development": DEVELOPMENT, "held out": HELD_OUT}
    for half in settings.choose(None, list(halves), ["development"]):
        found = {}
        for name, make in halves[half].items():
            with report.skipping(name):
                found[name] = make(settings.data)
        yield half, found


def _seeds(settings: Settings) -> range:
    return range(settings.rounds or (1 if settings.quick else 3))


def _share(flags: Sequence[bool]) -> float:
    return sum(flags) / len(flags) if flags else math.nan


def _count(flags: Sequence[bool]) -> str:
    return f"{sum(flags)} of {len(flags)}"


def _verdict(run: Run) -> str:
    return "yes" if run.converged else "**false**" if run.success else "no"


def _peer(fit: Fit, memory: int, steps: int = PEER_EVALUATIONS, callback: Any = None) -> Any:
    options = {"maxcor": memory, "maxiter": steps, "maxfun": PEER_EVALUATIONS}
    return optimize.minimize(
        fit.fun, fit.x0, fit.data, "L-BFGS-B", jac=True, tol=0, callback=callback, options=options
    )


def _steps_in_hindsight(fit: Fit, memory: int) -> int | None:
    """The number of L-BFGS-B's first iterate within the goal, if there is one."""
    losses = []

    def record(intermediate_result: Any) -> None:
        losses.append(intermediate_result.fun)

    goal = fit.least_from(_peer(fit, memory, callback=record).x) + GOAL * fit.noise_gap
    return next((step for step, loss in enumerate(losses, 1) if loss <= goal), None)


def _race(fit: Fit, seeds: range) -> dict[str, Any]:
    """The default call's time over the seeds, and L-BFGS-B's at its better memory."""
    steps = {memory: _steps_in_hindsight(fit, memory) for memory in PEER_MEMORIES}
    arrived = {memory: count for memory, count in steps.items() if count}
    peers = {
        f"maxcor={memory}": partial(_peer, fit, memory, count)
        for memory, count in (arrived or dict.fromkeys(steps, PEER_EVALUATIONS)).items()
    }
    turns = iter(seeds)

    def ours() -> None:
        fastopt.minimize(fit.fun, fit.x0, jac=True, data=fit.data, rng=next(turns))

    calls: dict[str, Callable[[], object]] = {"fastopt": ours, **peers}
    with threadpool_limits(1):  # on more, the BLAS of SciPy and that of NumPy slow each other down
        times = interleave(calls, len(seeds), warm=False)
    best = min(peers, key=times.__getitem__)
    return {
        "time": times["fastopt"],
        "L-BFGS-B": times[best],
        "its passes": f"{peers[best]().nfev}{'' if arrived else ' †'}",
        "speed": times[best] / times["fastopt"],
    }


def fits(settings: Settings, report: Report) -> None:
    """The default call, beside full-batch L-BFGS-B stopped in hindsight. This part is timed."""
    seeds = _seeds(settings)
    report.note(
        f"A run has converged if it succeeds within {GOAL} noise gaps of a minimum. L-BFGS-B is "
        "stopped at its first iterate that is as near; † marks a whole run that has none."
    )
    for half, found in _halves(settings, report):
        rows, everything = [], []
        for name, fit in found.items():
            runs, lbfgs = [_solve(fit, seed) for seed in seeds], _solve(fit, 0, method="lbfgs")
            everything += runs
            rows.append(
                {
                    "fit": name,
                    "variables": fit.x0.size,
                    "rows": fit.rows,
                    "converged": _count([run.converged for run in runs]),
                    "false successes": sum(run.success and not run.converged for run in runs),
                    "worst gaps": max(run.gaps for run in runs),
                    "passes": geometric_mean([run.passes for run in runs]),
                    **_race(fit, seeds),
                    "lbfgs passes": lbfgs.passes,
                    "lbfgs success": _verdict(lbfgs),
                }
            )
        report.table(f"The default call on minibatch fits, {half}", rows)
        passes, speed, exact = (
            geometric_mean([row[column] for row in rows])
            for column in ("passes", "speed", "lbfgs passes")
        )
        report.note(f"On the {half} fits, lbfgs takes {exact:.0f} passes in the geometric mean.")
        share = _share([run.converged for run in everything])
        wrong = sum(row["false successes"] for row in rows)
        report.target(f"fits, {half}: share of runs that converge and say so", share, "≥", 0.95)
        report.target(f"fits, {half}: false successes", wrong, "≤", 0)
        report.target(f"fits, {half}: passes", passes, "≤", 30)
        report.target(f"fits, {half}: speed over L-BFGS-B", speed, "≥", 1.2)


def _budgeted(settings: Settings, name: str) -> dict[str, list[Run]]:
    fit = FITS[name](settings.data)
    with np.errstate(all="ignore"):  # a given rate may diverge
        return {
            key: [_solve(fit, seed, **options) for seed in _seeds(settings)]
            for key, options in BUDGETS.items()
        }


def _wrong(runs: Sequence[Run]) -> int:
    """The successes beyond three standard errors."""
    return sum(run.success and run.distance > 3 for run in runs)


def _near(runs: Sequence[Run]) -> list[bool]:
    """The verdicts of the runs of few variables that end within half a standard error."""
    return [run.success for run in runs if run.variables <= FEW_VARIABLES and run.distance <= 0.5]


def _estimated(runs: Sequence[Run]) -> list[bool]:
    """Of the runs that estimate their distance, whether each is within a factor of three."""
    return [run.well_estimated for run in runs if not math.isnan(run.estimate)]


def _summary(runs: Sequence[Run]) -> dict[str, Any]:
    return {
        "median distance": float(np.median([run.distance for run in runs])),
        "successes": _count([run.success for run in runs]),
        "beyond 3": _wrong(runs),
        "farthest success": max((run.distance for run in runs if run.success), default=None),
        "within 0.5, and say so": _count(_near(runs)),
        "estimates within 3×": _count(_estimated(runs)),
        "mean nfev − nit": float(np.mean([run.extra_calls for run in runs])),
    }


def verdicts(settings: Settings, report: Report) -> None:
    """Runs with a budget or a rate: `success` and `distance` beside the true standard errors."""
    for half, found in _halves(settings, report):
        results = on_all_cores(_budgeted, [(settings, name) for name in found])
        by_fit = [[run for runs in result.values() for run in runs] for result in results]
        by_call = {key: [run for result in results for run in result[key]] for key in BUDGETS}
        report.table(
            f"Verdicts in standard errors, by fit, {half}",
            [{"fit": name, **_summary(runs)} for name, runs in zip(found, by_fit, strict=True)],
        )
        report.table(
            f"Verdicts in standard errors, by call, {half}",
            [{"call": key, **_summary(runs)} for key, runs in by_call.items()],
        )
        everything = [run for runs in by_fit for run in runs]
        said, close = _share(_near(everything)), _share(_estimated(everything))
        prefix, few = f"verdicts, {half}:", f"up to {FEW_VARIABLES} variables"
        report.target(f"{prefix} successes beyond 3 standard errors", _wrong(everything), "≤", 0)
        report.target(f"{prefix} share within 0.5 that say so, {few}", said, "≥", 0.9)
        report.target(f"{prefix} share of estimates within a factor of 3", close, "≥", 0.67)
