"""`fastopt.objectives.Linear` beside scikit-learn. Every time is that of a whole call."""

from .gaps import curves
from .logistic import epoch, scaling
from .multiclass import softmax
from .streams import streams
from .text import text

PARTS = {part.__name__: part for part in (curves, text, epoch, softmax, scaling, streams)}
