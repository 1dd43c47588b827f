"""How well `minimize` does with no learning rate. These are counts, not times."""

from .certified import nist
from .deep import networks, patience
from .raw import raw
from .smooth import defaults, exact, units
from .stochastic import known, minibatch

PARTS = {
    part.__name__: part
    for part in (defaults, exact, units, nist, minibatch, known, raw, networks, patience)
}
