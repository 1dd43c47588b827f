"""The checked problem: what the user asked for, in the form that a run works on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from fastopt._input.box import Box
from fastopt._input.layout import Layout, Leaf
from fastopt._input.options import Options
from fastopt._input.tolerances import Tolerances
from fastopt._methods import Method
from fastopt._objective.constraints import Constraints
from fastopt._objective.hessian import GivenHessian
from fastopt._objective.ranks import Solo
from fastopt.schedules import Schedule

FEW_VARIABLES = 20  # with no more, a converged exact run has `hess_inv` unasked


@dataclass(frozen=True, eq=False)
class Problem:
    """Nothing here changes during a run: its mappings and arrays are read-only."""

    layout: Layout
    leaves: tuple[Leaf, ...]  # with their options
    box: Box | None  # over the flat vector
    constraints: Constraints | None
    hessian: GivenHessian | None
    method: Method
    scipys_name: str | None  # for the method, if the call used one
    options: Options
    tolerances: Tolerances  # of an exact run
    schedule: Schedule | Callable[[int], float] | None
    callback: Callable[..., Any] | None
    ranks: Solo
    drifts: bool  # decoupled decay with no lr: it minimises no fixed function
    pairs: int  # that the quasi-Newton finish keeps; 0 if there is no finish
    to_noise: bool  # whether that finish follows minibatch steps, and stops within the rows' noise
    every_step: bool  # whether any rank looks at each step
    checkpointed: bool  # whether rank 0 keeps a checkpoint
    reach: float  # max|x0|
    seed: int
    identity: Mapping[str, Any]  # what a saved state must match
    checksums: tuple[tuple[int, ...], ...]  # of each rank's arrays of `data`

    @property
    def automatic(self) -> bool:
        """Whether the rate is the run's to find."""
        return self.method.lr is None

    @property
    def calls_only_fun(self) -> bool:
        """Whether the run calls no other code of the user's, which might change what `fun` does."""
        others = self.callback, self.schedule, self.constraints, self.hessian
        return not (any(others) or self.options.keys() & {"batches", "validation"})

    @property
    def measures_inverse(self) -> bool:
        """Whether a success by the exact criterion comes with `hess_inv`."""
        return self.options.get("hess_inv", self.layout.size <= FEW_VARIABLES and not self.to_noise)

    @property
    def rates(self) -> list[float] | None:
        """The `lr` of each array of x0, if one was given."""
        return None if self.automatic else self.layout.form.spread(self.method.lr, "lr")

    @property
    def frozen(self) -> list[str]:
        """The paths of the arrays that have an `lr` of 0."""
        return [leaf.path for leaf in self.leaves if not leaf.lr]
