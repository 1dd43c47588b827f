"""How well `minimize` does with no learning rate. These are counts; only `fits` is timed."""

from .all_rows import rows
from .atoms import hopping
from .certified import nist
from .converging import fits, verdicts
from .deep import networks, patience
from .dense import dense
from .grids import fields
from .noisy import bowls, spsa
from .profiles import cutest, invariance
from .raw import raw
from .smooth import defaults, exact, units
from .stochastic import known, minibatch

EXACT = defaults, exact, units, cutest, invariance, nist, fields, dense, hopping
ON_BATCHES = minibatch, known, raw, rows, fits, verdicts, networks, patience, bowls, spsa
PARTS = {part.__name__: part for part in (*EXACT, *ON_BATCHES)}
