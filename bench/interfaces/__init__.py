"""Every public way in, on a small and a large input, beside the strongest peer."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean

from ..report import Report
from ..settings import Settings
from ..timing import interleave
from . import calls, estimators, others, training
from .contest import Contest

Source = Callable[[], Iterator[Contest]]


def _compare(title: str, sources: list[Source], settings: Settings, report: Report) -> list[float]:
    """Returns each row's speed."""
    rows = []
    for source in sources:
        with report.skipping(source.__name__), warnings.catch_warnings(action="ignore"):
            for call, size, ours, peers in source():
                times = interleave({"fastopt": ours, **peers}, settings.repeats(7))
                row = {"call": call, "size": size, "fastopt": times.pop("fastopt")}
                if peer := min(times, key=times.__getitem__, default=None):
                    row |= {
                        "peer": peer,
                        "its time": times[peer],
                        "speed": times[peer] / row["fastopt"],
                    }
                rows.append(row)
    report.table(title, rows)
    return [row["speed"] for row in rows if "speed" in row]


def _group(title: str, sources: list[Source], settings: Settings, report: Report) -> None:
    if speeds := _compare(title, sources, settings, report):
        report.target(f"{title}: speed in the geometric mean", geometric_mean(speeds), "≥", 1.3)
        report.target(f"{title}: least speed", min(speeds), "≥", 0.8)


PARTS = {
    "calls": partial(_group, "Small calls", [calls.plain, calls.nested, calls.repeated_jax]),
    "training": partial(
        _group,
        "Training",
        [
            training.on_arrays,
            training.single_rows,
            training.by_jax,
            training.by_torch,
            training.by_autograd,
        ],
    ),
    "estimators": partial(_group, "Estimators", [estimators.fits]),
    "others": partial(
        _compare,
        "Others",
        [others.fixed_costs, others.least_squares, others.many_problems, others.steps],
    ),
}
