"""`fastopt.objectives.Linear` beside scikit-learn. Every time is that of a whole call."""

from .logistic import curves, epoch, scaling, sooner
from .multiclass import softmax

PARTS = {part.__name__: part for part in (sooner, epoch, softmax, scaling, curves)}
