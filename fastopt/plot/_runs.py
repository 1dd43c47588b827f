"""Pictures of runs."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.optimize import OptimizeResult

from fastopt._input.arrays import as_loss
from fastopt._input.checks import function
from fastopt._input.layout import Layout
from fastopt._types import Array
from fastopt.plot._axes import axes_or_new, panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GRID = 120  # points along each side of a contour plot
LEVELS = 16
MARGIN = 0.15  # around the paths, as a share of their extent
SPAN = 6  # a moving mean reaches over at most one in so many of the steps before it
DEPTH = 1e-2  # how far below its peak a decaying rate is followed
COMMON = ("lr", "schedule", "batch_size", "sampling", "l1", "clip_norm")  # to all methods
UNNAMED = ("owner", "shapes", "dtypes")  # in a legend
HAND_OVER: dict[str, Any] = {"marker": "D", "edgecolors": "black", "s": 30, "zorder": 4}
HUGE = 1e100  # a diverged run is drawn up to here; nearer to overflow, matplotlib's axes fail


def history(
    *results: OptimizeResult,
    labels: Sequence[str] | None = None,
    ax: "Axes | None" = None,
    epochs: bool = False,
    smooth: bool = True,
    rate: "bool | Axes | None" = None,
) -> "Axes":
    """Draw each run's loss, with its validation curve, above a panel for its rate.

    A validation curve is dashed, with a dot at its lowest. A diamond marks where a quasi-Newton
    finish took over. An axis is logarithmic if no value is negative and they span a factor of ten.

    Parameters
    ----------
    *results : OptimizeResult
        From `fastopt.minimize` or `fastopt.load`.
    labels : sequence of str, optional
        One for each result. By default, the method and the options that differ between the runs.
    ax : matplotlib.axes.Axes, optional
        Where to draw the loss. By default, a new figure.
    epochs : bool, default False
        Count in epochs, not steps.
    smooth : bool, default True
        Draw a stochastic run as a moving mean, over a faint line of its batches' losses.
    rate : bool or matplotlib.axes.Axes, optional
        Whether to draw the rate, or where. By default, it is drawn unless `ax` is given.

    Returns
    -------
    matplotlib.axes.Axes
        Those of the loss.

    Examples
    --------
    >>> import fastopt
    >>> from scipy.optimize import rosen
    >>> fastopt.plot.history(fastopt.minimize(rosen, [-1.2, 1])).get_yscale()
    'log'
    """
    records = _field(results, "history", "it must come from fastopt.minimize")
    names = _labels(results, labels)
    units = [_saved(result, "run").get("per_epoch") if epochs else 1 for result in results]
    if None in units:
        raise ValueError(f"result {units.index(None) + 1} does not record the length of its epoch")
    ax, panel = panels(ax, ax is None if rate is None else rate, "rate")
    for result, record, name, unit in zip(results, records, names, units, strict=True):
        steps, losses = _drawable(record, unit)
        noisy = smooth and _saved(result, "history").get("averaged")
        (line,) = ax.plot(steps, _smoothed(losses) if noisy else losses, label=name, alpha=0.9)
        colour = line.get_color()
        if noisy:  # as a bare artist, so that lucky batches do not stretch the axis
            ax.add_artist(type(line)(steps, losses, color=colour, alpha=0.15, lw=0.6, zorder=1))
        if (k := _hand_over(result)) is not None:
            at = min(int(np.searchsorted(steps * unit, k)), len(steps) - 1)
            ax.scatter(steps[at], losses[at], color=colour, **HAND_OVER)
        if "validation" in result:
            steps, losses = _drawable(result["validation"], unit)
            lowest = [int(losses.argmin())] if losses.size else []
            ax.plot(steps, losses, "--o", color=colour, markevery=lowest, linewidth=1.2)
        if panel:
            steps, rates = _drawable(record, unit, "lr")
            own = steps * unit <= result["nit"] - result.get("npolish", 0)  # the finish has no rate
            panel.plot(steps[own], rates[own], color=colour, linewidth=1.2)
    ax.set(ylabel="loss", yscale=_scale(ax))
    (panel or ax).set(xlabel="epoch" if epochs else "step")
    if panel:
        panel.set(ylabel="rate", yscale=_scale(panel))
        peaks = [top for line in panel.lines if (top := np.max(line.get_ydata(), initial=0))]
        if panel.get_yscale() == "log" and panel.dataLim.minposy < DEPTH * min(peaks):
            panel.set_ylim(DEPTH * min(peaks), 2 * max(peaks))
    keyed = "validation" in ax.get_legend_handles_labels()[1]
    if not keyed and any("validation" in result for result in results):
        ax.plot([], [], "--o", color="0.4", linewidth=1.2, label="validation")
    ax.legend()
    return ax


def paths(
    fun: Callable[..., Any],
    *results: OptimizeResult,
    args: tuple[Any, ...] = (),
    limits: Sequence[tuple[float, float]] | None = None,
    labels: Sequence[str] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the iterates of runs in two parameters over the contours of `fun`.

    A ring marks where each run began, a dot where it ended, and a diamond where a
    quasi-Newton finish took over.

    Parameters
    ----------
    fun : callable
        ``fun(x, *args)`` returns the value, or the value and the gradient.
    *results : OptimizeResult
        From runs with ``return_all=True``, by fastopt or by SciPy.
    args : tuple, optional
        More arguments for `fun`, such as the run's `data`.
    limits : two (low, high) pairs, optional
        The region to draw, and to evaluate `fun` in. By default, a margin around the paths.
    labels, ax
        As in `history`.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import fastopt
    >>> from scipy.optimize import rosen
    >>> res = fastopt.minimize(rosen, [-1.2, 1], return_all=True)
    >>> ax = fastopt.plot.paths(rosen, res, limits=[(-2, 2), (-1, 3)])
    """
    function("fun", fun)
    runs = _field(results, "allvecs", "run it with return_all=True")
    names = _labels(results, labels)
    layouts = [Layout(run[0], finite=False) for run in runs]
    for layout in layouts:
        if layout.size != 2:
            raise ValueError(f"paths draws runs in two parameters, not {layout.size}")
    trails = [
        np.array([layout.flatten(x, "an iterate") for x in run], float)
        for layout, run in zip(layouts, runs, strict=True)
    ]
    region = _around(np.concatenate(trails)) if limits is None else np.asarray(limits, float)
    if region.shape != (2, 2) or not np.isfinite(region).all() or any(region[:, 0] >= region[:, 1]):
        raise ValueError(f"limits must be two finite (low, high) pairs, not {limits!r}")

    def height(point: Array) -> float:
        value = fun(layouts[0].export(point.astype(layouts[0].dtype)), *args)
        return as_loss(value[0] if isinstance(value, tuple | list) else value, "fun")

    ax = axes_or_new(ax)
    _contours(ax, height, region)
    for result, trail, name in zip(results, trails, names, strict=True):
        (line,) = ax.plot(*trail.T, label=name, marker="o", markevery=[-1])
        if _hand_over(result) is not None and result["npolish"] < len(trail):
            ax.scatter(*trail[-1 - result["npolish"]], color=line.get_color(), **HAND_OVER)
        ax.scatter(*trail[0], facecolors="white", edgecolors="black", zorder=3)
    ax.set(xlim=region[0], ylim=region[1], xlabel="x[0]", ylabel="x[1]")
    ax.legend()
    return ax


def _field(results: Sequence[Any], name: str, remedy: str) -> list[Any]:
    if not results:
        raise TypeError("give at least one result")
    for k, result in enumerate(results, 1):
        if not isinstance(result, OptimizeResult):
            raise TypeError(
                f"result {k} is a {type(result).__name__}, not an OptimizeResult; "
                "give each result as its own argument"
            )
        if name not in result:
            raise ValueError(f"result {k} has no {name}: {remedy}")
    return [result[name] for result in results]


def _saved(result: OptimizeResult, part: str) -> dict[str, Any]:
    return dict(result.state.parts.get(part, {})) if result.get("state") else {}


def _hand_over(result: OptimizeResult) -> int | None:
    """The steps before the quasi-Newton finish, if the method took some and it took the rest."""
    stage = getattr(result.get("state"), "parts", {}).get("stage", {})
    if stage.get("is_over") or not 0 < result.get("npolish", 0) < result["nit"]:
        return None
    return int(result["nit"] - result["npolish"])


def _drawable(record: Any, unit: Any, name: str = "fun") -> tuple[Array, Array]:
    drawn = abs(record[name]) < HUGE
    return record["step"][drawn] / unit, record[name][drawn]


def _smoothed(losses: Array) -> Array:
    """A centred moving mean. It widens with the steps so far, so that the first fall stays."""
    reaches = np.minimum(np.arange(losses.size) // SPAN, losses.size // SPAN**2 + SPAN)
    return np.array([losses[k - r : k + r + 1].mean() for k, r in enumerate(reaches)])


def _scale(ax: "Axes") -> str:
    values = np.concatenate([np.asarray(line.get_ydata(), float) for line in ax.lines])
    positive = values[values > 0]
    wide = positive.size and positive.max() / 10 >= positive.min()
    return "log" if wide and not any(values < 0) else "linear"


def _text(value: Any) -> str:
    """A setting. A list has a value for each array, or is a pair such as `betas`."""
    if isinstance(value, list):
        texts = list(dict.fromkeys(map(_text, value)))
        return texts[0] if len(texts) == 1 else f"({', '.join(texts)})"
    return f"{value:g}" if isinstance(value, float) else str(value)


def _settings(result: OptimizeResult) -> dict[str, str]:
    if not result.get("state"):
        return {"method": "run"}
    run = _saved(result, "run")
    settings = {"lr": run.get("lr") or "auto", "schedule": run.get("schedule")}
    settings |= {k: v for k, v in result.state.identity.items() if k.isidentifier()}
    return {name: _text(value) for name, value in settings.items() if name not in UNNAMED}


def _distinguished(results: Sequence[OptimizeResult]) -> list[str]:
    """Each run's method, and its settings that differ. A method's own are compared within it."""
    runs, names = list(map(_settings, results)), []
    for run in runs:
        words = [run["method"]]
        for key, value in run.items():
            peers = [r for r in runs if key in COMMON or r["method"] == run["method"]]
            if (
                key != "method"
                and value != "None"
                and any(r.get(key, value) != value for r in peers)
            ):
                words.append(f"{key}={value}")
        names.append(", ".join(words))
    lengths = [(name, result.get("nit")) for name, result in zip(names, results, strict=True)]
    names = [
        f"{name}, {nit} steps" if any(a == name and b != nit for a, b in lengths) else name
        for name, nit in lengths
    ]
    return [
        f"{name}, run {k}" if names.count(name) > 1 else name for k, name in enumerate(names, 1)
    ]


def _labels(results: Sequence[Any], labels: Sequence[str] | None) -> list[str]:
    if labels is None:
        return _distinguished(results)
    names = [labels] if isinstance(labels, str) else list(labels)
    if len(names) != len(results):
        raise ValueError(f"there are {len(names)} labels for {len(results)} results")
    return names


def _around(points: Array) -> Array:
    """The limits of a region with a margin around the points, even if they do not move."""
    points = np.nan_to_num(points).clip(-HUGE, HUGE)
    low, high = points.min(axis=0), points.max(axis=0)
    extent = np.where(high > low, high - low, np.where(low, abs(low), 1))
    return np.column_stack([low - MARGIN * extent, high + MARGIN * extent])


def _contours(ax: "Axes", height: Callable[[Array], float], region: Array) -> None:
    """The levels are quantiles, crowded at the low end, so they suit any offset and scale."""
    grid = np.meshgrid(*(np.linspace(low, high, GRID) for low, high in region))
    with np.errstate(all="ignore"):
        heights = np.ma.masked_invalid(np.apply_along_axis(height, 0, grid))
    if heights.count():
        levels = np.unique(np.quantile(heights.compressed(), np.linspace(0.04, 0.98, LEVELS) ** 2))
        ax.contour(*grid, heights, levels=levels, colors="0.75", linewidths=0.7, linestyles="solid")
