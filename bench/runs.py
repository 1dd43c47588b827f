"""The time and memory of whole calls of `minimize`."""

import math
import time
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from itertools import product, repeat
from typing import Any

import numpy as np
from scipy import optimize

import fastopt

from .memory import peak_bytes
from .peers.rules import LR, RULES, textbook_adam
from .problems import datasets, training
from .problems.datasets import Array
from .report import Report, power
from .settings import Settings
from .timing import Timing, interleave, settle

Objective = Callable[..., tuple[float, Array]]


def numpy_adam(fun: Objective, x: Array, batches: Iterable[Any]) -> Array:
    """The loop that people write by hand."""
    m, v = np.zeros_like(x), np.zeros_like(x)
    for t, batch in enumerate(batches, 1):
        x, m, v = textbook_adam(x, fun(x, *batch)[1], m, v, t)
    return x


def bowl(x: Array, out: Array | None = None) -> tuple[float, Array]:
    """A cheap objective that calls no threaded BLAS. Its minimum is too far away to reach."""
    g = np.subtract(x, 1e4, out)
    return float(g @ g if g.size < 1_000 else np.einsum("i,i", g, g)) / 2, g


def _adam(fun: Objective, x0: Array, steps: int, **options: Any) -> Any:
    result = fastopt.minimize(fun, x0, jac=True, maxiter=steps, **{"lr": LR, **options})
    assert result.nit == steps, result.message
    return result


def _race(x0: Array, steps: int) -> tuple[dict[str, Callable[[], Any]], int]:
    """Both loops, checked to end at the same point, and fastopt's count of evaluations."""
    calls = {
        "fastopt": partial(_adam, bowl, x0, steps),
        "NumPy loop": lambda: numpy_adam(bowl, x0, repeat((), steps)),
    }
    result = calls["fastopt"]()
    np.testing.assert_allclose(result.x, calls["NumPy loop"](), rtol=1e-3)
    return calls, result.nfev


def overhead(settings: Settings, report: Report) -> None:
    """What a step costs beyond the user's function, on 10 parameters."""
    x0, steps = np.zeros(10), 5_000
    calls, nfev = _race(x0, steps)
    times = interleave({**calls, "fun": partial(bowl, x0)}, settings.repeats(15))
    ours = times["fastopt"].per(steps, less=nfev * times["fun"].median)
    theirs = times["NumPy loop"].per(steps, less=steps * times["fun"].median)
    row = {"fastopt": ours, "NumPy loop": theirs, "the function, taken off": times["fun"]}
    report.table("Time per step outside the function: 10 parameters, 5,000 steps", [row])
    report.target("10 parameters: overhead over the NumPy loop's", ours / theirs, "≤", 0.25)


def large(settings: Settings, report: Report) -> None:
    """A cheap gradient, so that the optimizer's share is the most it can be."""
    rows, steps = [], 50
    for size in settings.sizes or [1_000_000]:
        for dtype in "float32", "float64":
            times = interleave(
                _race(np.zeros(size, dtype), steps)[0], settings.repeats(5), warm=False
            )
            per_step = {name: timing.per(steps) for name, timing in times.items()}
            rows.append({"size": power(size), "dtype": dtype, **per_step})
            what = f"{power(size)} {dtype} parameters: speed over the NumPy loop"
            report.target(what, times["NumPy loop"] / times["fastopt"], "≥", 3)
    report.table(f"Time per step of a whole {steps}-step call with a cheap gradient", rows)


def outside(settings: Settings, report: Report) -> None:
    """What a long step costs beyond the user's function, beside `Optimizer.step` alone."""
    rows, steps = [], 300
    for size in settings.sizes or [1_000_000]:
        x0, buffer = np.zeros(size), np.empty(size)
        answer = bowl(x0)
        loops = {
            "bare step": (_own_loop, lambda x, answer=answer: answer),
            "bare step after fun": (_own_loop, bowl),
            "minimize": (_adam, bowl),
            "minimize, reused gradient": (_adam, partial(bowl, out=buffer)),
        }
        for label, threads in ("default threads", None), ("one thread", 1):
            samples: dict[str, list[float]] = {name: [] for name in loops}
            for _, (name, (loop, fun)) in product(range(settings.repeats(5)), loops.items()):
                settle()
                samples[name].append(_between(loop, fun, x0, steps, lr=LR, threads=threads))
            times = {name: Timing.of(seconds) for name, seconds in samples.items()}
            rows.append({"size": power(size), "on": label, **times})
            ratio = max(times["minimize"], times["minimize, reused gradient"]) / times["bare step"]
            what = f"{power(size)}, {label}: time outside fun over the bare step"
            report.target(what, ratio, "≤", 1.5)
    report.table("Mean time between two calls of the function: Adam, float64", rows)


def _between(loop: Callable[..., Any], fun: Objective, *args: Any, **options: Any) -> float:
    """The mean seconds from the end of one call of `fun` to the start of the next."""
    starts, ends = [], []

    def timed(x: Array) -> tuple[float, Array]:
        starts.append(time.perf_counter())
        answer = fun(x)
        ends.append(time.perf_counter())
        return answer

    loop(timed, *args, **options)
    return float(np.subtract(starts[1:], ends[:-1]).mean())


def mlp(settings: Settings, report: Report) -> None:
    """784-128-10 in float32. fastopt's time includes its opening and closing passes."""
    rows, epochs = 2_560 if settings.quick else 12_800, 20
    X, y = (a[:rows] for a in datasets.fashion_mnist(datasets.fashion_folder(settings.data)))
    net, losses = training.mlp(X, y, hidden=128), {}

    def ours() -> None:
        options = {"data": net.data, "epochs": epochs, "lr": LR, "rng": 0}
        losses["fastopt"] = fastopt.minimize(net.fun, net.x0, jac=True, **options).fun

    def by_hand() -> None:
        rng = np.random.default_rng(0)
        picks = (i for _ in range(epochs) for i in rng.permutation(rows).reshape(-1, 128))
        ends.append(numpy_adam(net.fun, net.x0, ((X[i], y[i]) for i in picks)))

    ends: list[Array] = []
    calls: dict[str, Callable[[], object]] = {"fastopt": ours, "NumPy loop": by_hand}
    with report.skipping("MLPClassifier"):
        from sklearn.neural_network import MLPClassifier

        peer = MLPClassifier([128], alpha=0, batch_size=128, max_iter=epochs, random_state=0)
        calls["MLPClassifier"] = partial(peer.set_params(n_iter_no_change=epochs).fit, X, y)
    with warnings.catch_warnings(action="ignore"):  # that max_iter was reached
        times = interleave(calls, settings.repeats(3), warm=False)
    losses["NumPy loop"] = net.gap(ends[-1])
    if "MLPClassifier" in times:
        losses["MLPClassifier"] = float(-np.log(peer.predict_proba(X)[range(rows), y]).mean())
        ratio = times["MLPClassifier"] / times["fastopt"]
        report.target("MLP: speed over MLPClassifier", ratio, ">", 1)
    report.target(
        "MLP: speed over the NumPy loop", times["NumPy loop"] / times["fastopt"], "≥", 1.3
    )
    report.table(
        f"An MLP (784-128-10, float32, batch 128) on {rows:,} Fashion-MNIST rows, {epochs} epochs",
        [{"": n, "per epoch": t.per(epochs), "final loss": losses[n]} for n, t in times.items()],
    )


def blas(settings: Settings, report: Report) -> None:
    """Matrix products between steps, whose idle threads would fight with the step's."""
    rng, rows = np.random.default_rng(0), []
    for size in settings.choose(settings.sizes, [10**5, 10**6, 10**7], [10**5, 10**6]):
        side, steps = round(size**0.5), min(max(10**8 // size, 10), 1_000)
        X, Y = rng.standard_normal((2, 32, side), np.float32)
        W = np.zeros((side, side), np.float32)

        def fun(W: Array, X: Array = X, Y: Array = Y) -> tuple[float, Array]:
            residual = X @ W - Y
            return float(np.vdot(residual, residual)) / 2, X.T @ residual

        for name, run in ("Optimizer", _own_loop), ("minimize", _adam):
            call = partial(run, fun, W, steps, lr=1e-6)
            calls = {"default": call, "threads=1": partial(call, threads=1)}
            times = interleave(calls, settings.repeats(7), warm=False)
            ratio = times["default"] / times["threads=1"]
            per_step = {key: timing.per(steps) for key, timing in times.items()}
            rows.append({"size": power(size), "through": name, **per_step, "ratio": ratio})
            what = f"BLAS gradient, {power(size)}, {name}: time over threads=1"
            report.target(what, ratio, "≤", 1.1)
    report.table("Time per iteration with a BLAS gradient, float32, from a new optimizer", rows)


def _own_loop(fun: Objective, x0: Array, steps: int, **options: Any) -> None:
    x = x0.copy()
    optimizer = fastopt.Optimizer(x, **options)
    for _ in range(steps):
        optimizer.step(fun(x)[1])


def memory(settings: Settings, report: Report) -> None:
    """Peaks by tracemalloc, with the function's own gradient and the result counted."""
    x0 = np.zeros(max(settings.sizes or [500_000]))
    g, rows = np.ones_like(x0), []
    curvature = np.linspace(1, 100, x0.size)

    def valley(x: Array) -> tuple[float, Array]:
        g = x - 1
        f = float(np.einsum("i,i,i", g, g, curvature)) / 2
        return f, np.multiply(g, curvature, out=g)

    def step(method: str) -> None:
        fastopt.Optimizer(x0, method, lr=0.0).step(g)

    # A run without an lr must be long enough to reach its convergence test.
    for method in settings.choose(settings.methods, ["sgd", "adam", "amsgrad"], ["adam"]):
        run = partial(fastopt.minimize, valley, x0, method=method, jac=True, maxiter=250)
        calls = {
            "Optimizer": (partial(step, method), 0),
            "minimize with lr": (partial(run, lr=LR), 5),
            "minimize, no lr, polish=False": (partial(run, polish=False), 8),
            "minimize, no lr": (run, math.inf),
        }
        states, peaks = RULES[method].states, {}
        for name, (call, allowed) in calls.items():
            peaks[name] = round(peak_bytes(call) / x0.nbytes, 1)
            what = f"{name}, {method}: arrays beyond the state"
            if allowed < math.inf:  # the finish's memory is compared with SciPy's in `lbfgs`
                report.target(what, round(peaks[name] - states, 1), "≤", allowed)
        if method == "adam":
            by_hand = peak_bytes(lambda: numpy_adam(valley, x0, repeat((), 3)))
            peaks["NumPy loop"] = round(by_hand / x0.nbytes, 1)
        rows.append({"method": method, "its state": states, **peaks})
    report.table("Peak memory, in arrays of x's size (tracemalloc; x0 is not counted)", rows)

    lengths = (10**4, 10**5) if settings.quick else (10**5, 10**6)
    kB = [peak_bytes(partial(_adam, bowl, np.zeros(10), n, tol=0)) / 1e3 for n in lengths]
    table = [{"steps": n, "peak, kB": peak} for n, peak in zip(lengths, kB, strict=True)]
    report.table("Peak memory of a long run on 10 parameters", table)
    report.target("peak memory of ten times the steps, as a ratio", kB[1] / kB[0], "≤", 1.1)


def chain(x: Array) -> tuple[float, Array]:
    """A row of springs: cheap, free of BLAS, and far too ill-conditioned to finish."""
    stretch, g = np.diff(x), np.zeros_like(x)
    g[1:] = stretch
    g[:-1] -= stretch
    return float(np.einsum("i,i", stretch, stretch)) / 2, g


def banana(x: Array) -> tuple[float, Array]:
    """Rosenbrock's function, at a fraction of the cost of SciPy's `rosen` and `rosen_der`."""
    a, b = x.tolist()
    rise = b - a * a
    return 100 * rise**2 + (1 - a) ** 2, np.array([2 * (a - 1) - 400 * a * rise, 200 * rise])


def lbfgs(settings: Settings, report: Report) -> None:
    """Beside SciPy's L-BFGS-B, each with ten pairs and its default stopping test."""
    solvers = {
        "fastopt": partial(fastopt.minimize, method="lbfgs"),
        "SciPy": partial(optimize.minimize, method="L-BFGS-B"),
    }
    _long_vectors(solvers, settings, report)
    _rosenbrock(solvers, settings, report)


def _long_vectors(solvers: dict[str, Any], settings: Settings, report: Report) -> None:
    rows, steps = [], 50
    for size in settings.choose(settings.sizes, [10**5, 10**6], [10**5]):
        x0 = np.random.default_rng(0).standard_normal(size)
        calls = {
            name: partial(solver, chain, x0, jac=True, options={"maxiter": steps})
            for name, solver in solvers.items()
        }
        fun = interleave({"fun": partial(chain, x0)}, settings.repeats(5))["fun"].median
        times, peaks = interleave(calls, settings.repeats(5), warm=False), {}
        for name, call in calls.items():
            result, peaks[name] = call(), round(peak_bytes(call) / x0.nbytes, 1)
            times[name] = times[name].per(result.nit, less=result.nfev * fun)
            cells = {"per step": times[name], "evaluations": result.nfev, "peak": peaks[name]}
            rows.append({"size": power(size), "solver": name, **cells})
        what = f"lbfgs, {power(size)} variables"
        report.target(f"{what}: speed over SciPy's", times["SciPy"] / times["fastopt"], "≥", 3)
        report.target(f"{what}: memory over SciPy's", peaks["fastopt"] / peaks["SciPy"], "≤", 1)
    report.table(
        f"{steps} L-BFGS steps: time outside the function, and peak memory in arrays of x's size",
        rows,
    )


def _rosenbrock(solvers: dict[str, Any], settings: Settings, report: Report) -> None:
    rows = []
    forms = {"jac=True": (banana, True), "rosen, rosen_der": (optimize.rosen, optimize.rosen_der)}
    for form, (fun, jac) in forms.items():
        calls = {name: partial(run, fun, [-1.2, 1], jac=jac) for name, run in solvers.items()}
        times = interleave(calls, settings.repeats(15))
        for name, call in calls.items():
            result = call()
            np.testing.assert_allclose(result.x, 1, rtol=1e-3)
            cells = {"time": times[name], "evaluations": result.nfev}
            rows.append({"function": form, "solver": name, **cells})
        ratio = times["SciPy"] / times["fastopt"]
        report.target(f"lbfgs, Rosenbrock, {form}: speed over SciPy's", ratio, "≥", 1.5)
    report.table("The whole call on Rosenbrock's function", rows)


def bfgs(settings: Settings, report: Report) -> None:
    """Beside SciPy's BFGS. The function's own time is negligible."""
    rows, steps = [], 50
    for size in settings.choose(settings.sizes, [300, 1_000], [1_000]):
        x0 = np.random.default_rng(0).standard_normal(size)
        calls = {
            name: partial(solver, chain, x0, jac=True, method="bfgs", options={"maxiter": steps})
            for name, solver in {"fastopt": fastopt.minimize, "SciPy": optimize.minimize}.items()
        }
        times, peaks = interleave(calls, settings.repeats(5), warm=False), {}
        for name, call in calls.items():
            times[name] = times[name].per(call().nit)
            peaks[name] = peak_bytes(call) / x0.nbytes / size
            rows.append({"size": size, "solver": name, "step": times[name], "peak": peaks[name]})
        if size == 1_000:
            what = "bfgs, 1,000 variables"
            report.target(f"{what}: speed over SciPy's", times["SciPy"] / times["fastopt"], "≥", 50)
            report.target(f"{what}: n × n matrices", peaks["fastopt"], "<", 1.1)
    report.table(f"{steps} BFGS steps: the time of one, and peak memory in n × n matrices", rows)


def _slow(x: Array) -> float:
    """A bowl that takes a few milliseconds of one core."""
    sum(range(300_000))
    return float(np.cosh(x - np.linspace(0, 1, x.size)).sum())


def workers(settings: Settings, report: Report) -> None:
    """Whole calls on a slow function of 20 variables, with no gradient."""
    fit = partial(fastopt.minimize, _slow, np.zeros(20), method="lbfgs", hess_inv=False)
    times = interleave(
        {f"workers={k}": partial(fit, workers=k) for k in (1, 2)}, settings.repeats(3), warm=False
    )
    report.table("Finite differences in processes", [times])
    report.target("two workers' time over one's", times["workers=2"] / times["workers=1"], "≤", 0.6)


PARTS = {
    part.__name__: part
    for part in (overhead, large, outside, mlp, blas, memory, lbfgs, bfgs, workers)
}
