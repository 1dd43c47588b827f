"""What the judges of exact and of stochastic runs have in common."""

from collections.abc import Callable

from fastopt._input.tolerances import Tolerances
from fastopt._run.descent import Alarm, Descent
from fastopt._run.endings import Ending, Outcome
from fastopt._run.problem import Problem
from fastopt._state.parts import Saved
from fastopt._types import Array

ALARMS = {Alarm.NOT_FINITE: Ending.NOT_FINITE, Alarm.OVERFLOW: Ending.OVERFLOW}


class Judge(Saved):
    """Decides whether a run is over, and what it achieved.

    Like every part that the loop consults, it says at which step it is next `due`, and its
    `review` changes nothing if it ends the run or raises: a resumed run repeats it.
    """

    def __init__(self, problem: Problem, descent: Descent, tolerances: Tolerances) -> None:
        self.problem, self.objective = problem, descent.objective
        self.regulariser = descent.regulariser
        self.witness: float | None = None  # a loss at the answer that `conclude` would repeat
        self.tol, self.gtol, self.ftol, self.xtol = tolerances

    @property
    def due(self) -> int:
        raise NotImplementedError

    def review(self) -> Ending | None:
        raise NotImplementedError

    def conclude(self, ending: Ending, best: Array | None, best_loss: float) -> Outcome:
        """The final verdict. `best` is the point with the lowest validation loss, if any."""
        raise NotImplementedError

    def so_far(self) -> Outcome:
        """The outcome of an interrupted run, without any evaluation."""
        raise NotImplementedError

    def confirm(self) -> bool:
        """Whether the objective still gives a value that the loaded state recorded."""
        raise NotImplementedError

    def vouches(self, witness: float | None) -> bool:
        """Whether a verdict that no step of this call has earned holds for today's objective.

        `witness` is that of the call which did earn it, if it recorded one.
        """
        return True

    def repeats(
        self, value: float, recorded: float, share: float, start: float, again: Callable[[], float]
    ) -> bool:
        """Whether a value is within a `share` of the recorded one, or `fun` is too noisy to tell.

        The `start` of the run's losses sets the rounding that another machine may add.
        """
        allowed = share * abs(recorded) + 100 * self.problem.layout.precision * abs(start)
        return not abs(value - recorded) > allowed or again() != again()

    def within_gtol(self, x: Array, g: Array, error: float = 0.0) -> bool:
        return self.gtol is not None and self.regulariser.is_flat(x, g, self.gtol - error)
