"""Compiled gradient optimizers behind SciPy's call.

`minimize` runs a whole optimisation, and `Optimizer` steps arrays in your own loop.
"""

from fastopt import objectives, plot, schedules
from fastopt._batches import minibatches
from fastopt._config import show_config
from fastopt._curve_fit import curve_fit
from fastopt._input.rows import Rows
from fastopt._least_squares import least_squares
from fastopt._load import load
from fastopt._methods import (
    BFGS,
    LBFGS,
    SGD,
    Adadelta,
    Adagrad,
    Adam,
    Adamax,
    AdamW,
    Lion,
    Method,
    Muon,
    NAdam,
    RAdam,
    RMSprop,
)
from fastopt._minimize import minimize
from fastopt._minimize_many import minimize_many
from fastopt._optimizer import Optimizer
from fastopt._state import State

__version__ = "0.3.0"

__all__ = [
    "BFGS",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Lion",
    "Method",
    "Muon",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Rows",
    "State",
    "curve_fit",
    "least_squares",
    "load",
    "minibatches",
    "minimize",
    "minimize_many",
    "objectives",
    "plot",
    "schedules",
    "show_config",
]
