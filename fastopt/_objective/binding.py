"""Makes an `Objective` of what the user gave as `fun` and `jac`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from scipy import LowLevelCallable

from fastopt._input import checks
from fastopt._input.box import Box
from fastopt._input.gradient import Gradient
from fastopt._input.layout import Layout, Leaf
from fastopt._input.options import SCHEMES, Options
from fastopt._objective import libraries
from fastopt._objective.differences import from_values
from fastopt._objective.errstate import honouring
from fastopt._objective.feeds import Feed
from fastopt._objective.libraries.bridge import Bridged
from fastopt._objective.lowlevel import LowLevel, refuse_bare
from fastopt._objective.native import Native
from fastopt._objective.objective import Function, Objective
from fastopt._objective.ranks import Solo
from fastopt._objective.trap import Hook
from fastopt._objective.workers import Workers
from fastopt._types import Array


class Compiled:
    """A `fun` that returns its own gradient, and that can bind its data in compiled code."""

    def _compile(self, layout: Layout, feed: Feed, args: tuple[Any, ...], ranks: Solo) -> Objective:
        """Its objective on this rank's feed."""
        raise NotImplementedError

    def _refine(self, leaves: Sequence[Leaf]) -> Sequence[Leaf]:
        """The leaves, cut where some of the parameters need options of their own."""
        return leaves


def read_gradient(
    fun: Any, jac: Any, scheme: Any, args: tuple[Any, ...], schemes: tuple[str, ...] = SCHEMES
) -> Gradient:
    """Refuse what can be no objective, and say where its gradient comes from."""
    gradient = Gradient.read(jac, scheme, schemes)
    if isinstance(fun, LowLevelCallable):
        if gradient.function or gradient.scheme or scheme:
            raise TypeError("a compiled fun writes its own gradient; give no jac or differences")
        if args:
            raise TypeError("a compiled fun takes no args; give LowLevelCallable user_data instead")
        return Gradient(paired=True)
    refuse_bare(fun)
    checks.function("fun", fun)
    if not isinstance(fun, Compiled):
        return gradient
    if gradient.function or gradient.scheme:
        name = "diff_scheme" if scheme else "jac"
        raise TypeError(f"a {type(fun).__name__} objective has its own gradient; leave {name} out")
    return Gradient(paired=True)


def running(objective: Objective) -> AbstractContextManager[None]:
    """The context in which to call what `bind` gave."""
    return Hook([objective.trap]) if isinstance(objective, Native) else nullcontext()


def refine(fun: Any, leaves: Sequence[Leaf]) -> Sequence[Leaf]:
    return fun._refine(leaves) if isinstance(fun, Compiled) else leaves


def adapt(options: Options, gradient: Gradient) -> Options:
    """The options, with a `validation` that gets x in the arrays that `fun` does."""
    if "validation" not in options or not gradient.library:
        return options
    validation = libraries.in_arrays_of(gradient.library, options["validation"])
    return {**options, "validation": validation}


def bind(
    fun: Any,
    gradient: Gradient,
    args: tuple[Any, ...],
    options: Options,
    seed: int,
    layout: Layout,
    feed: Feed,
    ranks: Solo,
    box: Box | None,
    x0: Array,
    forgiving: bool,
    is_alone: bool,
) -> Objective:
    """This rank's objective. Only a gradient from values uses `seed`, `x0` and `forgiving`."""
    if isinstance(fun, LowLevelCallable):
        return Native(LowLevel(fun), layout, feed)
    if isinstance(fun, Compiled):
        return fun._compile(layout, feed, args, ranks)
    fun = honouring(fun)
    if gradient.is_given:
        return Function(layout, feed, fun, honouring(gradient.function) or True, args)
    if gradient.library:
        bridge = libraries.bridge_to(gradient.library)(fun, layout, feed, args, box)
        return Bridged(layout, feed, bridge, is_alone)
    function = Function(layout, feed, fun, None, args)
    values = from_values(function, gradient.scheme, options, seed, box, x0, forgiving)
    if options.get("workers", 1) != 1:
        values.workers = Workers(options["workers"], fun, layout)
    return values
