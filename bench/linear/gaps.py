"""The time to each accuracy. Every solver gets the least budget that reaches it."""

from functools import partial

from ..problems.training import LOGISTIC_MINIMA
from ..report import Report, power
from ..settings import Settings
from ..timing import Timing, interleave
from .logistic import Task, load

GAPS = 1e-2, 1e-3, 1e-4, 1e-6, 1e-8
BUDGETS = *range(1, 13), 14, 17, 20, 25, 30, 40, 50, 65, 80, 100, 130, 170, 220, 300, 400, 500
OURS = "fastopt, lbfgs"
SOLVERS = "newton-cholesky", "newton-cg", "liblinear", "lbfgs", "sag", "saga"


def curves(settings: Settings, report: Report) -> None:
    """The gap against time. Each point is a new fit with a larger budget."""
    results = {}
    for name in "a9a", "w8a":
        with report.skipping(name):
            results[name] = _trace(load(settings.data, name), LOGISTIC_MINIMA[name], settings)
    rows = []
    for name, points in results.items():
        for gap in GAPS:
            firsts = {
                solver: next((time for time, reached in curve if reached <= gap), None)
                for solver, curve in points.items()
            }
            rows.append({"data": name, "gap": power(gap), **firsts})
            ours, peers = firsts[OURS], [t for s, t in firsts.items() if t and "fastopt" not in s]
            if peers:
                lead = min(peers) / ours if ours else 0.0
                bound = 1.2 if gap == GAPS[-1] else 1
                report.target(f"{name}, {power(gap)}: lead over the best peer", lead, ">", bound)
    report.table("Time to a gap f − f* (–: not within about half a second)", rows)
    if report.out and results:
        with report.figure("linear", 1, len(results)) as grid:
            for axes, (name, points) in zip(grid.flat, results.items(), strict=True):
                for solver, curve in points.items():
                    seconds, gaps = [t.median for t, _ in curve], [max(g, 1e-12) for _, g in curve]
                    axes.loglog(seconds, gaps, ".-", label=solver, lw=3 if solver == OURS else 1)
                axes.set(title=name, xlabel="seconds", ylabel="f − f*", ylim=(1e-9, 1))


def _trace(task: Task, least: float, settings: Settings) -> dict[str, list[tuple[Timing, float]]]:
    running = {
        OURS: task.newton,
        "fastopt, adam": task.fastopt,
        **{name: partial(task.solver, name) for name in SOLVERS},
        "liblinear, dual": partial(task.solver, "liblinear", dual=True),
        "SGDClassifier": task.sgd_classifier,
    }
    points: dict[str, list[tuple[Timing, float]]] = {name: [] for name in running}
    for budget in BUDGETS[:: 4 if settings.quick else 1]:
        calls = {name: partial(fit, budget) for name, fit in running.items()}
        gaps = {name: task.loss(call()) - least for name, call in calls.items()}
        for name, time in interleave(calls, settings.repeats(3), warm=False).items():
            points[name].append((time, gaps[name]))
            if gaps[name] < GAPS[-1] or time.median > 0.5:
                del running[name]
    return points
