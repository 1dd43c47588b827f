"""The state of a fit, which `fit.pxd` declares, as Python reads it."""

import numpy as np


cdef object view(Fit* fit):
    """The variables, as a structured array."""
    cdef Variable[::1] variables = <Variable[: fit.rules.n]>fit.v
    return np.asarray(variables)
