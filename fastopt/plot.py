"""Pictures of runs. They need matplotlib, which comes with the `plot` extra."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.optimize import OptimizeResult

from fastopt._input.arrays import as_loss
from fastopt._input.checks import function
from fastopt._input.layout import Layout
from fastopt._types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["history", "paths"]

GRID = 120  # points along each side of a contour plot
LEVELS = 16
MARGIN = 0.15  # around the paths, as a share of their extent
HUGE = 1e100  # a diverged run is drawn up to here; nearer to overflow, matplotlib's axes fail


def history(
    *results: OptimizeResult, labels: Sequence[str] | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Draw each run's loss against its steps.

    The loss axis is logarithmic if no loss is negative and they span a factor of ten.

    Parameters
    ----------
    *results : OptimizeResult
        From `fastopt.minimize`.
    labels : sequence of str, optional
        One for each result. By default, the methods' names.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import fastopt
    >>> from scipy.optimize import rosen
    >>> fastopt.plot.history(fastopt.minimize(rosen, [-1.2, 1])).get_yscale()
    'log'
    """
    records = _field(results, "history", "it must come from fastopt.minimize")
    names = _labels(results, labels)
    ax = _axes(ax)
    for record, name in zip(records, names, strict=True):
        drawn = abs(record["fun"]) < HUGE
        ax.plot(record["step"][drawn], record["fun"][drawn], label=name, alpha=0.8)
    losses = np.concatenate([np.asarray(line.get_ydata(), float) for line in ax.lines])
    positive = losses[losses > 0]
    wide = positive.size and positive.max() / 10 >= positive.min()
    ax.set(xlabel="step", ylabel="loss", yscale="log" if wide and not any(losses < 0) else "linear")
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

    A ring marks where each run began, and a dot where it ended.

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

    ax = _axes(ax)
    _contours(ax, height, region)
    for trail, name in zip(trails, names, strict=True):
        ax.plot(*trail.T, label=name, marker="o", markevery=[-1])
        ax.scatter(*trail[0], facecolors="white", edgecolors="black", zorder=3)
    ax.set(xlim=region[0], ylim=region[1], xlabel="x[0]", ylabel="x[1]")
    ax.legend()
    return ax


def _axes(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            "fastopt.plot needs matplotlib: install it, or fastopt's plot extra, fastopt[plot]"
        ) from error
    return pyplot.subplots(layout="constrained")[1]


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


def _labels(results: Sequence[Any], labels: Sequence[str] | None) -> list[str]:
    if labels is None:
        names = [r.state.identity["method"] if "state" in r else "run" for r in results]
        return [f"{name} {k}" if names.count(name) > 1 else name for k, name in enumerate(names, 1)]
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
