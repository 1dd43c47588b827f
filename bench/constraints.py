"""Constrained problems, beside SLSQP and trust-constr."""

import tracemalloc
import warnings
import zlib
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize, stats
from threadpoolctl import threadpool_limits

import fastopt

from .problems import constrained, large_constrained
from .problems.constrained import Constrained
from .report import Report
from .settings import Settings
from .timing import interleave

STEPS = 1000
TIGHT = partial(optimize.minimize, method="SLSQP", options={"ftol": 1e-12, "maxiter": STEPS})
SOLVERS = {
    "fastopt": partial(fastopt.minimize, maxiter=STEPS),
    "SLSQP": partial(optimize.minimize, method="SLSQP"),
    "SLSQP, ftol=1e-12": TIGHT,
    "trust-constr": partial(optimize.minimize, method="trust-constr", options={"maxiter": 300}),
}
POSINGS = "own units", "other units", "no derivatives"


def _in_other_units(problem: Constrained, name: str) -> tuple[Constrained, Any]:
    """Each variable and constraint is times 1e-3 to 1e3, and f times 1e-6 or 1e6."""
    rng = np.random.default_rng([zlib.crc32(name.encode()), 0])
    units = 10 ** rng.uniform(-3, 3, problem.x0.size)
    rows = 10 ** rng.uniform(-3, 3, len(problem.packed(problem.x0)))
    rows[0] = rng.choice([1e-6, 1e6])
    return problem.rescaled(units, rows), units


def _is_local_minimum(problem: Constrained, x: Any) -> bool:
    """Whether x is feasible, and a tight SLSQP finds nothing lower from there."""
    onward = TIGHT(**problem._replace(x0=x).call(True))
    is_feasible = problem._replace(lowest=1e99).is_solved_by
    return is_feasible(x) and (
        not is_feasible(onward.x) or problem._replace(lowest=onward.fun).is_solved_by(x)
    )


def _attempt(solver: Any, name: str, problem: Constrained, posing: str) -> Counter[str]:
    posed, units = _in_other_units(problem, name) if posing == "other units" else (problem, 1)
    given, counts = posed.call(posing != "no derivatives"), Counter[str]()
    fun = given.pop("fun")
    with warnings.catch_warnings(action="ignore"), suppress(ValueError, ArithmeticError):
        res = solver(lambda x: counts.update(["calls"]) or fun(x), **given)
        counts["solved"] = int(problem.is_solved_by(x := res.x / units))
        counts["and said so"] = int(counts["solved"] and res.success)
        is_false = res.success and not counts["solved"] and not _is_local_minimum(problem, x)
        counts["false successes"] = int(is_false)
    return counts


def cutest(settings: Settings, report: Report) -> None:
    """Evaluations are a geometric mean, over the problems that default SLSQP solves as well."""
    folder = settings.data / "cutest"
    solvers = settings.choose(None, list(SOLVERS), list(SOLVERS)[:3])
    for half, names in constrained.HALVES.items():
        constrained.export(folder, names)
        problems, rows = {name: constrained.load(folder, name) for name in names}, []
        for posing in settings.choose(None, POSINGS, POSINGS[:2]):
            plain = "own units" if posing == "other units" else posing
            base = [_attempt(SOLVERS["SLSQP"], *item, plain) for item in problems.items()]
            for solver in solvers[
                : 3 if posing == "no derivatives" else None
            ]:  # trust-constr is too slow
                runs = [_attempt(SOLVERS[solver], *item, posing) for item in problems.items()]
                pairs = zip(runs, base, strict=True)
                ratio = stats.gmean(
                    [a["calls"] / b["calls"] for a, b in pairs if a["solved"] and b["solved"]]
                )
                total = sum(runs, Counter[str]())
                counts = {key: total[key] for key in ("solved", "and said so", "false successes")}
                rows.append(
                    {
                        "posed with": posing,
                        "solver": solver,
                        **counts,
                        "evaluations over SLSQP's": float(ratio),
                    }
                )
                if solver == "fastopt":
                    what, share = (
                        f"{half}, {posing}",
                        (78 if posing == "no derivatives" else 81) / 86,
                    )
                    report.target(
                        f"{what}: solved", total["solved"], "≥", round(share * len(names))
                    )
                    report.target(f"{what}: false successes", total["false successes"], "≤", 1)
                    if posing != "no derivatives":
                        report.target(f"{what}: evaluations over SLSQP's", float(ratio), "≤", 1.5)
        report.table(f"{len(names)} constrained problems ({half})", rows)


def _race(given: dict[str, Any], dense: dict[str, Any], settings: Settings) -> list[dict[str, Any]]:
    fits = {
        "fastopt": partial(fastopt.minimize, **given),
        "SLSQP": partial(
            optimize.minimize, **dense, method="SLSQP", options={"ftol": 1e-9, "maxiter": STEPS}
        ),
        "trust-constr": partial(optimize.minimize, **given, method="trust-constr"),
    }
    results: dict[str, Any] = {}
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        kept = {name: lambda name=name: results.update({name: fits[name]()}) for name in fits}
        times = interleave(kept, settings.repeats(3), warm=False)
    lowest = results["fastopt"].fun
    return [
        {
            "solver": name,
            "time": times[name],
            "steps": int(res.nit),
            "a step": times[name].per(res.nit),
            "f over fastopt's, less 1": float((res.fun - lowest) / abs(lowest)),
        }
        for name, res in sorted(results.items())
    ]


def times(settings: Settings, report: Report) -> None:
    """Whole calls, on one thread. SLSQP is given dense Jacobians, as it needs."""
    rows = []
    for size in settings.choose(settings.sizes, [20, 100, 500, 1000], [20, 100]):
        control = [large_constrained.control(size // 2, form).given for form in (size > 200, False)]
        cases = {"portfolio": [large_constrained.portfolio(size).given] * 2} if size < 1000 else {}
        for name, forms in (cases | {"control": control}).items():
            slsqp, ours, _ = found = _race(*forms, settings)
            rows += [{"problem": name, "variables": size, **row} for row in found]
            if size in (100, 500):
                report.target(
                    f"{name}, {size}: a step over SLSQP's", ours["a step"] / slsqp["a step"], "≤", 1
                )
            if size == 1000:
                report.target(
                    "500 sparse equalities: time over SLSQP's",
                    ours["time"] / slsqp["time"],
                    "≤",
                    1 / 3,
                )
    report.table("Time to the answer", rows)


def large(settings: Settings, report: Report) -> None:
    rows = []
    for make in large_constrained.portfolio, large_constrained.entropy:
        for size in settings.choose(settings.sizes, [10_000, 100_000], [10_000]):
            given, lowest = make(size, seed=2)
            tracemalloc.start()
            res = fastopt.minimize(**given)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            time = interleave({"time": partial(fastopt.minimize, **given)}, 1, warm=False)["time"]
            gap, what = abs(res.fun / lowest - 1), f"{make.__name__}, {size:,}"
            rows.append(
                {
                    "problem": what,
                    "ending": res.reason,
                    "evaluations": res.nfev,
                    "gap": gap,
                    "seconds": time.median,
                    "peak, in vectors": peak / (8 * size),
                }
            )
            report.target(f"{what}: gap", gap, "≤", 1e-5)
            report.target(f"{what}: evaluations", res.nfev, "≤", 4000)
    report.table("Many weights", rows)


PARTS = {"cutest": cutest, "times": times, "large": large}
