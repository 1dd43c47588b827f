"""Thousands of curve fits: `minimize_many` beside loops of SciPy's solvers, and optimistix."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.optimize import least_squares, minimize
from threadpoolctl import threadpool_limits

import fastopt

from .problems import decays
from .problems.datasets import Array
from .report import Report, power
from .settings import Settings
from .timing import interleave

LOOPED = 1_000  # of the fits that a loop is timed on


def with_fastopt(curves: Array) -> dict[str, Callable[..., Any]]:
    fit = partial(fastopt.minimize_many, x0=np.tile(decays.START, (len(curves), 1)), data=curves)
    return {
        "fastopt, NumPy": partial(fit, decays.many, jac=True),
        "fastopt, compiled": partial(fit, decays.compiled()),
    }


def _lbfgsb(curves: Array) -> Array:
    fit = partial(minimize, decays.one, decays.START, jac=True, method="L-BFGS-B")
    return np.array([fit(args=(y,)).x for y in curves])


def _least_squares(curves: Array) -> Array:
    fit = partial(least_squares, decays.residuals, decays.START, decays.jacobian, method="lm")
    return np.array([fit(args=(y,)).x for y in curves])


def with_optimistix(curves: Array, solver: str) -> Callable[[], Array]:
    """Compiled before it is timed."""
    import jax
    import optimistix

    jax.config.update("jax_enable_x64", True)
    method = getattr(optimistix, solver)(rtol=1e-5, atol=1e-5)

    def residuals(x: Any, y: Any) -> Any:
        return x[0] * jax.numpy.exp(-x[1] * decays.TIMES) + x[2] - y

    def fit(y: Any) -> Any:
        start = jax.numpy.asarray(decays.START)
        return optimistix.least_squares(residuals, method, start, y, throw=False).value

    compiled = jax.jit(jax.vmap(fit)).lower(curves).compile()
    return lambda: np.asarray(compiled(curves))


def fits(settings: Settings, report: Report) -> None:
    """Every solver has exact derivatives. SciPy's loops are fastest with one BLAS thread."""
    (count,) = settings.choose(settings.sizes, [10_000], [2_000])
    curves, looped = decays.curves(count), min(count, LOOPED)
    ours = with_fastopt(curves)
    loops = {"loop of L-BFGS-B": _lbfgsb, "loop of least_squares": _least_squares}
    calls = {name: lambda fit=fit: fit().x for name, fit in ours.items()}
    with report.skipping("optimistix"):
        for solver in "BFGS", "LevenbergMarquardt":
            calls[f"optimistix, {solver}"] = with_optimistix(curves, solver)
    with threadpool_limits(1, "blas"):
        found = {name: loop(curves) for name, loop in loops.items()}
        found |= {name: call() for name, call in calls.items()}
        calls |= {name: partial(loop, curves[:looped]) for name, loop in loops.items()}
        times = interleave(calls, settings.repeats(9), warm=False)
    times |= {name: times[name].per(looped / count) for name in loops}
    losses = {name: decays.many(x, curves)[0] for name, x in found.items()}
    baseline, rows = "loop of L-BFGS-B", []
    for name, time in times.items():
        excess = losses[name] / losses[baseline] - 1
        above = int(np.count_nonzero(~(excess <= 1e-6)))
        speed = times[baseline] / time
        rows.append({"solver": name, "time": time, "speed": speed, "above L-BFGS-B's loss": above})
        if name in ours:
            res = ours[name]()
            rows[-1]["calls a fit"] = res.nfev.mean()
            report.target(f"{name}: failures", int((~res.success).sum()), "≤", 0)
            report.target(f"{name}: fits above L-BFGS-B's loss by 1e-6 of it", above, "≤", 0)
            report.target(f"{name}: speed", speed, "≥", 150 if "compiled" in name else 50)
    report.table(f"{count:,} fits of a·exp(−b·t) + c to 16 points", rows)


def empty(settings: Settings, report: Report) -> None:
    """An image's background: with no signal, the rate of the decay is undetermined."""
    (count,) = settings.choose(settings.sizes, [10_000], [2_000])
    real, noise = decays.curves(count), np.random.default_rng(1).normal(size=(count, 16))
    kinds = {"a decay": real, "zeros": 0 * real, "noise alone": 0.05 * noise}
    calls = {kind: with_fastopt(curves)["fastopt, NumPy"] for kind, curves in kinds.items()}
    times, rows = interleave(calls, settings.repeats(3), warm=False), []
    for kind, call in calls.items():
        res = call()
        cells = {"time": times[kind], "calls a fit": res.nfev.mean(), "success": res.success.mean()}
        rows.append({"each curve is": kind, **cells})
    ratio = rows[1]["calls a fit"] / rows[0]["calls a fit"]
    report.target("calls for a curve of zeros, over those for a decay", ratio, "≤", 1)
    report.table(f"{count:,} fits with and without a signal", rows)


def scaling(settings: Settings, report: Report) -> None:
    sizes = settings.choose(settings.sizes, [10**4, 10**5, 10**6], [10**3, 10**4])
    fits = {size: with_fastopt(decays.curves(size)) for size in sizes}
    rows = []
    for name in fits[sizes[0]]:
        calls = {power(size): fits[size][name] for size in sizes}
        times = interleave(calls, settings.repeats(3), warm=False)
        rows.append({"solver": name, **times})
        for few, many in pairwise(sizes):
            growth = times[power(many)] / times[power(few)]
            report.target(f"{name}: {power(many)} over {power(few)}", growth, "≤", 1.2 * many / few)
    report.table("Time by the number of fits", rows)


PARTS = {"fits": fits, "empty": empty, "scaling": scaling}
