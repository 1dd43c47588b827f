"""Reads the arguments of `minimize`. It raises on any bad one, before `fun` is called."""

import math
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from types import MappingProxyType
from typing import Any, NamedTuple, cast

import numpy as np

from fastopt import schedules
from fastopt._checkpoint.checkpoint import Checkpoint
from fastopt._input import checks, checksums
from fastopt._input.bounds import read_bounds
from fastopt._input.box import Box
from fastopt._input.constraints import read_constraints
from fastopt._input.gradient import Gradient
from fastopt._input.layout import Layout, Leaf
from fastopt._input.options import DEFAULT_BATCH_SIZE, DEFAULT_STEPS, Options
from fastopt._input.table import Table, Transient
from fastopt._input.tolerances import Tolerances
from fastopt._loop import finishing
from fastopt._methods import Method
from fastopt._objective import batches, binding, feeds
from fastopt._objective.constraints import Constraints
from fastopt._objective.hessian import GivenHessian, read_hessian
from fastopt._objective.ranks import Solo
from fastopt._objective.sampler import Sampler
from fastopt._run.problem import Problem
from fastopt._state import State, check_identity
from fastopt._step.leaves import identify, read_rates, with_options
from fastopt._types import Array, Tree
from fastopt._vectors import peak

# An option, and those of which it needs one.
NEEDS = {
    "batch_size": ("data",),
    "sampling": ("data",),
    "epochs": ("data", "batches"),
    "patience": ("validation",),
    "resume": ("checkpoint",),
    "checkpoint_every": ("checkpoint",),
}
# Options that steer the run, so that every rank must have the same.
SHARED = ("maxiter", "maxfev", "maxtime", "epochs", "patience", "hess_inv", *Tolerances._fields)


class Start(NamedTuple):
    """Where a run begins. It takes `x` over, and continues `state` if there is one."""

    x: Array
    state: State | None
    source: str  # what to call the state


def read_problem(
    fun: Any,
    gradient: Gradient,
    x0: Tree,
    method: Method,
    options: Options,
    bounds: Any,
    constraints: Any,
    hessians: tuple[Any, Any],
    args: tuple[Any, ...],
    scipys_name: str | None,
    callback: Any,
    ranks: Solo,
    checkpoint: Checkpoint | None,
) -> tuple[Problem, feeds.Feed, Start]:
    """The problem, its batches and its start. Only rank 0 has a `checkpoint`."""
    _check_combination(options)
    given = callback is not None and callback is not False
    callback = checks.function("callback", callback) if given else None
    schedule = schedules._read(options["schedule"]) if "schedule" in options else None
    layout = Layout(x0)
    rates = read_rates(layout.form, method.lr)
    if None in rates and method.lr is not None:
        method = replace(method, lr=None)
    if method.lr is None and isinstance(method.weight_decay, checks.Default):
        method = replace(method, weight_decay=0.0)
    box = _read_box(bounds, layout)
    leaves = with_options(
        layout.leaves, layout.form, rates, method.weight_decay, options.get("l1", 0.0)
    )
    limits = read_constraints(constraints, layout.size)
    table = Table(options["data"]) if "data" in options else None

    # Rank 0 decides where the run starts, and whether it is a continuation.
    x = layout.flatten(x0, "x0")
    mine = None if ranks.rank else (*_begin(x, options, checkpoint), checkpoint is not None)
    start, seed, checkpointed = ranks.gather(mine)[0]
    if box:
        np.clip(start.x, *box, out=start.x)
    begun = start.state.parts.get("run", {}) if isinstance(start.state, State) else {}
    seed = begun.get("seed", seed)
    shards = ranks.gather(table.rows if table else None)
    feed = _read_feed(table, options, shards, ranks.rank, seed)
    sampler = feed.sampler if isinstance(feed, feeds.Minibatches) else None
    drifts = method.lr is None and method.decoupled and any(a.weight_decay for a in leaves)
    if limits:
        options = finishing.with_constraints(method, gradient, options, feed, drifts)
    pairs, to_noise = finishing.read_finish(method, gradient, options, layout.size, feed, drifts)
    stochastic = (feed.varies and not pairs) or to_noise or drifts
    finishing.check_hess_inv(gradient, options, layout.size, stochastic)
    identity = {
        "owner": "minimize",
        **identify(method, options.get("clip_norm", math.inf), leaves, [layout.vector(box)]),
        "row count": shards,
        "batch_size": sampler and sampler.batch_size,
        "sampling": sampler and sampler.sampling,
        "kind of batches": isinstance(feed, batches.Draws),
        "use of batches": "batches" in options,
    }
    if start.state is not None:
        check_identity(start.state, identity, start.source)
    remembered = table.columns if table and not isinstance(options["data"], Transient) else ()
    problem = Problem(
        layout=layout,
        leaves=tuple(binding.refine(fun, leaves)),
        box=(box := _frozen(box, leaves, start)),
        constraints=Constraints(limits, layout, box, gradient.library) if limits else None,
        hessian=_read_hessian(hessians, args, layout, feed),
        scipys_name=scipys_name,
        method=method,
        options=cast(Options, MappingProxyType(options)),
        tolerances=Tolerances.read(options, exact=not to_noise),
        schedule=schedule,
        callback=callback,
        ranks=ranks,
        drifts=drifts,
        pairs=pairs,
        to_noise=to_noise,
        every_step=any(ranks.gather(bool(callback or options.get("return_all")))),
        checkpointed=checkpointed,
        reach=begun["reach"] if "reach" in begun else peak(start.x),
        seed=seed,
        identity=MappingProxyType(identity),
        checksums=tuple(ranks.gather(tuple(map(checksums.of_column, remembered)))),
    )
    if ranks.size > 1:
        _check_ranks_agree(problem, isinstance(fun, binding.Compiled))
    return problem, feed, start


def _read_hessian(
    hessians: tuple[Any, Any], args: tuple[Any, ...], layout: Layout, feed: feeds.Feed
) -> GivenHessian | None:
    if feed.varies and read_hessian(*hessians, args, layout):
        warnings.warn("hess and hessp are not used on minibatches", RuntimeWarning, stacklevel=4)
    return None if feed.varies else read_hessian(*hessians, feed.arguments(None) + args, layout)


def _check_combination(options: Options) -> None:
    for name, needed in NEEDS.items():
        if options.get(name) and not options.keys() & needed:
            raise ValueError(f"{name} needs {' or '.join(needed)}")
    if "data" in options and "batches" in options:
        raise ValueError("give data or batches, not both")


def _begin(x: Array, options: Options, checkpoint: Checkpoint | None) -> tuple[Start, int]:
    """The start, and the seed of a new run."""
    seed = feeds.seed_from(options.get("rng"))
    if checkpoint and (state := checkpoint.read()):
        return Start(x, state, str(checkpoint.path)), seed
    return Start(x, options.get("state"), "state"), seed


def _read_box(bounds: Any, layout: Layout) -> Box | None:
    if bounds is None:
        return None
    boxes = read_bounds(bounds, layout.form, layout.leaves)
    box = Box(*(np.concatenate(side, dtype=layout.dtype) for side in zip(*boxes, strict=True)))
    box.lower.flags.writeable = box.upper.flags.writeable = False
    return box if np.isfinite(box.lower).any() or np.isfinite(box.upper).any() else None


def _frozen(box: Box | None, leaves: list[Leaf], start: Start) -> Box | None:
    """An array with an `lr` of 0 gets equal bounds, so that no test of the run asks it to move."""
    if all(leaf.lr for leaf in leaves) or not any(leaf.lr for leaf in leaves):
        return box
    x = start.state.parts["descent"]["x"] if start.state else start.x
    sides = np.array(np.broadcast_arrays(*box or (-np.inf, np.inf), x)[:2], x.dtype)
    for leaf in leaves:
        if not leaf.lr:
            sides[:, leaf.place] = x[leaf.place]
    sides.flags.writeable = False
    return Box(*sides)


def _read_feed(
    table: Table | None, options: Options, shards: list[Any], rank: int, seed: int
) -> feeds.Feed:
    if None in shards and len(set(shards)) > 1:
        raise ValueError("every rank must give data, or none")
    if table:
        size = options.get("batch_size", DEFAULT_BATCH_SIZE)
        sampler = Sampler(shards, rank, size, options.get("sampling", "shuffle"), seed)
        if sampler.per_epoch > 1:
            return feeds.Minibatches(table, sampler)
    given: Any = options.get("batches")
    if given is None:
        return feeds.Feed(table)
    if len(shards) > 1:
        raise ValueError("comm works with data, not with batches")
    if isinstance(getattr(given, "iterable", None), Iterator):  # tqdm only looks repeatable
        given = iter(given)
    if isinstance(given, Iterator):
        if options.get("epochs", 1) > 1:
            raise ValueError(
                "batches is an iterator, which gives one epoch only; "
                "for more epochs, pass a list or another object that can be iterated again"
            )
        return batches.Once(given)
    if isinstance(given, Iterable):
        unstated = checks.UNLIMITED if "epochs" in options else DEFAULT_STEPS
        most = options.get("maxiter", options.get("maxfev", unstated))
        return batches.Cycle(given, most if options.keys() & {"epochs", "validation"} else 0)
    if callable(given):
        return batches.Draws(given, seed)
    raise TypeError(f"batches must be an iterable or a function of rng, not {given!r}")


def _check_ranks_agree(problem: Problem, binds_data: bool) -> None:
    schedule = problem.schedule
    mine = {
        **problem.identity,
        "use of a Linear fun": binds_data,
        "the count of arrays in data": len(problem.checksums[problem.ranks.rank]),
        "lr": problem.rates,
        "what is frozen": problem.frozen,
        "polish": (bool(problem.pairs), problem.to_noise),
        **{name: problem.options.get(name) for name in SHARED},
        "use of a schedule": schedule is not None,
        "use of validation": "validation" in problem.options,
        "schedule": schedule if isinstance(schedule, schedules.Schedule) else None,
    }
    first = problem.ranks.gather(mine)[0]
    for name, value in mine.items():
        if first[name] != value:
            raise ValueError(f"{name} is {value} here, but {first[name]} on rank 0")
