"""One gradient that shows most points of a method's run to be no minimum, and spares the test."""

import math

import numpy as np

from fastopt._exact.steps import Exact
from fastopt._objective.rounding import rounding
from fastopt._run.budget import Budget
from fastopt._run.problem import Problem
from fastopt._vectors import WATCHED, dot, extent, magnitudes, peak

FAR = 100  # tolerances, of the fall so far


def is_plainly_far(problem: Problem, descent: Exact, budget: Budget) -> bool:
    """Whether far more than a negligible fall lies straight downhill.

    In a large run it allocates one vector, and so takes the variables to share a unit.
    """
    objective, regulariser, x = descent.objective, descent.regulariser, descent.x
    f, small = descent.f + descent.penalty, x.size <= WATCHED
    sizes = magnitudes(x, problem.reach) if small else extent(x, problem.reach)
    with objective.accurately(sizes if small else None):
        g = budget.probe(x)[1] if objective.differenced else descent.g
        point = regulariser.residual(x, g, out=None if descent.pending else descent.other)
        point *= sizes
        if not 0 < (steepest := peak(point)) < math.inf:
            return False
        point /= steepest
        point *= -math.sqrt(objective.accuracy) * sizes
        point += x
        there = budget.probe(regulariser.project(point))[1]
    regulariser.residual(point, there, project=False, out=there)
    step = np.subtract(point, x, out=point)
    later, slope = dot(step, there), dot(step, regulariser.residual(x, g, out=there))
    allowed = FAR * problem.tolerances.tol * abs(descent.first_loss - f)
    allowed += 10 * rounding(f, objective.accuracy)
    bend = abs(later - slope) + objective.accuracy * abs(slope)  # g's rounding may hide some
    return slope * slope > 2 * bend * allowed
