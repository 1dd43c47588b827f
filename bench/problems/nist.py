"""The 27 nonlinear regressions of NIST's Statistical Reference Datasets.

The ``.dat`` files are at https://www.itl.nist.gov/div898/strd/nls/nls_main.shtml. Each gives two
starts, the first far from the solution, and a certified residual sum of squares.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy import arctan, cos, exp, pi, sin

from .problem import Array, Problem, least_squares


def _saturation(b: Any, x: Any) -> Any:
    return b[0] * (1 - exp(-b[1] * x))


def _chwirut(b: Any, x: Any) -> Any:
    return exp(-b[0] * x) / (b[1] + b[2] * x)


def _enso(b: Any, x: Any) -> Any:
    angle = 2 * pi * x
    cycles = (12, b[1], b[2]), b[3:6], b[6:9]
    return b[0] + sum(c * cos(angle / period) + s * sin(angle / period) for period, c, s in cycles)


def _gauss(b: Any, x: Any) -> Any:
    peaks = sum(height * exp(-(((x - at) / width) ** 2)) for height, at, width in (b[2:5], b[5:8]))
    return b[0] * exp(-b[1] * x) + peaks


def _lanczos(b: Any, x: Any) -> Any:
    return b[0] * exp(-b[1] * x) + b[2] * exp(-b[3] * x) + b[4] * exp(-b[5] * x)


def _cubic_ratio(b: Any, x: Any) -> Any:
    return (b[0] + x * (b[1] + x * (b[2] + x * b[3]))) / (1 + x * (b[4] + x * (b[5] + x * b[6])))


MODELS: dict[str, Callable[..., Any]] = {
    "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD": _saturation,
    "Chwirut1": _chwirut,
    "Chwirut2": _chwirut,
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "ENSO": _enso,
    "Eckerle4": lambda b, x: b[0] / b[1] * exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Gauss1": _gauss,
    "Gauss2": _gauss,
    "Gauss3": _gauss,
    "Hahn1": _cubic_ratio,
    "Kirby2": lambda b, x: (b[0] + x * (b[1] + x * b[2])) / (1 + x * (b[3] + x * b[4])),
    "Lanczos1": _lanczos,
    "Lanczos2": _lanczos,
    "Lanczos3": _lanczos,
    "MGH09": lambda b, x: b[0] * x * (x + b[1]) / (x * (x + b[2]) + b[3]),
    "MGH10": lambda b, x: b[0] * exp(b[1] / (x + b[2])),
    "MGH17": lambda b, x: b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]),
    "Misra1a": _saturation,
    "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda b, x: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda b, x: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda b, x1, x2: b[0] - b[1] * x1 * exp(-b[2] * x2),
    "Rat42": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Rat43": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda b, x: b[0] - b[1] * x - arctan(b[2] / (x - b[3])) / pi,
    "Thurber": _cubic_ratio,
}


@dataclass(frozen=True)
class Fit:
    """One data set: its observations, both starts and the certified answer."""

    name: str
    response: Array
    predictors: Array
    starts: Array
    certified: Array
    certified_errors: Array
    certified_rss: float

    def residuals(self, b: Any) -> Any:
        """The (observations, k) residuals of the k parameter vectors in the columns of ``b``."""
        return MODELS[self.name](b, *self.predictors[:, :, None]) - self.response[:, None]

    def problems(self) -> list[Problem]:
        """The fit from each start, named like ``Misra1a/1``."""
        return [
            least_squares(f"{self.name}/{number}", self.residuals, start, self.certified_rss)
            for number, start in enumerate(self.starts, 1)
        ]


def read(path: Path) -> Fit:
    """Parse one of NIST's ``.dat`` files."""
    text = path.read_text()
    parameters = np.loadtxt(re.findall(r"^ *b\d+ *=(.*)", text, re.MULTILINE)).T
    rss = float(text.partition("Residual Sum of Squares:")[2].split()[0])
    columns = np.loadtxt(text.rpartition("Data:")[2].splitlines()[1:]).T
    response = np.log(columns[0]) if path.stem == "Nelson" else columns[0]  # its model is of log y
    return Fit(path.stem, response, columns[1:], parameters[:2], *parameters[2:4], rss)


def fits(folder: str | Path) -> list[Fit]:
    """The data sets whose files are in ``folder``."""
    return [read(path) for path in sorted(Path(folder).glob("*.dat")) if path.stem in MODELS]


def problems(folder: str | Path) -> list[Problem]:
    """Each data set in ``folder``, from both of its starts."""
    return [problem for fit in fits(folder) for problem in fit.problems()]
