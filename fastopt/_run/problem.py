"""The checked problem: all that the user asked for, in the form that the loop works on."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from fastopt import _checkpoint, schedules
from fastopt._input import checks
from fastopt._input.bounds import Box, read_bounds
from fastopt._input.layout import Layout
from fastopt._input.options import DEFAULT_BATCH_SIZE, DEFAULT_STEPS, SCHEMES, Options
from fastopt._input.table import Table
from fastopt._linear.inputs import is_readable
from fastopt._methods import Method
from fastopt._objective import feeds
from fastopt._objective.differences import Differences
from fastopt._objective.objective import Function, Objective
from fastopt._objective.ranks import Solo
from fastopt._objective.sampler import Sampler
from fastopt._state import Saved, State, check_identity, plain
from fastopt._types import Tree
from fastopt._update import Block, Update, tunings
from fastopt._vectors import peak
from fastopt.objectives import Linear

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
SHARED = ("maxiter", "maxfev", "maxtime", "epochs", "gtol", "ftol", "xtol", "patience")


def _check_combination(options: Options) -> None:
    for name, needed in NEEDS.items():
        if options.get(name) and not options.keys() & needed:
            raise ValueError(f"{name} needs {' or '.join(needed)}")
    if "data" in options and "batches" in options:
        raise ValueError("give data or batches, not both")


def _saved_state(options: Options) -> tuple[State | None, str]:
    """The state to continue from, and what to call it."""
    if "checkpoint" in options:
        path = checks.path("checkpoint", options["checkpoint"])
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"checkpoint must name a file in a folder that exists, not {path}")
        if path.exists():
            if not options.get("resume"):
                raise FileExistsError(
                    f"the checkpoint {path} exists; pass resume=True to continue it, or remove it"
                )
            return _checkpoint.read(path), str(path)
    return options.get("state"), "state"


class Problem(Saved):
    """Raises on any bad input, before `fun` is called."""

    saved = ("seed", "noisy", "reach")

    def __init__(
        self,
        fun: Callable[..., Any],
        x0: Tree,
        method: Method,
        options: Options,
        bounds: Any,
        callback: Callable[..., Any] | None,
        ranks: Solo,
    ) -> None:
        _check_combination(options)
        self.fun = checks.function("fun", fun)
        self.options, self.ranks = options, ranks
        self.callback = callback and checks.function("callback", callback)
        self.automatic = method.lr is None
        self.schedule = None if "schedule" not in options else schedules._read(options["schedule"])
        self.differences: Differences | None = None
        self.layout = Layout(x0)
        self.box = self._read_box(bounds)
        self.update = self._build_update(method)
        self.table = Table(options["data"]) if "data" in options else None

        # Rank 0 decides where the run starts, and whether it is a continuation.
        x = self.layout.flatten(x0, "x0")
        start = (
            (x, feeds.seed_from(options.get("rng")), *_saved_state(options))
            if not ranks.rank
            else None
        )
        self.x0, self.seed, self.state, self.source = ranks.gather(start)[0]
        if self.box:
            np.clip(self.x0, *self.box, out=self.x0)
        self.reach = peak(self.x0)
        self.noisy = False  # whether fun is, by itself; the run's opening finds out
        if isinstance(self.state, State) and "problem" in self.state.parts:
            self.load(self.state.parts["problem"])
        self.shards = ranks.gather(self.table.rows if self.table else None)
        self.feed = self._read_feed()
        self.every_step = any(ranks.gather(bool(callback or options.get("return_all"))))
        self.identity = self._identify()
        self._check_ranks_agree()
        if self.state is not None:
            check_identity(self.state, self.identity, self.source)

    def objective(self, jac: Any, args: tuple[Any, ...]) -> Objective:
        """This rank's objective."""
        fun = self.fun
        if isinstance(fun, Linear):
            if callable(jac):
                raise TypeError("a Linear objective gives its own gradient; leave jac out")
            if self.table and not args and (is_readable(self.table) or not self.feed.varies):
                return fun._bind(self.table.columns, self.layout, self.feed)
            jac = True
        if jac is True or callable(jac):
            return Function(self.layout, self.feed, fun, jac, args)
        scheme = self.options.get("diff_scheme") or (jac and checks.one_of(*SCHEMES)("jac", jac))
        function = Function(self.layout, self.feed, fun, None, args)
        self.differences = Differences(function, scheme, self.box, self.x0)
        return self.differences

    def _read_box(self, bounds: Any) -> Box | None:
        if bounds is None:
            return None
        boxes = read_bounds(bounds, self.layout.form, self.layout.leaves)
        box = Box(*(np.concatenate(s, dtype=self.layout.dtype) for s in zip(*boxes, strict=True)))
        return box if np.isfinite(box.lower).any() or np.isfinite(box.upper).any() else None

    def _build_update(self, method: Method) -> Update:
        if self.automatic and isinstance(method.weight_decay, checks.Default):
            method = replace(method, weight_decay=0.0)
        lr = 1.0 if self.automatic else method.lr
        each = tunings(method, self.options, self.layout.form, lr)
        places = [leaf.place for leaf in self.layout.leaves]
        if len(set(each)) == 1:
            each, places = each[:1], [slice(0, self.layout.size)]
        if isinstance(self.fun, Linear) and self.fun.intercept and each[0].l1 and self.layout.shape:
            cut = self.layout.size - self.layout.size // self.layout.shape[0]
            each = [each[0], each[0]._replace(l1=0.0)]
            places = [slice(0, cut), slice(cut, self.layout.size)]
        blocks = [
            Block(
                (place.stop - place.start,),
                self.layout.dtype,
                "C",
                tuning,
                self.box and Box(self.box.lower[place], self.box.upper[place]),
            )
            for tuning, place in zip(each, places, strict=True)
        ]
        return Update(method, self.options, blocks)

    def _read_feed(self) -> feeds.Feed:
        options, rank = self.options, self.ranks.rank
        if None in self.shards and len(set(self.shards)) > 1:
            raise ValueError("every rank must give data, or none")
        if self.table:
            size = options.get("batch_size", DEFAULT_BATCH_SIZE)
            sampler = Sampler(
                self.shards, rank, size, options.get("sampling", "shuffle"), self.seed
            )
            if sampler.per_epoch > 1:
                return feeds.Minibatches(self.table, sampler)
        batches = options.get("batches")
        if batches is None:
            return feeds.Feed(self.table)
        if len(self.shards) > 1:
            raise ValueError("comm works with data, not with batches")
        if isinstance(batches, Iterator):
            if options.get("epochs", 1) > 1:
                raise ValueError(
                    "batches is an iterator, which gives one epoch only; "
                    "for more epochs, pass a list or another object that can be iterated again"
                )
            return feeds.Once(batches)
        if isinstance(batches, Iterable):
            unstated = checks.UNLIMITED if "epochs" in options else DEFAULT_STEPS
            most = options.get("maxiter", options.get("maxfev", unstated))
            return feeds.Cycle(batches, most if options.keys() & {"epochs", "validation"} else 0)
        if callable(batches):
            return feeds.Draws(batches, [self.seed])
        raise TypeError(f"batches must be an iterable or a function of rng, not {batches!r}")

    def _identify(self) -> dict[str, Any]:
        sampler = self.feed.sampler if isinstance(self.feed, feeds.Minibatches) else None
        return {
            "owner": "minimize",
            **self.update.identity(self.layout.leaves),
            "lr": None if self.automatic else [part.lr for part in self.update.parts],
            "row count": self.shards,
            "batch_size": sampler and sampler.batch_size,
            "sampling": sampler and sampler.sampling,
            "kind of batches": "batches" in self.options and isinstance(self.feed, feeds.Draws),
            "use of batches": "batches" in self.options,
        }

    def _check_ranks_agree(self) -> None:
        mine = {
            **plain(self.identity),
            **{name: self.options.get(name) for name in SHARED},
            "use of a schedule": self.schedule is not None,
            "use of validation": "validation" in self.options,
            "schedule": self.schedule if isinstance(self.schedule, schedules.Schedule) else None,
        }
        first = self.ranks.gather(mine)[0]
        for name, value in mine.items():
            if first[name] != value:
                raise ValueError(f"{name} is {value} here, but {first[name]} on rank 0")
