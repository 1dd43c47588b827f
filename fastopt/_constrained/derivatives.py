"""Is each `jac` its function's derivative? A wrong one can meet the first-order conditions too."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastopt._constrained.steps import ConstrainedSteps
from fastopt._exact.diagnosis import APPROXIMATE
from fastopt._input.box import inward
from fastopt._objective.constraints import Given, forgiving
from fastopt._objective.rounding import ROUNDINGS
from fastopt._probes.gradient_check import LONGER
from fastopt._types import Array
from fastopt._vectors import scatter

STEADY = 0.25  # the share by which the error of a slope may vary with the step

WithJacobian = tuple[Array, Any]  # values, and their Jacobian


def contradicted(steps: ConstrainedSteps) -> str | None:
    """The name of the first function whose values contradict the `jac` that the user wrote."""
    here, units = steps.here, steps.extents

    def of_fun(x: Array) -> WithJacobian:
        point = here if x is here.x else steps.evaluate(x, units, here.values)
        return np.array([point.f]), point.g[None]

    if not steps.objective.differenced and _disagrees(steps, here.x, of_fun):
        return "fun"
    for block in steps.constraints.blocks:

        def of_block(x: Array, block: Any = block) -> WithJacobian:
            values = forgiving(block, x)
            is_finite = np.isfinite(values).all()
            return values, block.jacobian(x, values, units, False) if is_finite else None

        if type(block) is Given and block.count and _disagrees(steps, here.x, of_block):
            return block.given.name
    return None


def _disagrees(steps: ConstrainedSteps, x: Array, derive: Callable[[Array], WithJacobian]) -> bool:
    """Over three ever longer steps, a wrong slope is off by the same amount, and noise is not."""
    (values, J), errors = derive(x), list[Array]()
    if J is None:
        return False
    way = inward(steps.box, x, steps.eps**0.25 * steps.extents * scatter(x.size, 0))
    noise, is_wrong = ROUNDINGS * steps.eps * (abs(values) + abs(J) @ abs(x)), np.True_
    for share in LONGER**-2, LONGER**-1, 1:
        end = steps.placed(x + share * way)
        ahead, slopes = derive(end)
        if not np.isfinite(ahead).all():
            return False
        first, last = J @ (end - x), slopes @ (end - x)
        error = ahead - values - (first + last) / 2
        excused = abs(last - first) / 2 + noise + APPROXIMATE * np.sqrt((J * J) @ (end - x) ** 2)
        errors.append(error / share)
        is_wrong = is_wrong & (abs(error) > excused) & (abs(errors[-1] / errors[0] - 1) < STEADY)
        if not is_wrong.any():
            return False
    return True
