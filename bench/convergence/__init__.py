"""How well `minimize` does with no learning rate. These are counts, not times."""

from .atoms import hopping
from .certified import nist
from .profiles import cutest, invariance
from .smooth import defaults, exact, units
from .stochastic import known, minibatch

PARTS = {
    part.__name__: part
    for part in (defaults, exact, units, cutest, invariance, nist, hopping, minibatch, known)
}
