"""How well `minimize` does with no learning rate. These are counts, not times."""

from .all_rows import rows
from .atoms import hopping
from .certified import nist
from .profiles import cutest, invariance
from .smooth import defaults, exact, units
from .stochastic import known, minibatch

EXACT = defaults, exact, units, cutest, invariance, nist, hopping
ON_BATCHES = minibatch, known, rows
PARTS = {part.__name__: part for part in (*EXACT, *ON_BATCHES)}
