"""SQP's quadratic program, for DAQP (Arnström, Bemporad and Axehill, 2022)."""

from typing import NamedTuple

import numpy as np

from fastopt._input.box import Box
from fastopt._types import Array

EQUALITY = 5  # DAQP's code
SETTINGS = {"primal_tol": 1e-12, "dual_tol": 1e-14}
RIDGE = 1e-11  # of the mean curvature, for a model that has lost its rank
PRICE = 1e3  # of a scaled row's violation, where not all can be met
SLACK_BEND = 1e-6  # the slacks' curvature, as a share of their price
FAINTEST = 1e-8  # row's scale, as a share of its violation


class Plan(NamedTuple):
    """A multiplier is positive at a lower limit. `duals` has the bounds', and then the rows'.

    If the rows could not all be met, `prices` has what each one's violation was charged.
    """

    step: Array
    duals: Array
    prices: Array | None

    @property
    def multipliers(self) -> Array:
        return self.duals[len(self.step) :]


class Program(NamedTuple):
    """Minimise g·d + d·B·d/2, where d and then A·d lie between `lower` and `upper`."""

    B: Array
    g: Array
    A: Array
    lower: Array
    upper: Array

    def solve(self, start: Array | None = None) -> tuple[Array, Array] | None:
        """The step and the multipliers, or None. Those of a like program make a warm `start`."""
        import daqp  # not before it is needed: it turns a free-threaded Python's GIL back on

        kinds = np.where(self.lower == self.upper, EQUALITY, 0).astype(np.intc)
        settings = SETTINGS if start is None else {**SETTINGS, "dual_start": -start}
        limits = np.minimum(self.upper, 1e30), np.maximum(self.lower, -1e30)
        d, _, flag, found = daqp.solve(self.B, self.g, self.A, *limits, kinds, **settings)
        if flag > 0 and np.isfinite(d).all():
            return d, -found["lam"]
        return None if start is None else self.solve()

    def solve_elastic(self) -> tuple[Array, Array] | None:
        """The same, but each row may be violated at a `PRICE` (Fletcher's Sℓ1QP)."""
        size, eye = len(self.g), np.eye(len(self.A))
        low, high = np.isfinite(self.lower[size:]), np.isfinite(self.upper[size:])
        A = np.hstack([self.A, eye[:, low], -eye[:, high]])
        ones = np.ones(A.shape[1] - size)
        B = np.diag(np.append(np.zeros(size), SLACK_BEND * PRICE * ones))
        B[:size, :size] = self.B
        limits = np.insert(self.lower, size, 0 * ones), np.insert(self.upper, size, np.inf * ones)
        found = Program(B, np.append(self.g, PRICE * ones), A, *limits).solve()
        return found and (found[0][:size], np.delete(found[1], slice(size, size + len(ones))))


def plan(
    B: Array, g: Array, J: Array, room: Box, gaps: Box, units: Array, start: Array
) -> Plan | None:
    """The step within `room` for which J·step is within `gaps`. It is solved free of all units."""
    moving = units * (room.lower < room.upper)
    A, g, B = J * moving, g * moving, B * units * units[:, None]
    violations = np.maximum(gaps.lower, -gaps.upper)
    norms = np.maximum(np.sqrt(np.einsum("ij,ij->i", A, A)), FAINTEST * violations)
    norms[norms == 0] = 1
    height, scales = max(np.sqrt(g @ g), B.trace() / len(g)), np.concatenate([units, norms])
    B /= height
    B.flat[:: len(g) + 1] += RIDGE
    limits = (np.concatenate(sides) / scales for sides in zip(room, gaps, strict=True))
    program, prices = Program(B, g / height, A / norms[:, None], *limits), None
    if not (found := program.solve(start if start.size else None)):
        found, prices = program.solve_elastic(), PRICE * height / norms
    if not found:
        return None
    held = found[1][: len(g)]
    step = np.where(held > 0, room.lower, np.where(held < 0, room.upper, found[0] * units))
    return Plan(step, found[1] * height / scales, prices)
