"""Whether a quasi-Newton method finishes a run, and which options go with that."""

from fastopt._input.gradient import Gradient
from fastopt._input.options import Options
from fastopt._methods import LBFGS, Method
from fastopt._objective.feeds import Feed

HISTORY_BYTES = 1 << 30  # the most that the finish may add to a run that did not ask for it
WORKSPACE = 4  # vectors that are set against that, beside its pairs
LARGEST_HESSIAN = 10_000  # variables, for `hess_inv`: it takes a few arrays of their square


def pairs_to_keep(
    method: Method, gradient: Gradient, options: Options, size: int, feed: Feed, drifts: bool
) -> int:
    """The length of the finish's history, or 0 for no finish. `drifts` is for decoupled decay."""
    name = type(method).__name__.lower() if method.quasi_newton else "polish=True"
    if gradient.scheme == "spsa":
        if method.quasi_newton or options.get("polish"):
            raise ValueError(f"{name} needs whole gradients, so it cannot use 'spsa'")
        return 0
    if isinstance(method, LBFGS):
        if unused := options.keys() & {"schedule", "clip_norm"}:
            raise ValueError(f"{name} takes no {min(unused)}: a line search sets each step")
        if not options.get("polish", True):
            raise ValueError(f"{name} is the finish alone, so it cannot have polish=False")
    elif not options.get("polish"):
        plain = method.lr is None and not options.keys() & {"polish", "schedule", "validation"}
        fits = (HISTORY_BYTES // (8 * size) - WORKSPACE) // 2
        return max(min(fits, LBFGS.memory), 0) if plain and not (drifts or feed.varies) else 0
    if method.lr is not None:
        raise ValueError("polish=True cannot have an lr: given one, the iterates are the method's")
    if drifts:
        raise ValueError(f"{name} needs a fixed function, and decoupled weight_decay has none")
    if feed.varies and not feed.table:
        raise ValueError(f"{name} needs a fixed function, so it takes data but not batches")
    return method.memory if isinstance(method, LBFGS) else LBFGS.memory


def check_hess_inv(gradient: Gradient, options: Options, size: int, stochastic: bool) -> None:
    if options.get("hess_inv") and gradient.scheme == "spsa":
        raise ValueError("hess_inv needs whole gradients, so it cannot use 'spsa'")
    if options.get("hess_inv") and stochastic:
        raise ValueError("hess_inv needs an exact run; with data, add polish=True")
    if options.get("hess_inv") and size > LARGEST_HESSIAN:
        raise ValueError(f"hess_inv takes up to {LARGEST_HESSIAN:,} variables, not {size:,}")
