"""Chooses the parts of a run: exact or stochastic, with a given rate or an automatic one."""

import math
from functools import partial
from typing import NamedTuple, Protocol

from fastopt import schedules
from fastopt._constrained import lagrangian
from fastopt._constrained.judge import ConstrainedJudge
from fastopt._constrained.sqp import Sqp
from fastopt._exact.finish import DriverState, Polished
from fastopt._exact.finish_judge import FinishJudge
from fastopt._exact.judge import ExactJudge
from fastopt._exact.restarts import Restarts
from fastopt._exact.steps import Backtracking, Exact
from fastopt._input.checks import UNLIMITED
from fastopt._loop import finishing, fixed_draws
from fastopt._loop.reading import Start
from fastopt._methods import SGD, Method
from fastopt._objective import determinism
from fastopt._objective.batches import Cycle, Draws
from fastopt._objective.feeds import NOMINAL_EPOCH
from fastopt._objective.objective import Objective
from fastopt._objective.values import values_in
from fastopt._rows import inspection
from fastopt._rows.full_batch import FullBatch
from fastopt._rows.pieces import pieces_of
from fastopt._run.budget import Budget
from fastopt._run.descent import Descent
from fastopt._run.endings import Ending
from fastopt._run.judge import Judge
from fastopt._run.problem import Problem
from fastopt._run.stage import WHITENED_AT_FIRST, Stage
from fastopt._state import reading
from fastopt._state.parts import Attributes, Versioned
from fastopt._step.direction import Direction
from fastopt._step.parameters import Parameters
from fastopt._step.regulariser import Regulariser
from fastopt._stochastic.estimates import Opening
from fastopt._stochastic.judge import StochasticJudge
from fastopt._stochastic.rate import AutomaticRate
from fastopt._stochastic.row_judge import RowJudge
from fastopt._stochastic.spacing import Spacing
from fastopt._stochastic.steps import Stochastic
from fastopt._stochastic.stream_judge import StreamJudge
from fastopt._stochastic.value_judge import ValueJudge
from fastopt._types import Array
from fastopt._vectors import magnitudes

SQP_VARIABLES = 200  # above so many, the augmented Lagrangian is the faster
FEW_INEQUALITIES = 20  # it crawls along a chain of more, so SQP takes them
SQP_ENTRIES = 2e6  # up to so many in its dense model and Jacobian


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


class Kept(NamedTuple):
    """The records that both kinds of run carry."""

    stage: Stage
    opening: Opening

    @classmethod
    def read(cls, start: Start) -> "Kept":
        kept = cls(Stage(), Opening())
        for name, part in kept._asdict().items():
            if start.state and start.state.versions.get(name) == part.version:
                with reading(start.source):
                    part.load(start.state.parts[name])
        return kept


def join(problem: Problem, objective: Objective) -> Objective:
    """The objective of the finish: minibatches become one exact function."""
    if own := objective.own_finish(problem):
        return own
    if not (objective.feed.varies and (pieces := pieces_of(objective))):
        return objective
    if isinstance(objective.feed, Cycle):
        objective.feed.record()
    return FullBatch(objective, pieces, problem.ranks)


def run_on(problem: Problem, objective: Objective, start: Start, stage: Stage) -> Objective:
    """The objective with which a run begins, or goes on from a state."""
    parts = start.state.parts if start.state else {}
    saved, was_exact = parts.get("objective", {}), parts.get("descent", {}).get("exact")
    if not problem.pairs or saved.get("noisy"):
        return objective
    if problem.to_noise and not (was_exact and not stage.is_over):
        return objective
    joined = join(problem, objective)
    if isinstance(joined, FullBatch) and "piece" not in saved:
        maxfev, epochs = (
            problem.options.get("maxfev", UNLIMITED),
            problem.options.get("epochs", UNLIMITED),
        )
        if maxfev > inspection.CALLS * objective.cost + joined.cost and epochs > inspection.CALLS:
            joined.inspect(start.x, may_grow="batch_size" not in problem.options)
    if joined.noisy:
        objective.allow_for(0)
    return objective if joined.noisy else joined


def assemble(
    problem: Problem, objective: Objective, budget: Budget, start: Start, kept: Kept
) -> Parts:
    """The parts, ready for the first step, or for a state to be loaded."""
    if problem.constraints:
        return _constrained(problem, objective, budget, start)
    first = None
    if start.state is not None:
        with reading(start.source):
            objective.load(start.state.parts["objective"])  # it says whether fun is noisy
    elif not (objective.feed.varies or objective.noisy):
        first = _open(problem, objective, start.x)
    # Noisy rows are given up at the first look, for their minibatches.
    noisy = objective.noisy and not objective.joined
    if objective.feed.varies or noisy or problem.drifts:
        return _stochastic(problem, objective, budget, start.x, kept)
    # The finish alone needs no rule, and SGD's has no state to allocate.
    alone = problem.method.quasi_newton or problem.to_noise
    direction = _direction(problem, SGD() if alone else problem.method)
    if own := objective.own_parts(problem, direction, budget, start.x):
        descent, judge = own
        if first:
            descent.take(*first)
        return Parts(descent, judge, [judge, budget], {"newton": Attributes(descent)}, {})
    kind = Polished if problem.pairs else Backtracking if problem.automatic else Exact
    descent = kind(objective, direction, start.x, problem)
    if first:
        descent.take(*first)
    return _exact(problem, descent, budget, kept)


def _constrained(problem: Problem, objective: Objective, budget: Budget, start: Start) -> Parts:
    if objective.noisy:
        raise ValueError("constraints need a fixed function, but fun has noise of its own")
    assert problem.constraints
    rows, size = problem.constraints, start.x.size
    values = rows.open(start.x.astype(float))
    has_many = (~rows.are_equalities).sum() > FEW_INEQUALITIES
    is_dense = size <= SQP_VARIABLES or (has_many and size * (size + values.size) <= SQP_ENTRIES)
    has_l1 = any(leaf.l1 for leaf in problem.leaves)
    kind = Sqp if is_dense and not has_l1 else lagrangian.AugmentedLagrangian
    descent = kind(objective, _direction(problem, SGD()), start.x, problem, values)
    controllers: dict[str, Versioned] = {kind.__name__: Attributes(descent)}
    if isinstance(descent, lagrangian.AugmentedLagrangian):
        controllers["inner solver"] = lagrangian.DriverState(descent)
    if start.state is None:
        objective.follow(magnitudes(start.x, problem.reach))
        descent.take(*objective(start.x))
    judge = ConstrainedJudge(problem, descent, budget)
    return Parts(descent, judge, [judge, budget], controllers, _counts(problem))


def _counts(problem: Problem) -> dict[str, Versioned]:
    return {"hessian": problem.hessian} if problem.hessian else {}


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
    searches = objective.joined or (problem.method.quasi_newton and not objective.differenced)
    ignores = not problem.automatic and problem.tolerances.gtol == 0
    if objective.deterministic or searches or ignores:
        return f, g
    if objective.differenced:
        determinism.check_at_start(objective, x, f)
    else:
        determinism.check(objective, x, f, g, 1)
    return f, g


def _exact(problem: Problem, descent: Exact, budget: Budget, kept: Kept) -> Parts:
    controllers: dict[str, Versioned] = {}
    if isinstance(descent, Polished) and descent.objective.joined:
        judge: ExactJudge = (on_rows := FinishJudge(problem, descent, budget, kept.stage))
        controllers["whitened"] = on_rows.whitened
    else:
        judge = ExactJudge(problem, descent, budget)
    watchers: list[Watcher] = [judge, budget]
    controllers["judge"] = judge
    if isinstance(descent, Polished):
        controllers |= {"finish": Attributes(descent), "solver": DriverState(descent)}
    else:
        controllers["steps"] = Attributes(descent)
    if isinstance(descent, Backtracking) and not (problem.method.quasi_newton or problem.to_noise):
        controllers["restarts"] = restarts = Restarts(problem, descent, budget)
        watchers.append(restarts)
    return Parts(
        descent,
        judge,
        watchers,
        controllers,
        kept._asdict() if problem.to_noise else _counts(problem),
    )


def _stochastic(
    problem: Problem, objective: Objective, budget: Budget, x: Array, kept: Kept
) -> Parts:
    feed, direction = objective.feed, _direction(problem, problem.method)
    per_epoch = NOMINAL_EPOCH if objective.noisy and not feed.table else feed.per_epoch
    descent = (objective.own_steps(direction) or Stochastic)(objective, direction, x, per_epoch)
    values = values_in(objective)
    spacing = Spacing(problem, descent, budget, values) if values else None
    records: dict[str, Versioned] = {"stage": kept.stage} if problem.to_noise else {}
    # A lone batch may stand for noise that fun draws itself.
    if not (feed.is_list and feed.per_epoch == 1) and (pieces := pieces_of(objective)):
        judge: StochasticJudge = RowJudge(
            problem, descent, budget, pieces, kept.opening, kept.stage
        )
        records["opening"] = kept.opening
    else:
        judge = _stream_judge(problem, descent, budget, spacing)
        records["estimates"] = judge.recent
    watchers: list[Watcher] = [judge, budget, *[kept.stage] * problem.to_noise]
    controllers: dict[str, Versioned] = {"steps": Attributes(descent), "judge": judge}
    first: list[Watcher] = []
    if spacing:
        records["spacing"], first = spacing, [spacing]
    if not problem.automatic:
        return Parts(descent, judge, [*first, *watchers], controllers, records)
    rate = AutomaticRate(problem, descent, budget, spacing)
    if problem.to_noise and not (
        kept.stage.is_over or problem.options.keys() & {"maxfev", "maxtime"}
    ):
        rate.is_brief = True
        rate.preconditioner.possible &= x.size <= WHITENED_AT_FIRST
    controllers |= {"rate": rate, "distance": rate.distance, "window": descent.window}
    controllers |= {"preconditioner": rate.preconditioner}
    decay = schedules.inverse_time(0.01, power=0.5) if budget.open_ended else schedules.linear()
    return Parts(descent, judge, [*first, rate, *watchers], controllers, records, decay)


def _stream_judge(
    problem: Problem, descent: Stochastic, budget: Budget, spacing: Spacing | None
) -> StreamJudge:
    feed, options = descent.objective.feed, problem.options
    if spacing and not feed.varies:
        return ValueJudge(problem, descent, budget, spacing)
    judge = StreamJudge(problem, descent, budget)
    budgeted = options.keys() & {"maxiter", "maxfev", "maxtime", "epochs"} or judge.gtol is not None
    plain = finishing.is_plain(problem.method, options, problem.drifts) and not budgeted
    if plain and isinstance(feed, Draws) and not (spacing and spacing.values.simultaneous):
        judge.finish = partial(fixed_draws.finish, problem, descent)
    return judge
