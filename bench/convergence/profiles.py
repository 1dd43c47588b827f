"""CUTEst's problems: who solves them, in how many evaluations, and who claims so falsely."""

import math
import zlib
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fastopt

from ..problems.cutest import LARGE, SMALL, export, load, missing
from ..problems.problem import Array, Problem
from ..report import Report
from ..settings import Settings
from .attempts import DEFAULT, DENSE, TIGHT, Attempt, Totals, attempt, scipy_solvers, suits
from .smooth import Solver
from .workers import on_all_cores

Runs = dict[str, Attempt]  # on one problem, by solver

SETS = {"small": SMALL, "large": LARGE}
METHODS = {"small": ["lbfgs", "adam"], "large": ["lbfgs"]}
TARGETS = {  # solved; evaluations to the target; in all
    ("small", "lbfgs"): (170, 1, 2),
    ("small", "adam"): (165, 2, 3),
    ("large", "lbfgs"): (52, 0.9, 3),
}
EITHER = "BFGS or, with bounds,\nL-BFGS-B, tol=0"
GIVEN = "as given"
TERMS = (
    "The problems are CUTEst's (Gould, Orban and Toint), as ported in sif2jax: small ones have up "
    "to 200 variables, and large ones up to 5,000. Solved means f − f* ≤ 1e-5·|f*| + "
    "1e-7·min(1, f₀ − f*), where f* is the lowest value that any solver reached. A false success "
    "is an unsolved one that BFGS or L-BFGS-B then lowers by over 1%. Evaluations are counted from "
    "outside, and given as geometric-mean multiples of default L-BFGS-B's where both solve. BFGS "
    "runs only on the small problems without bounds."
)


def _solvers(methods: Sequence[str]) -> dict[str, Solver]:
    return {method: partial(fastopt.minimize, method=method) for method in methods}


def _names(size: str, settings: Settings) -> list[str]:
    """The problems to run, exported first so that the workers do not all do it."""
    names, folder = SETS[size][:: 8 if settings.quick else 1], settings.data / "cutest"
    if missing(folder, names):
        on_all_cores(export, [(folder,)])
    return names


def _cells(totals: Totals) -> dict[str, float]:
    columns = "problems", "solved", "says so", "false successes", "to the target", "in all"
    return dict(zip(columns, totals, strict=True))


def _honesty(what: str, totals: Totals, report: Report) -> None:
    report.target(f"{what}: false successes", totals.false, "≤", 0)
    share = totals.says_so / max(totals.solved, 1)
    report.target(f"{what}: share of the solved that say so", share, "≥", 0.95)


def _compare(data: Path, name: str, methods: list[str]) -> Runs:
    problem, solvers = load(data / "cutest", name), _solvers(methods) | scipy_solvers()
    return {key: attempt(problem, solver) for key, solver in solvers.items() if suits(key, problem)}


def cutest(settings: Settings, report: Report) -> None:
    """fastopt with nothing but a method's name, beside SciPy's default and its best settings."""
    results = {}
    for size in SETS:
        names, methods = _names(size, settings), settings.methods or METHODS[size]
        rows = on_all_cores(_compare, [(settings.data, name, methods) for name in names])
        results[size] = rows
        report.note(TERMS)
        report.table(
            f"CUTEst, {size}: evaluations to the target, of those in all",
            [{"problem": name, **row} for name, row in zip(names, rows, strict=True)],
        )
        totals = {
            solver: Totals.of(*zip(*pairs, strict=True))
            for solver in [*methods, *scipy_solvers()]
            if (pairs := [(row[solver], row[DEFAULT]) for row in rows if solver in row])
        }
        report.table(
            f"CUTEst, {size}: totals", [{"solver": s, **_cells(t)} for s, t in totals.items()]
        )
        for method in methods:
            what, ours = f"CUTEst, {size}, {method}", totals[method]
            _honesty(what, ours, report)
            if (size, method) in TARGETS and not settings.quick:
                solved, to_target, in_all = TARGETS[size, method]
                report.target(f"{what}: solved, of {len(rows)}", ours.solved, "≥", solved)
                report.target(f"{what}: evaluations to the target", ours.to_target, "≤", to_target)
                report.target(f"{what}: evaluations in all", ours.in_all, "≤", in_all)
    if report.out:
        with report.figure("profile", 1, len(results)) as grid:
            for axes, (size, rows) in zip(grid[0], results.items(), strict=True):
                _draw(axes, size, rows)


def profile(costs: Mapping[str, Sequence[float]], factors: Array) -> dict[str, Array]:
    """Dolan and Moré's performance profile: the share of the problems that each solver solves
    within each factor of the least cost. An infinite cost is a failure."""
    table = np.array(list(costs.values()), float)[:, :, None]
    within = np.isfinite(table) & (table <= factors * table.min(axis=0))
    return dict(zip(costs, within.mean(axis=1), strict=True))


def _draw(axes: Any, size: str, rows: list[Runs]) -> None:
    costs = {name: [row[name].to_target for row in rows] for name in rows[0] if name != DENSE}
    if any(DENSE in row for row in rows):
        costs[EITHER] = [row.get(DENSE, row[TIGHT]).to_target for row in rows]
    peers = {DEFAULT: ("0.6", ":"), TIGHT: ("0.15", "--"), EITHER: ("0.45", "-.")}
    factors = np.geomspace(1, 64, 400)
    for index, (name, shares) in enumerate(profile(costs, factors).items()):
        color, dashes = peers.get(name, (f"C{index}", "-"))
        label = name if name in peers else f"fastopt, {name}"
        axes.step(factors, shares, where="post", color=color, linestyle=dashes, label=label)
    axes.set(xscale="log", xlim=(1, 64), ylim=(0, 1), title=f"{len(rows)} {size} CUTEst problems")
    axes.set(xlabel="evaluations to the target, over the fewest", ylabel="share solved")
    axes.set_xticks(ticks := 2 ** np.arange(7), [f"{tick}×" for tick in ticks])
    axes.minorticks_off()


def variants(problem: Problem) -> dict[str, dict[str, Any]]:
    """Arguments for `Problem.rescaled`. The problem's name seeds its variables' units."""
    rng = np.random.default_rng(zlib.crc32(problem.name.encode()))
    return {
        GIVEN: {},
        "each x·1e-3…1e3": {"x_factor": 10 ** rng.uniform(-3, 3, problem.x0.size)},
        "f·1e-6": {"f_factor": 1e-6},
        "f·1e6": {"f_factor": 1e6},
        "f + 1e4": {"offset": 1e4},
    }


def _vary(data: Path, name: str, methods: list[str]) -> dict[str, Runs]:
    problem, scipy = load(data / "cutest", name), scipy_solvers()
    solvers = _solvers(methods) | {TIGHT: scipy[TIGHT]}
    runs = {
        variant: {key: attempt(problem, solver, **units) for key, solver in solvers.items()}
        for variant, units in variants(problem).items()
    }
    runs[GIVEN][DEFAULT] = attempt(problem, scipy[DEFAULT])
    return runs


def invariance(settings: Settings, report: Report) -> None:
    """The small problems in other units, which should hardly change the outcome."""
    names, methods = _names("small", settings), settings.methods or METHODS["small"]
    rows = on_all_cores(_vary, [(settings.data, name, methods) for name in names])
    references, table = [row[GIVEN][DEFAULT] for row in rows], []
    for solver in [*methods, TIGHT]:
        given = [row[GIVEN][solver] for row in rows]
        for variant in rows[0]:
            runs = [row[variant][solver] for row in rows]
            table.append({"solver": solver, "units": variant} | _cells(Totals.of(runs, references)))
            if solver in methods and variant != GIVEN:
                what, ours = f"CUTEst, {solver}, {variant}", Totals.of(runs, given)
                _honesty(what, ours, report)
                most = math.floor(0.95 * sum(run.solved for run in given))
                report.target(f"{what}: solved (95% of those as given)", ours.solved, "≥", most)
                report.target(f"{what}: evaluations over those as given", ours.in_all, "≤", 1.25)
    report.note(TERMS)
    report.table("CUTEst, small, in other units: judged, and L-BFGS-B counted, as given", table)
