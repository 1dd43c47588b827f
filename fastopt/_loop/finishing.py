"""Whether a quasi-Newton method finishes a run, and which options go with that."""

from typing import cast

from fastopt._input.gradient import Gradient
from fastopt._input.options import Options
from fastopt._input.tolerances import Tolerances, with_one_tol
from fastopt._methods import LBFGS, Method
from fastopt._objective.feeds import Feed

HISTORY_BYTES = 1 << 30  # the most that the finish may add to a run that did not ask for it
WORKSPACE = 4  # vectors that are set against that, beside its pairs
ROW_WORKSPACE = 40  # the same on rows, where it measures their covariance too
ROW_PAIRS = 20  # that the default finish keeps on rows, where a pass far outweighs a step
LARGEST_HESSIAN = 10_000  # variables, for `hess_inv`: it takes a few arrays of their square


def read_finish(
    method: Method, gradient: Gradient, options: Options, size: int, feed: Feed, drifts: bool
) -> tuple[int, bool]:
    """The length of the finish's history, or 0 for no finish; and whether it is `to_noise`.

    `drifts` is for decoupled decay.
    """
    on_rows = feed.varies and (bool(feed.table) or feed.is_list)
    name = type(method).__name__.lower() if method.quasi_newton else "polish=True"
    if gradient.scheme == "spsa":
        if method.quasi_newton or options.get("polish"):
            raise ValueError(f"{name} needs whole gradients, so it cannot use 'spsa'")
        return 0, False
    if isinstance(method, LBFGS):
        if unused := options.keys() & {"schedule", "clip_norm"}:
            raise ValueError(f"{name} takes no {min(unused)}: a line search sets each step")
        if not options.get("polish", True):
            raise ValueError(f"{name} is the finish alone, so it cannot have polish=False")
    elif not options.get("polish"):
        plain = is_plain(method, options, drifts)
        fits = (HISTORY_BYTES // (8 * size) - (ROW_WORKSPACE if on_rows else WORKSPACE)) // 2
        if not (plain and fits > 0) or (feed.varies and not (on_rows and is_unbudgeted(options))):
            return 0, False
        return min(fits, ROW_PAIRS if on_rows else LBFGS.memory), on_rows
    if method.lr is not None:
        raise ValueError("polish=True cannot have an lr: given one, the iterates are the method's")
    if drifts:
        raise ValueError(f"{name} needs a fixed function, and decoupled weight_decay has none")
    if feed.varies and not on_rows:
        raise ValueError(
            f"{name} needs a fixed function, so it takes data or a list, not batches of this kind"
        )
    return method.memory if isinstance(method, LBFGS) else LBFGS.memory, False


def with_constraints(
    method: Method, gradient: Gradient, options: Options, feed: Feed, drifts: bool
) -> Options:
    """The options of a constrained run, in which a finish takes every step."""
    steered = sorted(options.keys() & {"schedule", "clip_norm", "validation"})
    refusals = {
        "an lr: given one, the steps are the method's, which cannot keep to them": method.lr
        is not None,
        "polish=False: only the finish can keep to them": not options.get("polish", True),
        "a stream of batches: they need a fixed function, from data or a list": feed.varies
        and not (feed.table or feed.is_list),
        "'spsa': they need whole gradients": gradient.scheme == "spsa",
        "decoupled weight_decay: they need a fixed function": drifts,
        f"{''.join(steered[:1])}: a line search sets each step": bool(steered),
    }
    for reason in filter(refusals.get, refusals):
        raise ValueError(f"constraints cannot go with {reason}")
    return cast(Options, with_one_tol(options) | {"polish": True})


def is_plain(method: Method, options: Options, drifts: bool) -> bool:
    """Whether the user has left the steps to the run."""
    steered = options.keys() & {"polish", "schedule", "validation"}
    return method.lr is None and not (steered or drifts)


def is_unbudgeted(options: Options) -> bool:
    """Whether no number of minibatch steps was asked for. A `tol` of 0 asks for them all."""
    endless = Tolerances.read(options, exact=False).gtol == 0
    return not (endless or options.keys() & {"epochs", "maxiter"})


def check_hess_inv(gradient: Gradient, options: Options, size: int, stochastic: bool) -> None:
    if options.get("hess_inv") and gradient.scheme == "spsa":
        raise ValueError("hess_inv needs whole gradients, so it cannot use 'spsa'")
    if options.get("hess_inv") and stochastic:
        raise ValueError("hess_inv needs an exact run; with data, add polish=True")
    if options.get("hess_inv") and size > LARGEST_HESSIAN:
        raise ValueError(f"hess_inv takes up to {LARGEST_HESSIAN:,} variables, not {size:,}")
