"""The time of one `Optimizer.step`."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

import fastopt

from .peers.rules import RULES
from .peers.steppers import STEPPERS, UNCHECKED, verify, with_fastopt, with_numpy, with_torch
from .report import Report, power
from .settings import Settings
from .timing import Timing, interleave

SIZES = 100, 10_000, 100_000, 1_000_000, 20_000_000
ADAM_SIZES = sorted([*SIZES, 1_000])
DTYPES = "float32", "float64"
QUICK_PEERS = "fastopt", UNCHECKED, "textbook", "NumPy", "PyTorch"

# Ours, the peer, the least and greatest size, and how many times as fast ours must be.
ADAM_TARGETS = [
    ("fastopt", "textbook", 1e4, np.inf, 5),
    ("fastopt", "textbook", 0, np.inf, 6),
    ("fastopt", "NumPy", 1e4, np.inf, 5),
    ("fastopt", "NumPy", 0, np.inf, 6),
    ("fastopt", "PyTorch", 0, 1e4, 6),
    ("fastopt", "PyTorch", 1e5, 1e5, 2.2),
    ("fastopt", "PyTorch", 1e6, 1e6, 1.15),
    (UNCHECKED, "PyTorch", 2e7, 2e7, 0.95),
    (UNCHECKED, "limit", 1e6, np.inf, 0.85),
    (UNCHECKED, "Numba", 1e4, np.inf, 0.9),
]
OTHER_TARGETS = [
    ("fastopt", "NumPy, NumPy out=, PyTorch, optax", 0, 1e6, 1),
    (UNCHECKED, "limit", 2e7, 2e7, 0.8),
]
TARGETS = {"adam": ADAM_TARGETS, "sgd": [*OTHER_TARGETS, (UNCHECKED, "optax", 1e6, 1e6, 0.95)]}

Times = dict[tuple[str, int], dict[str, Timing]]  # by dtype and size, then by contender


def sizes(settings: Settings, report: Report) -> None:
    """Every method, dtype and size."""
    report.note(
        '"unchecked" is `check_finite=False`. "textbook" is plain NumPy with Adam as the paper '
        'writes it; "NumPy" folds the bias corrections into scalars. '
        "PyTorch is fused where it can be, else foreach. "
        "Numba and the limit (the same bytes moved, with no arithmetic) are the faster of a serial "
        "and a parallel loop. Each peer's iterates are first checked against fastopt's, but for "
        "optax's NAdam and AMSGrad, whose formulas differ."
    )
    results: dict[str, Times] = {}
    for method in settings.choose(settings.methods, list(RULES), ["adam"]):
        times = results[method] = {}
        for dtype in settings.dtypes or DTYPES:
            names = _verified(QUICK_PEERS if settings.quick else STEPPERS, method, dtype, report)
            for size in settings.sizes or (ADAM_SIZES if method == "adam" else SIZES):
                rounds = settings.repeats(3 if method not in TARGETS else 5 if size > 1e6 else 15)
                times[dtype, size] = _time(names, method, dtype, size, rounds)
        report.table(f"One step of {method}", [_row(*key, row) for key, row in times.items()])
        _judge(method, times, report)
    if report.out:
        _plot(results, report)


def arrays(settings: Settings, report: Report) -> None:
    """Many small arrays in one step."""
    rows = []
    for dtype in settings.dtypes or DTYPES:
        steps = {}
        for name, build in ("fastopt", with_fastopt), ("PyTorch", with_torch):
            x, g = ([_normal(500, dtype) for _ in range(200)] for _ in range(2))
            with report.skipping(name):
                if stepper := build("adam", x, g):
                    steps[name] = stepper.step
        times = interleave(steps, settings.repeats(9))
        rows.append({"dtype": dtype, **times})
        if "PyTorch" in times:
            ratio = times["PyTorch"] / times["fastopt"]
            report.target(f"200 arrays of 500, {dtype}: speed over PyTorch fused", ratio, "≥", 3)
    report.table("One Adam step on 200 arrays of 500", rows)


def automatic(settings: Settings, report: Report) -> None:
    """Adam with ``lr="auto"``, on gradients that change, as the estimate of the rate needs."""
    rows = []
    for dtype in settings.dtypes or DTYPES:
        for size in settings.sizes or ADAM_SIZES[:-1]:
            x, g = _normal(size, dtype), _normal(size + 1, dtype)[1:].copy()
            opt, signs = fastopt.Optimizer(x.copy(), lr="auto"), itertools.cycle([g, -g])
            steps = {
                "automatic": lambda opt=opt, signs=signs: opt.step(next(signs)),
                "given": with_fastopt("adam", x.copy(), g).step,
                "NumPy": with_numpy("adam", x.copy(), g).step,
            }
            times = interleave(steps, settings.repeats(9))
            ratio = times["NumPy"] / times["automatic"]
            rows.append({"dtype": dtype, "size": power(size), **times, "over NumPy": ratio})
    report.table('One Adam step with lr="auto"', rows)
    report.target('lr="auto": speed over NumPy', min(row["over NumPy"] for row in rows), "≥", 4)


def zeros(settings: Settings, report: Report) -> None:
    """Moments that decay into the subnormal numbers would slow a step many times over."""
    rows, ratios = [], {}
    for method in settings.choose(settings.methods, list(RULES), ["adam"]):
        for dtype in settings.dtypes or DTYPES:
            g = np.ones(10_000, dtype)
            fresh = with_fastopt(method, _normal(g.size, dtype), g.copy()).step
            starved = with_fastopt(method, _normal(g.size, dtype), g).step
            starved()
            g[:] = 0
            for _ in range(2_000):
                starved()
            times = interleave({"fresh": fresh, "after zeros": starved}, settings.repeats(5))
            ratio = ratios[f"{method}, {dtype}"] = times["after zeros"] / times["fresh"]
            rows.append({"method": method, "dtype": dtype, **times, "ratio": ratio})
    report.table("A step on 1e4 parameters after 2,000 zero gradients", rows)
    worst = max(ratios, key=ratios.__getitem__)
    report.target(f"time after zeros over fresh (worst: {worst})", ratios[worst], "≤", 1.2)


def _normal(size: int, dtype: str) -> np.ndarray:
    return np.random.default_rng(size).standard_normal(size, np.dtype(dtype))


def _verified(names: Iterable[str], method: str, dtype: str, report: Report) -> list[str]:
    usable = []
    for name in names:
        with report.skipping(name.partition("/")[0]):
            verify(name, method, dtype)
            usable.append(name)
    return usable


def _time(names: list[str], method: str, dtype: str, size: int, rounds: int) -> dict[str, Timing]:
    g = _normal(size, dtype)
    hopeless = [name for name in names if size < 1e4 and name.endswith("/parallel")]
    steppers = {name: STEPPERS[name](method, g.copy(), g) for name in names if name not in hopeless}
    best: dict[str, Timing] = {}
    for name, timing in interleave({n: s.step for n, s in steppers.items() if s}, rounds).items():
        name = name.partition("/")[0]
        best[name] = min(timing, best.get(name, timing))
    return best


def _row(dtype: str, size: int, times: dict[str, Timing]) -> dict[str, object]:
    peers = [peer for peer in ("textbook", "NumPy", "PyTorch") if peer in times]
    ratios = {f"× {peer}": times[peer] / times["fastopt"] for peer in peers}
    return {"dtype": dtype, "size": power(size), **times, **ratios}


def _judge(method: str, times: Times, report: Report) -> None:
    """Each target, at the dtype, size and peer where it is hardest."""
    for ours, peers, low, high, bound in TARGETS.get(method, OTHER_TARGETS):
        covered = {key: row for key, row in times.items() if low <= key[1] <= high}
        ratios = [
            (row[peer] / row[ours], peer, dtype, size)
            for ((dtype, size), row), peer in itertools.product(covered.items(), peers.split(", "))
            if peer in row
        ]
        if ratios:
            ratio, peer, dtype, size = min(ratios)
            ends = {min(size for _, size in covered), max(size for _, size in covered)}
            span = " to ".join(map(power, sorted(ends)))
            rival = peer if peer == peers else f"the best peer, {peer}"
            what = f"{method} ({ours}), {span}: speed over {rival} (worst: {dtype}, {power(size)})"
            report.target(what, ratio, "≥", bound)


def _plot(results: dict[str, Times], report: Report) -> None:
    """The time per parameter: of the first method alone (Adam if it ran), then of them all."""
    first = "adam" if "adam" in results else next(iter(results))
    dtypes = list(dict.fromkeys(dtype for dtype, _ in results[first]))
    with report.figure("steps", 1, len(dtypes)) as grid:
        for axes, dtype in zip(grid.flat, dtypes, strict=True):
            _draw(axes, first, dtype, results[first])
    if len(results) > 1:
        panels = list(itertools.product(results, dtypes))
        with report.figure("steps-all", -(-len(panels) // 4), 4) as grid:
            for axes, (method, dtype) in zip(grid.flat, panels, strict=False):
                _draw(axes, method, dtype, results[method])
            for axes in grid.flat[len(panels) :]:
                axes.remove()


def _draw(axes: Any, method: str, dtype: str, times: Times) -> None:
    rows = {size: row for (kind, size), row in sorted(times.items()) if kind == dtype}
    for name in next(iter(rows.values())):
        style = {"limit": "k:", "fastopt": "C3o-", UNCHECKED: "C3--"}.get(name)
        colour = "90124568"[list(STEPPERS).index(name) - 2] if not style else ""
        nanoseconds = [1e9 * row[name].median / size for size, row in rows.items()]
        axes.loglog(list(rows), nanoseconds, style or f"C{colour}.-", label=name)
    axes.set(title=f"{method}, {dtype}", xlabel="parameters", ylabel="ns per parameter and step")


PARTS = {"sizes": sizes, "arrays": arrays, "automatic": automatic, "zeros": zeros}
