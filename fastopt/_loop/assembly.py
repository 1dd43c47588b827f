"""Chooses the parts of a run: exact or stochastic, with a given rate or an automatic one."""

import math
from typing import NamedTuple, Protocol

from fastopt import schedules
from fastopt._exact.finish import DriverState, Polished
from fastopt._exact.judge import ExactJudge
from fastopt._exact.restarts import Restarts
from fastopt._exact.steps import Backtracking, Exact
from fastopt._loop.reading import Start
from fastopt._methods import SGD, Method
from fastopt._objective import determinism
from fastopt._objective.feeds import NOMINAL_EPOCH
from fastopt._objective.objective import Objective
from fastopt._objective.sample import Sample
from fastopt._objective.values import values_in
from fastopt._run.budget import Budget
from fastopt._run.descent import Descent
from fastopt._run.endings import Ending
from fastopt._run.judge import Judge
from fastopt._run.problem import Problem
from fastopt._state import State, reading
from fastopt._state.parts import Attributes, Versioned
from fastopt._step.direction import Direction
from fastopt._step.parameters import Parameters
from fastopt._step.regulariser import Regulariser
from fastopt._stochastic.judge import StochasticJudge
from fastopt._stochastic.rate import AutomaticRate
from fastopt._stochastic.spacing import Spacing
from fastopt._stochastic.steps import Stochastic
from fastopt._stochastic.value_judge import ValueJudge
from fastopt._types import Array
from fastopt._vectors import magnitudes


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

    @property
    def exact(self) -> bool:
        return isinstance(self.descent, Exact)


def run_on(problem: Problem, objective: Objective, state: State | None) -> Objective:
    """The objective of the run. With a finish, minibatches become one exact function."""
    if problem.pairs and (own := objective.own_finish(problem)):
        return own
    noisy = state is not None and state.parts.get("objective", {}).get("noisy")
    return Sample(objective) if problem.pairs and objective.feed.varies and not noisy else objective


def assemble(problem: Problem, objective: Objective, budget: Budget, start: Start) -> Parts:
    """The parts, ready for the first step, or for a state to be loaded."""
    first = None
    if start.state is not None:
        with reading(start.source):
            objective.load(start.state.parts["objective"])  # it says whether fun is noisy
    elif not (objective.feed.varies or objective.noisy):
        first = _open(problem, objective, start.x)
    # A noisy sample is given up at the first look, for its minibatches.
    noisy = objective.noisy and not isinstance(objective, Sample)
    if objective.feed.varies or noisy or problem.drifts:
        return _stochastic(problem, objective, _direction(problem, problem.method), budget, start.x)
    # The finish alone needs no rule, and SGD's has no state to allocate.
    direction = _direction(problem, SGD() if problem.method.quasi_newton else problem.method)
    if own := objective.own_parts(problem, direction, budget, start.x):
        descent, judge = own
        if first:
            descent.take(*first)
        return Parts(descent, judge, [judge, budget], {"newton": Attributes(descent)}, {})
    kind = Polished if problem.pairs else Backtracking if problem.automatic else Exact
    descent = kind(objective, direction, start.x, problem)
    if first:
        descent.take(*first)
    return _exact(problem, descent, budget)


def _direction(problem: Problem, method: Method) -> Direction:
    options, vector = problem.options, problem.layout.vector(problem.box)
    merge = not any(map(method._couples, problem.leaves))
    parameters = Parameters(problem.leaves, vector, options.get("threads"), merge)
    regulariser = Regulariser(parameters, method.decoupled)
    return method._direction(regulariser, options.get("clip_norm", math.inf))


def _open(problem: Problem, objective: Objective, x: Array) -> tuple[float, Array]:
    """Evaluate at x0, and again to learn whether `fun` is noisy, wherever that could matter."""
    if problem.automatic and not problem.drifts and objective.differenced:
        objective.follow(magnitudes(x, problem.reach))
    f, g = objective(x)
    # The line search finds noise by itself, but differences must know of it at once.
    searches = problem.method.quasi_newton and not objective.differenced
    ignores = not problem.automatic and problem.tolerances.gtol == 0
    if objective.deterministic or searches or ignores:
        return f, g
    if objective.differenced:
        determinism.check_at_start(objective, x, f)
    else:
        determinism.check(objective, x, f, g, 1)
    return f, g


def _exact(problem: Problem, descent: Exact, budget: Budget) -> Parts:
    judge = ExactJudge(problem, descent, budget)
    watchers: list[Watcher] = [judge, budget]
    controllers: dict[str, Versioned] = {"judge": judge}
    if isinstance(descent, Polished):
        controllers |= {"finish": Attributes(descent), "solver": DriverState(descent)}
    else:
        controllers["steps"] = Attributes(descent)
    if isinstance(descent, Backtracking) and not problem.method.quasi_newton:
        controllers["restarts"] = restarts = Restarts(problem, descent, budget)
        watchers.append(restarts)
    return Parts(descent, judge, watchers, controllers, {})


def _stochastic(
    problem: Problem, objective: Objective, direction: Direction, budget: Budget, x: Array
) -> Parts:
    feed = objective.feed
    per_epoch = NOMINAL_EPOCH if objective.noisy and not feed.table else feed.per_epoch
    descent = (objective.own_steps(direction) or Stochastic)(objective, direction, x, per_epoch)
    values = values_in(objective)
    spacing = Spacing(problem, descent, budget, values) if values else None
    if spacing and objective.noisy and not feed.varies:
        judge: StochasticJudge = ValueJudge(problem, descent, budget, spacing)
    else:
        judge = StochasticJudge(problem, descent, budget)
    watchers: list[Watcher] = [judge, budget]
    controllers: dict[str, Versioned] = {"steps": Attributes(descent), "judge": judge}
    records: dict[str, Versioned] = {"opening": judge.opening}
    if judge.recent:
        records["estimates"] = judge.recent
    first: list[Watcher] = []
    if spacing:
        records["spacing"], first = spacing, [spacing]
    if not problem.automatic:
        return Parts(descent, judge, [*first, *watchers], controllers, records)
    rate = AutomaticRate(problem, descent, budget, spacing)
    judge.falls_short = rate.falls_short
    controllers |= {"rate": rate, "distance": rate.distance, "window": descent.window}
    controllers |= {"preconditioner": rate.preconditioner}
    decay = schedules.inverse_time(0.01, power=0.5) if budget.open_ended else schedules.linear()
    return Parts(descent, judge, [*first, rate, *watchers], controllers, records, decay)
