"""The picture of a fitted curve."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastopt._input.checks import function
from fastopt._squares.data import FLOAT, as_reals, is_column, read_xdata
from fastopt._types import Array
from fastopt.plot._axes import panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GRID = 400  # points of the curve
WIDTH = 1.96  # of the band, in standard errors
STEP = 1e-4  # of a standard error, for the model's slopes
MANY = 500  # points, above which they are drawn small and without error bars


def fit(
    f: Callable[..., Any],
    xdata: Any,
    ydata: ArrayLike,
    popt: ArrayLike,
    pcov: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    *,
    ax: "Axes | None" = None,
    residuals: "bool | Axes" = True,
) -> "Axes":
    """Draw the data and the fitted curve with its error band, above a panel of the residuals.

    Parameters
    ----------
    f, xdata, ydata
        As for one fit by `curve_fit`. Unless `xdata` is one number for each point, the points are
        drawn in their order.
    popt, pcov : array_like
        What it returned. The band is the curve's 95% confidence interval, to first order. There is
        none if `pcov` is left out, infinite, or singular to within rounding.
    sigma : array_like, optional
        As in `curve_fit`. It gives error bars, and the residuals are divided by them.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    residuals : bool or matplotlib.axes.Axes, default True
        Whether to draw the residuals, or where.

    Returns
    -------
    matplotlib.axes.Axes
        Those of the curve.

    Examples
    --------
    >>> import fastopt
    >>> def line(x, a, b):
    ...     return a * x + b
    >>> x, y = [0, 1, 2, 3], [0.1, 0.9, 2.2, 2.9]
    >>> ax = fastopt.plot.fit(line, x, y, *fastopt.curve_fit(line, x, y))
    """
    f = function("f", f)
    y, p = as_reals(ydata, "ydata"), np.atleast_1d(np.asarray(popt, float))
    if y.ndim != 1 or p.ndim != 1:
        raise ValueError(
            f"plot.fit draws one fit, but ydata has shape {y.shape} and popt has shape {p.shape}; "
            "of many fits, pass one row of each"
        )
    xdata = read_xdata(xdata)
    is_axis = (is_column(xdata) or getattr(xdata, "dtype", 0) is FLOAT) and xdata.shape == y.shape
    grid = x = as_reals(xdata, "xdata") if is_axis else np.arange(y.size)
    with np.errstate(all="ignore"):
        fitted = np.broadcast_to(f(xdata, *p), y.shape)
        if is_axis and (finer := _finer(lambda at: f(at, *p), x, fitted)) is not None:
            xdata = grid = finer
        order, misfit = np.argsort(grid), y - fitted
        curve = np.broadcast_to(f(xdata, *p), grid.shape)[order]
        spread = None if pcov is None else _spread(lambda q: np.asarray(f(xdata, *q)), p, pcov)
    errors = None if sigma is None else _errors(sigma, y)

    ax, panel = panels(ax, residuals, "residuals")
    dots: dict[str, Any] = (
        {"ms": 4, "color": "0.25"} if y.size <= MANY else {"ms": 1, "color": "0.6"}
    )
    bars = errors if y.size <= MANY else None
    ax.errorbar(x, y, bars, fmt="o", elinewidth=0.8, label="data", zorder=1.5, **dots)
    (line,) = ax.plot(grid[order], curve, label="fit")
    if spread is not None:
        half, colour = WIDTH * np.broadcast_to(spread, grid.shape)[order], line.get_color()
        shade: dict[str, Any] = {"color": colour, "alpha": 0.25, "lw": 0, "zorder": 1.8}
        ax.fill_between(grid[order], curve - half, curve + half, label="95% band", **shade)
    ax.set(ylabel="y")
    ax.legend()
    if panel:
        panel.axhline(0, color=line.get_color(), linewidth=1)
        panel.plot(x, misfit / (1 if errors is None else errors), "o", **dots)
        panel.set(ylabel="residual" if errors is None else "residual / sigma")
    (panel or ax).set(xlabel="x" if is_axis else "point")
    return ax


def _finer(model: Callable[[Array], Any], x: Array, fitted: Array) -> Array | None:
    """More points, unless the model is tied to the data's own, as by a sum or a convolution."""
    grid = np.union1d(np.linspace(np.nanmin(x), np.nanmax(x), GRID), x)
    try:
        found = np.broadcast_to(model(grid), grid.shape)[np.searchsorted(grid, x)]
    except (ValueError, IndexError, AttributeError):
        return None
    return grid if np.allclose(found, fitted, rtol=1e-6, atol=0, equal_nan=True) else None


def _errors(sigma: ArrayLike, y: Array) -> Array:
    given = as_reals(sigma, "sigma")
    if given.size > 1 and given.shape not in (y.shape, 2 * y.shape):
        raise ValueError(f"sigma has shape {given.shape}, but ydata has shape {y.shape}")
    is_covariance = given.size > 1 and given.ndim == 2
    return (
        np.sqrt(np.diag(given)) if is_covariance else np.broadcast_to(abs(given).ravel(), y.shape)
    )


def _spread(model: Callable[[Array], Any], p: Array, pcov: ArrayLike) -> Array | None:
    """The model's standard errors, from its slopes along the axes of the correlation matrix."""
    covariance = np.asarray(pcov, float)
    if covariance.shape != 2 * p.shape:
        raise ValueError(f"pcov has shape {covariance.shape}, but popt has shape {p.shape}")
    errors = np.sqrt(np.diag(covariance))
    if not np.isfinite(correlation := covariance / np.outer(errors, errors)).all():
        return None
    variances, axes = np.linalg.eigh(correlation)
    if variances[0] < 100 * np.finfo(float).eps:
        return None
    here, total = np.array(model(p)), 0.0
    for step in STEP * (errors[:, None] * axes * np.sqrt(variances)).T:
        change = model(p + step) - here
        total += np.where(np.isfinite(change), change, model(p - step) - here) ** 2  # at an edge
    return np.asarray(np.sqrt(total) / STEP)
