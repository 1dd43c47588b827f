"""CUTEst's constrained problems of up to 100 variables, as ported in sif2jax.

``constrained.csv`` has each one's lowest known value, and says whether the solver was developed
on it. Its `sign` is −1 where the port's inequalities hold below 0.
They are exported as in `cutest`.
"""

import csv
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from . import cutest
from .problem import Array

with Path(__file__).with_suffix(".csv").open() as _lines:
    _ROWS = list(csv.DictReader(_lines))
LOWEST = {row["name"]: float(row["lowest"]) for row in _ROWS}
SIGNS = {row["name"]: int(row["sign"]) for row in _ROWS}
HALVES = {
    half: [row["name"] for row in _ROWS if row["half"] == half]
    for half in ("development", "held out")
}


class Constrained(NamedTuple):
    """`packed(x)` has a row for f, each equality and each inequality: its gradient, then its value.

    An inequality holds where its value is at least 0.
    """

    packed: Any
    x0: Array
    bounds: Array
    equalities: int
    lowest: float

    def call(self, derivatives: bool) -> dict[str, Any]:
        """The arguments of `minimize`."""

        def part(rows: Any) -> dict[str, Any]:
            jac = {"jac": lambda x: self.packed(x)[rows, :-1]} if derivatives else {}
            return {"fun": lambda x: self.packed(x)[rows, -1], **jac}

        split, end = 1 + self.equalities, len(self.packed(self.x0))
        kinds = {"eq": slice(1, split), "ineq": slice(split, end)}
        rows = [{"type": kind, **part(s)} for kind, s in kinds.items() if s.start < s.stop]
        return {**part(0), "x0": self.x0, "bounds": self.bounds, "constraints": rows}

    def is_solved_by(self, x: Array) -> bool:
        rows, start = self.packed(x), self.packed(self.x0)[0, -1]
        values, sizes = rows[1:, -1], np.maximum(abs(rows[1:, :-1]) @ abs(x), 1)
        violations = np.r_[abs(values[: self.equalities]), -values[self.equalities :]]
        outside = abs(x - x.clip(*self.bounds.T)) > 1e-6 * np.maximum(abs(x), 1)
        level = max(abs(self.lowest), min(1, abs(start - self.lowest)), 1e-4)
        is_feasible = (violations <= 1e-6 * sizes).all() and not outside.any()
        return bool(is_feasible and rows[0, -1] - self.lowest <= 1e-5 * level)

    def rescaled(self, x_factor: Array, row_factor: Array) -> "Constrained":
        """In other units: x times one factor, and f and the constraints times the others."""
        factors = row_factor[:, None] / np.append(x_factor, 1)
        return self._replace(
            packed=lambda x: self.packed(x / x_factor) * factors,
            x0=self.x0 * x_factor,
            bounds=self.bounds * x_factor[:, None],
        )


def export(folder: Path, names: list[str]) -> None:
    """Write the missing problems to ``folder``."""
    if missing := cutest.missing(folder, names):
        problems = cutest.ported("constrained_minimisation", "quadratic_problems")
        folder.mkdir(parents=True, exist_ok=True)
        for name in missing:
            _save(problems[name], folder / f"{name}.npz")


def _save(problem: Any, path: Path) -> None:
    import jax
    from jax.flatten_util import ravel_pytree

    def values(x: Any) -> Any:
        return ravel_pytree((problem.objective(x, problem.args), problem.constraint(x)))[0]

    def packed(x: Any) -> Any:
        return jax.numpy.column_stack([jax.jacfwd(values)(x), values(x)])

    equalities = ravel_pytree(problem.constraint(problem.y0)[0])[0].size
    cutest.write(problem, packed, path, equalities=equalities)


def load(folder: Path, name: str) -> Constrained:
    """Compile one problem. Its start is moved inside its bounds."""
    compiled, saved = cutest.read(folder, name)
    latest = lru_cache(1)(lambda point: np.array(compiled(np.frombuffer(point))))
    x0, bounds = saved["x0"].clip(*saved["bounds"].T), saved["bounds"]
    signs = np.ones((len(latest(x0.tobytes())), 1))
    signs[1 + int(saved["equalities"]) :] = SIGNS[name]
    return Constrained(
        lambda x: signs * latest(np.asarray(x, float).tobytes()),
        x0,
        bounds,
        int(saved["equalities"]),
        LOWEST[name],
    )
