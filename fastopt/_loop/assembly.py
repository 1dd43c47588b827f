"""Chooses the parts of a run: exact or stochastic, with a given rate or an automatic one."""

import math
from typing import NamedTuple, Protocol

from fastopt import schedules
from fastopt._exact.judge import ExactJudge
from fastopt._exact.legs import Legs
from fastopt._exact.steps import Adaptive, Exact
from fastopt._loop.reading import Start
from fastopt._objective import noise
from fastopt._objective.feeds import NOMINAL_EPOCH
from fastopt._objective.objective import Objective
from fastopt._run.budget import Budget
from fastopt._run.descent import Descent
from fastopt._run.endings import Ending
from fastopt._run.judge import Judge
from fastopt._run.problem import Problem
from fastopt._state import reading
from fastopt._state.parts import Attributes, Versioned
from fastopt._step.direction import Direction
from fastopt._step.parameters import Parameters
from fastopt._step.regulariser import Regulariser
from fastopt._stochastic.judge import StochasticJudge
from fastopt._stochastic.rate import AutomaticRate
from fastopt._stochastic.steps import Stochastic
from fastopt._types import Array


class Watcher(Protocol):
    """A part that the loop consults between stretches of compiled steps."""

    @property
    def due(self) -> int:
        """The step at which it next needs a look."""

    def review(self) -> Ending | None:
        """Look, if it is due. It may adjust the run, or end it."""


class Parts(NamedTuple):
    descent: Descent
    judge: Judge
    watchers: list[Watcher]  # in the order in which they look
    controllers: dict[str, Versioned]  # these resume together, or restart together
    records: dict[str, Versioned]  # these outlive a restart
    schedule: schedules.Schedule | None = None  # where the user gave none


def assemble(problem: Problem, objective: Objective, budget: Budget, start: Start) -> Parts:
    """The parts, ready for the first step, or for a state to be loaded."""
    direction = _direction(problem)
    # Decoupled decay minimises no fixed function, so steps cannot be accepted by their values.
    drifts = problem.automatic and problem.method.decoupled
    drifts = drifts and any(leaf.weight_decay for leaf in problem.leaves)
    first = None
    if start.state is not None:
        with reading(start.source):
            objective.load(start.state.parts["objective"])  # it says whether fun is noisy
    elif not objective.feed.varies:
        first = _open(problem, objective, start.x)
    if objective.feed.varies or objective.noisy or drifts:
        return _stochastic(problem, objective, direction, budget, start.x)
    descent = (Adaptive if problem.automatic else Exact)(
        objective, direction, start.x, problem.options
    )
    if first:
        descent.take(*first)
    return _exact(problem, descent, budget)


def _direction(problem: Problem) -> Direction:
    options, vector = problem.options, problem.layout.vector(problem.box)
    merge = not any(map(problem.method._couples, problem.leaves))
    parameters = Parameters(problem.leaves, vector, options.get("threads"), merge)
    regulariser = Regulariser(parameters, problem.method.decoupled)
    return problem.method._direction(regulariser, options.get("clip_norm", math.inf))


def _open(problem: Problem, objective: Objective, x: Array) -> tuple[float, Array]:
    """Evaluate at x0, and again to learn whether `fun` is noisy, wherever that could matter."""
    f, g = objective(x)
    if not objective.compiled and (problem.automatic or problem.options.get("gtol") != 0):
        # A fun that picks one of a few samples may repeat itself, and that would wreck the control.
        noise.listen(objective, x, f, g, 4 if problem.automatic else 1)
    return f, g


def _exact(problem: Problem, descent: Exact, budget: Budget) -> Parts:
    legs = Legs(problem, descent, budget) if isinstance(descent, Adaptive) else None
    judge = ExactJudge(problem, descent, budget, legs)
    controllers: dict[str, Versioned] = {"steps": Attributes(descent), "judge": judge}
    if legs is None:
        return Parts(descent, judge, [judge, budget], controllers, {})
    return Parts(descent, judge, [judge, budget, legs], controllers | {"legs": legs}, {})


def _stochastic(
    problem: Problem, objective: Objective, direction: Direction, budget: Budget, x: Array
) -> Parts:
    feed = objective.feed
    per_epoch = NOMINAL_EPOCH if objective.noisy and not feed.table else feed.per_epoch
    descent = (objective.own_steps(direction) or Stochastic)(objective, direction, x, per_epoch)
    judge = StochasticJudge(problem, descent, budget)
    controllers: dict[str, Versioned] = {"steps": Attributes(descent), "judge": judge}
    records: dict[str, Versioned] = {"opening": judge.opening}
    if judge.recent:
        records["estimates"] = judge.recent
    if not problem.automatic:
        return Parts(descent, judge, [judge, budget], controllers, records)
    rate = AutomaticRate(problem, descent, budget)
    judge.falls_short = rate.falls_short
    controllers |= {"rate": rate, "distance": rate.distance, "window": descent.window}
    controllers |= {"preconditioner": rate.preconditioner}
    decay = schedules.inverse_time(0.01, power=0.5) if budget.open_ended else schedules.linear()
    return Parts(descent, judge, [rate, judge, budget], controllers, records, decay)
