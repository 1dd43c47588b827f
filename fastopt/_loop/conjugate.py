"""Finds out whether a run failed because `jac` gives the conjugate of the gradient."""

import contextlib
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastopt._objective.objective import BudgetSpent
from fastopt._probes.gradient_check import compare
from fastopt._run.budget import Budget
from fastopt._run.descent import Descent
from fastopt._run.endings import Ending, Outcome
from fastopt._run.problem import Problem
from fastopt._types import Array
from fastopt._vectors import peak

STRIDE = 0.01  # of a probe, as a share of the largest parameter
AGREES = 0.1  # the relative difference between two ratios that are the same
CALLS = 9  # at each point
HINT = "If jac comes from jax.grad or autograd.grad, it must return the conjugate of that."


def explain(problem: Problem, descent: Descent, budget: Budget, outcome: Outcome) -> Outcome:
    """The outcome, with that cause if it is proved, and with a hint if there is no telling."""
    objective, status = descent.objective, outcome.ending.status
    given = not (objective.differenced or objective.deterministic)
    if not (problem.layout.is_complex and given and status in (1, 2, 3)):
        return outcome
    if outcome.ending is Ending.BAD_START or not (descent.nit or status > 1):
        return outcome
    points = [x for x in (outcome.x, getattr(descent, "x0", None)) if x is not None]
    found = None
    if objective.nfev + (CALLS * len(points) + 1) * objective.cost <= budget.maxfev:
        with contextlib.suppress(BudgetSpent):
            for batch in objective.feed.at_hand(1):
                found = _Probe(problem, budget, batch).first_answer(points)
                budget.probe_value(outcome.x, batch)  # fun may keep statistics of its last call
    if found:
        return outcome._replace(ending=Ending.CONJUGATE, details={})
    hinted = found is None and status > 1
    return outcome._replace(notes=(*outcome.notes, HINT)) if hinted else outcome


class _Probe:
    """The conjugate has the slope of `fun` along real parts, and its opposite along imaginary."""

    def __init__(self, problem: Problem, budget: Budget, batch: Any) -> None:
        self.problem, self.budget, self.batch = problem, budget, batch
        self.imaginary = np.zeros(problem.layout.size, bool)
        for leaf in problem.layout.leaves:
            self.imaginary[leaf.place][1::2] = leaf.dtype.kind == "c"

    def first_answer(self, points: Iterable[Array]) -> bool | None:
        for x in points:
            g = self.budget.probe(x, self.batch)[1]
            if ratio := self._ratio(x, g, self.imaginary):
                return ratio < 0 and not self._ratio(x, g, ~self.imaginary) < 0
        return None

    def _ratio(self, x: Array, g: Array, entries: Array) -> float:
        """The slope of `fun` over that of `g`, if two moves of these entries agree on it; or 0."""
        if not 0 < peak(g[entries]) < math.inf:
            return 0.0
        uphill = np.where(entries, g, 0) / peak(g[entries])
        scattered = np.sign(uphill) * np.random.default_rng(0).uniform(0, 0.5, x.size)
        first, second = (self._along(x, way) for way in (uphill, scattered))
        return first if abs(first - second) < AGREES * abs(first) else 0.0

    def _along(self, x: Array, way: Array) -> float:
        probing = compare(x, STRIDE * (peak(x) or 1.0) * way, self.problem.box)
        return self.budget.answer(probing, self.batch).ratio
