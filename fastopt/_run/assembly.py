"""Chooses the parts of a run: exact or stochastic, with a given rate or an automatic one."""

from typing import NamedTuple, Protocol

from fastopt import schedules
from fastopt._exact.judge import ExactJudge
from fastopt._exact.legs import Legs
from fastopt._exact.steps import Adaptive, Exact
from fastopt._linear import lazy
from fastopt._objective.feeds import NOMINAL_EPOCH, Batches
from fastopt._objective.noise import agrees
from fastopt._objective.objective import Objective
from fastopt._run.budget import Budget
from fastopt._run.descent import Descent
from fastopt._run.endings import Ending
from fastopt._run.judge import Judge
from fastopt._run.problem import Problem
from fastopt._state import Stateful
from fastopt._stochastic.estimates import Passes, Recent
from fastopt._stochastic.judge import StochasticJudge
from fastopt._stochastic.steps import Stochastic
from fastopt._stochastic.tuner import Tuner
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
    stateful: dict[str, Stateful]
    schedule: schedules.Schedule | None = None  # where the user gave none


def assemble(problem: Problem, objective: Objective, budget: Budget) -> Parts:
    """The parts, ready for the first step, or for a state to be loaded."""
    update = problem.update
    # Decoupled decay minimises no fixed function, so steps cannot be accepted by their values.
    drifts = problem.automatic and update.method.decoupled
    drifts = drifts and any(part.weight_decay for part in update.parts)
    first = None
    if not problem.feed.varies and problem.state is None:
        first = _open(problem, objective)
    if problem.feed.varies or problem.noisy or drifts:
        parts = _stochastic(problem, objective, budget)
    else:
        parts = _exact(problem, objective, budget, first)
    if (
        problem.differences and problem.differences is not objective
    ):  # the ranks' layer is around it
        parts.stateful["differences"] = problem.differences
    return parts


def _open(problem: Problem, objective: Objective) -> tuple[float, Array]:
    """Evaluate at x0, and again to learn whether `fun` is noisy, wherever that could matter."""
    f, g = objective(problem.x0)
    if objective.compiled or (not problem.automatic and problem.options.get("gtol") == 0):
        return f, g
    precision, differences = problem.layout.precision, problem.differences
    # A fun that picks one of a few samples may repeat itself, and that would wreck the control.
    for _ in range(4 if problem.automatic else 1):
        if problem.noisy or objective.nfev + 2 * objective.cost > objective.limit:
            break
        again, slope = (objective.value(problem.x0), g) if differences else objective(problem.x0)
        problem.noisy = not (agrees(f, again, precision) and agrees(g, slope, precision))
        if problem.noisy and differences:
            differences.allow_for(abs(f - again) / max(abs(f), abs(again)))
        del slope
    return f, g


def _exact(
    problem: Problem, objective: Objective, budget: Budget, first: tuple[float, Array] | None
) -> Parts:
    descent = (Adaptive if problem.automatic else Exact)(
        objective, problem.update.stepper, problem.x0, problem.options
    )
    if first:
        descent.take(*first)
    legs = Legs(problem, descent, budget) if isinstance(descent, Adaptive) else None
    judge = ExactJudge(problem, descent, budget, legs)
    if legs is None:
        return Parts(descent, judge, [judge, budget], {})
    return Parts(descent, judge, [judge, budget, legs], {"legs": legs})


def _stochastic(problem: Problem, objective: Objective, budget: Budget) -> Parts:
    stepper = problem.update.stepper
    kind = lazy.LazySGD if lazy.suits(objective, stepper) else Stochastic
    per_epoch = NOMINAL_EPOCH if problem.noisy and not problem.table else problem.feed.per_epoch
    descent = kind(objective, stepper, problem.x0, per_epoch)
    streamed = problem.noisy or isinstance(problem.feed, Batches)
    estimates = Recent(descent) if streamed else Passes(descent)
    judge = StochasticJudge(problem, descent, estimates)
    if not problem.automatic:
        return Parts(descent, judge, [judge, budget], {"estimates": estimates})
    tuner = Tuner(problem, descent, budget)
    stateful: dict[str, Stateful] = {
        "estimates": estimates,
        "tuner": tuner,
        "window": descent.window,
    }
    decay = schedules.inverse_time(0.01, power=0.5) if budget.open_ended else schedules.linear()
    return Parts(descent, judge, [tuner, judge, budget], stateful, decay)
