"""`curve_fit` and `least_squares`, with no Jacobian given, beside SciPy's and optimistix."""

import errno
import warnings
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

import fastopt

from .problems import curves, nist
from .problems.curves import Curves
from .problems.problem import Array
from .report import Report, power
from .settings import Settings
from .timing import Timing, interleave

TIGHT = {"ftol": 1e-15, "xtol": 1e-15, "maxfev": 100_000}
SOLVERS: dict[str, Callable[..., Any]] = {
    "fastopt": fastopt.curve_fit,
    "curve_fit": optimize.curve_fit,
    **{
        f"MINPACK, tight, factor {factor}": partial(optimize.curve_fit, factor=factor, **TIGHT)
        for factor in (100, 1)
    },
}
DIGITS = 4  # in every parameter, of a fit that is solved
LOOPED, CHECKED = 100, 1_000  # fits that a loop of SciPy's is timed on, and compared on
BOUNDS = [0, 0, -5], [10, 10, 5]
SINGLE_TARGETS = {
    "curve_fit": (1.3, 1.3, 1.3),
    "with bounds": (16, 12, 4),
    "least_squares": (5.5, 5.5, 2.3),
}
MANY_TARGETS = dict(zip(curves.MANY, (80, 25, 380), strict=True))


class Score(NamedTuple):
    digits: float
    error_digits: float
    calls: int
    is_false: bool  # whether it returned a covariance, at a point that is no local minimum


def _digits(found: Array, certified: Array) -> float:
    return float(np.nan_to_num(-np.log10(abs(found / certified - 1).max() + 1e-11)).clip(0))


def _score(solver: Callable[..., Any], fit: nist.Fit, start: Array, units: Array) -> Score:
    """The last of the `units` is that of the response."""
    calls, unit, units = 0, units[-1], units[:-1]

    def model(x: Array, *p: float) -> Array:
        nonlocal calls
        calls += 1
        return np.asarray(nist.MODELS[fit.name](p * units, *x) * unit)

    def residuals(b: Array) -> Array:
        return np.asarray(fit.residuals(b[:, None])[:, 0])

    try:
        p, covariance = solver(model, fit.predictors, fit.response * unit, start / units)
    except (RuntimeError, ValueError):
        return Score(0, 0, calls, False)
    p, errors = p * units, np.sqrt(np.diag(covariance)) * units
    digits, is_false = _digits(p, fit.certified), False
    if digits < DIGITS and np.isfinite(errors).all():
        tight = dict.fromkeys(["ftol", "xtol", "gtol"], 1e-15)
        lowest = optimize.least_squares(residuals, p, "3-point", x_scale="jac", **tight).cost
        is_false = 2 * lowest < (1 - 1e-6) * np.sum(residuals(p) ** 2) - 1e-20
    return Score(digits, _digits(errors, fit.certified_errors), calls, bool(is_false))


def _quietly(part: Callable[[Settings, Report], None]) -> Callable[[Settings, Report], None]:
    def run(settings: Settings, report: Report) -> None:
        with warnings.catch_warnings(action="ignore"):
            part(settings, report)

    return run


def certified(settings: Settings, report: Report) -> None:
    if not (fits := nist.fits(settings.data / "nist")):
        raise FileNotFoundError(errno.ENOENT, "", str(settings.data / "nist" / "*.dat"))
    rng, given = np.random.default_rng(0), [(fit, x) for fit in fits for x in fit.starts]
    sets = {
        "NIST's starts": [(fit, x, np.ones(x.size + 1)) for fit, x in given],
        "Random units": [(fit, x, 10 ** rng.uniform(-6, 6, x.size + 1)) for fit, x in given],
        "Starts off by up to 3×": [
            (fit, x * 3 ** rng.uniform(-1, 1, x.size), np.ones(x.size + 1))
            for fit, x in given * settings.repeats(20)
        ],
    }
    for title, cases in sets.items():
        rows = []
        for name, solver in SOLVERS.items():
            digits, errors, calls, false = np.transpose([_score(solver, *case) for case in cases])
            cells = {"solved": int(sum(digits >= DIGITS)), "false": int(sum(false))}
            cells |= {"digits": digits.mean(), "of errors": errors.mean(), "calls": int(sum(calls))}
            rows.append({"solver": name, **cells})
        report.table(f"{title}: {len(cases):,} fits", rows)
        ours, best = rows[0], max(row["solved"] for row in rows[1:])
        report.target(f"{title}: false successes", ours["false"], "≤", 0)
        least = {"NIST's starts": len(cases), "Random units": len(cases) - 2}.get(title, best)
        report.target(f"{title}: solved", ours["solved"], "≥", least)
        if cases is sets["NIST's starts"]:
            report.target("digits", ours["digits"], "≥", 8.2)
            report.target("digits of the errors", ours["of errors"], "≥", 6.7)
            report.target("calls", ours["calls"], "≤", 7000)


def single_calls(points: int, library: Any) -> dict[str, Callable[[], Any]]:
    t, start = np.linspace(0, 4, points), [1, 1, 0]
    y = curves.decay(t, 2.5, 1.3, 0.5) + np.random.default_rng(0).normal(0, 0.05, points)
    fit = partial(library.curve_fit, curves.decay, t, y, start)
    return {
        "curve_fit": fit,
        "with bounds": partial(fit, bounds=BOUNDS),
        "least_squares": partial(library.least_squares, lambda p: curves.decay(t, *p) - y, start),
    }


def one(settings: Settings, report: Report) -> None:
    sizes = 16, 1_000, 1_000_000
    rows = []
    for points in settings.choose(settings.sizes, sizes, sizes[:2]):
        ours, theirs = (single_calls(points, library) for library in (fastopt, optimize))
        for name, targets in SINGLE_TARGETS.items():
            calls = {"fastopt": ours[name], "SciPy": theirs[name]}
            times = interleave(calls, settings.repeats(21 if points < 1e5 else 7))
            speed = times["SciPy"] / times["fastopt"]
            rows.append({"call": name, "points": points, **times, "speed": speed})
            if points in sizes:
                report.target(
                    f"{name}, {points:,} points", speed, "≥", targets[sizes.index(points)]
                )
    report.table("One fit of a·exp(−b·t) + c", rows)


def _together(data: Curves, model: Callable[..., Any] | None = None) -> Any:
    return fastopt.curve_fit(model or data.model, data.x, data.y, data.start, bounds=data.bounds)


def _loop(data: Curves, count: int) -> tuple[Array, Array]:
    fit = partial(optimize.curve_fit, data.model, data.x, p0=data.start, bounds=data.bounds)
    popt, pcov = zip(*(fit(y, maxfev=10_000) for y in data.y[:count]), strict=True)
    return np.array(popt), np.array(pcov)


def _in_model(data: Curves) -> float:
    """The seconds that one run spends in the model."""
    spent = 0.0

    def timed(*arguments: Any) -> Any:
        nonlocal spent
        began = perf_counter()
        values = data.model(*arguments)
        spent += perf_counter() - began
        return values

    _together(data, timed)
    return spent


def _optimistix(data: Curves) -> Callable[[], Array]:
    """Compiled before it is timed. It has no bounds, so a sigmoid keeps it within them."""
    import jax
    import optimistix

    jax.config.update("jax_enable_x64", True)
    solver, (low, high) = optimistix.LevenbergMarquardt(rtol=1e-5, atol=1e-5), data.bounds
    is_bounded = np.isfinite(low).any()
    first = jax.scipy.special.logit((data.start - low) / (high - low)) if is_bounded else data.start

    def parameters(z: Any) -> Any:
        return low + (high - low) * jax.nn.sigmoid(z) if is_bounded else z

    def residuals(z: Any, y: Any) -> Any:
        return data.model(data.x, *parameters(z), xp=jax.numpy) - y

    def fit(y: Any) -> Any:
        start = jax.numpy.asarray(first)
        found = optimistix.least_squares(residuals, solver, start, y, max_steps=32, throw=False)
        return parameters(found.value)

    compiled = jax.jit(jax.vmap(fit)).lower(data.y).compile()
    return lambda: np.asarray(compiled(data.y))


def _excess(data: Curves, popt: Array, theirs: Array) -> Array:
    """Each loss over SciPy's, less 1."""
    count = len(theirs)
    losses = [
        ((data.model(data.x, *p[:count].T[..., None]) - data.y[:count]) ** 2).sum(1)
        for p in (popt, theirs)
    ]
    return np.asarray(losses[0] / losses[1] - 1)


def many(settings: Settings, report: Report) -> None:
    (count,) = settings.choose(settings.sizes, [10_000], [1_000])
    speeds, answers, looped = [], [], min(count, LOOPED)
    for name, make in curves.MANY.items():
        data = make(count)
        calls = {"fastopt": partial(_together, data), "a loop": partial(_loop, data, looped)}
        with report.skipping("optimistix"):
            calls["optimistix"] = _optimistix(data)
        times = interleave(calls, settings.repeats(15), warm=False)
        times["a loop"] = times["a loop"].per(looped / count)
        times["the model's calls"] = Timing.of(
            [_in_model(data) for _ in range(settings.repeats(9))]
        )
        speeds.append({"model": name, **times, "speed": times["a loop"] / times["fastopt"]})
        report.target(f"{name}: speed", speeds[-1]["speed"], "≥", MANY_TARGETS[name])

        (popt, pcov), (their_popt, their_pcov) = _together(data), _loop(data, CHECKED)
        excess, pcov = _excess(data, popt, their_popt), pcov[: len(their_pcov)]
        ratios = np.sqrt(np.einsum("kii->ki", pcov) / np.einsum("kii->ki", their_pcov))
        known = np.isfinite(pcov[:, 0, 0])
        counts = {"higher": excess > 1e-6, "lower": excess < -1e-6, "no covariance": ~known}
        counts["errors off by 1%"] = known & (abs(excess) <= 1e-6) & (abs(ratios - 1).max(1) > 0.01)
        if "optimistix" in calls:
            counts["optimistix higher"] = ~(
                _excess(data, calls["optimistix"](), their_popt) <= 1e-6
            )
        answers.append({"model": name, **{key: int(sum(rows)) for key, rows in counts.items()}})
        for key in "higher", "errors off by 1%":
            report.target(f"{name}: {key}", answers[-1][key], "≤", 0)
    report.table(f"{count:,} fits", speeds)
    report.table(f"Of the first {min(count, CHECKED):,}, beside SciPy's losses and errors", answers)


def scaling(settings: Settings, report: Report) -> None:
    sizes = settings.choose(settings.sizes, [10**4, 10**5, 10**6], [10**3, 10**4])
    calls = {power(size): partial(_together, curves.decaying(size)) for size in sizes}
    times = interleave(calls, settings.repeats(5), warm=False)
    for few, more in pairwise(sizes):
        growth = times[power(more)] / times[power(few)]
        report.target(f"{power(more)} fits over {power(few)}", growth, "≤", 1.2 * more / few)
    report.table("Time by the number of fits", [times])


PARTS = {
    name: _quietly(part)
    for name, part in {"nist": certified, "one": one, "many": many, "scaling": scaling}.items()
}
