"""Sixteen ordinary minibatch fits, in two halves of like kinds and sizes.

Tune on `DEVELOPMENT` only, so that `HELD_OUT` shows how an optimizer does on fits it has not seen.
Each entry makes its fit from the folder of data sets, which only a9a, w8a and mushrooms read.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from .. import training
from . import nonlinear, pairs, regressions
from .fit import Fit

__all__ = ["DEVELOPMENT", "FITS", "HELD_OUT", "Fit"]


def _logistic(folder: Path, name: str) -> Fit:
    problem = training.logistic(folder, name)
    return Fit(problem.fun, problem.x0, problem.data, guess=problem.x0, convex=True)


DEVELOPMENT: dict[str, Callable[[Path], Fit]] = {
    "logistic curve": lambda _: nonlinear.logistic_curve(),
    "gaussian mixture": lambda _: nonlinear.gaussian_mixture(),
    "survival": lambda _: regressions.survival(),
    "quantile": lambda _: regressions.quantile(),
    "mushrooms": partial(_logistic, name="mushrooms"),
    "a9a": partial(_logistic, name="a9a"),
    "bradley-terry": lambda _: pairs.bradley_terry(),
    "factorisation": lambda _: pairs.factorisation(),
}
HELD_OUT: dict[str, Callable[[Path], Fit]] = {
    "spectral peak": lambda _: nonlinear.spectral_peak(),
    "mixture of lines": lambda _: nonlinear.mixture_of_lines(),
    "counts": lambda _: regressions.counts(),
    "heteroscedastic": lambda _: regressions.heteroscedastic(),
    "softmax": lambda _: regressions.softmax(),
    "w8a": partial(_logistic, name="w8a"),
    "item response": lambda _: pairs.item_response(),
    "embedding": lambda _: pairs.embedding(),
}
FITS = DEVELOPMENT | HELD_OUT
