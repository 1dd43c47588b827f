"""Where a picture is drawn."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def axes_or_new(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            "fastopt.plot needs matplotlib: install it, or fastopt's plot extra, fastopt[plot]"
        ) from error
    return pyplot.subplots(layout="constrained")[1]


def panels(ax: "Axes | None", lower: "bool | Axes", name: str) -> tuple["Axes", "Axes | None"]:
    """The main axes, and any `lower` panel, which the option of that `name` asked for."""
    if not isinstance(lower, bool):
        return axes_or_new(ax), lower
    if not lower:
        return axes_or_new(ax), None
    ax = axes_or_new(ax)
    place = ax.get_subplotspec()
    if place is None:
        raise ValueError(f"ax is no subplot, so it cannot be split; give other axes as {name}=")
    grid = place.subgridspec(2, 1, height_ratios=(3, 1))
    ax.set_subplotspec(grid[0])
    ax.tick_params(labelbottom=False)
    return ax, ax.figure.add_subplot(grid[1], sharex=ax)
