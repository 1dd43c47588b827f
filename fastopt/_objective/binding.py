"""Makes an `Objective` of what the user gave as `fun` and `jac`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from scipy import LowLevelCallable

from fastopt._input import checks
from fastopt._input.box import Box
from fastopt._input.layout import Layout, Leaf
from fastopt._input.options import LIBRARIES, SCHEMES, Options
from fastopt._objective import libraries
from fastopt._objective.differences import from_values
from fastopt._objective.feeds import Feed
from fastopt._objective.lowlevel import LowLevel, refuse_bare, refuse_extras
from fastopt._objective.native import Native
from fastopt._objective.objective import Function, Objective
from fastopt._objective.ranks import Solo
from fastopt._objective.trap import Hook
from fastopt._types import Array


class Compiled:
    """A `fun` that returns its own gradient, and that can bind its data in compiled code."""

    def _compile(self, layout: Layout, feed: Feed, args: tuple[Any, ...], ranks: Solo) -> Objective:
        """Its objective on this rank's feed."""
        raise NotImplementedError

    def _refine(self, leaves: Sequence[Leaf]) -> Sequence[Leaf]:
        """The leaves, cut where some of the parameters need options of their own."""
        return leaves


def check(fun: Any) -> None:
    """Refuse what can be no objective."""
    if not isinstance(fun, LowLevelCallable):
        refuse_bare(fun)
        checks.function("fun", fun)


def running(objective: Objective) -> AbstractContextManager[None]:
    """The context in which to call what `bind` gave."""
    return Hook([objective.trap]) if isinstance(objective, Native) else nullcontext()


def refine(fun: Any, leaves: Sequence[Leaf]) -> Sequence[Leaf]:
    return fun._refine(leaves) if isinstance(fun, Compiled) else leaves


def adapt(options: Options, jac: Any) -> Options:
    """The options, with a `validation` that gets x in the arrays that `fun` does."""
    scheme = None if jac is True or callable(jac) else options.get("diff_scheme", str(jac).lower())
    if "validation" not in options or scheme not in LIBRARIES:
        return options
    return {**options, "validation": libraries.in_arrays_of(scheme, options["validation"])}


def bind(
    fun: Any,
    jac: Any,
    args: tuple[Any, ...],
    options: Options,
    seed: int,
    layout: Layout,
    feed: Feed,
    ranks: Solo,
    box: Box | None,
    x0: Array,
    forgiving: bool,
) -> Objective:
    """This rank's objective. Only a gradient from values uses `seed` and the last three."""
    scheme = options.get("diff_scheme")
    if isinstance(fun, LowLevelCallable):
        refuse_extras(scheme or jac, args)
        return Native(LowLevel(fun), layout, feed)
    if isinstance(fun, Compiled):
        if callable(jac):
            kind = type(fun).__name__
            raise TypeError(f"a {kind} objective gives its own gradient; leave jac out")
        return fun._compile(layout, feed, args, ranks)
    if jac is True or callable(jac):
        return Function(layout, feed, fun, jac, args)
    scheme = scheme or (jac and checks.one_of(*SCHEMES)("jac", jac))
    if scheme in LIBRARIES:
        bridge = libraries.bridge_to(scheme)(fun, layout, feed, args)
        return Function(layout, feed, bridge, True, ())
    function = Function(layout, feed, fun, None, args)
    return from_values(function, scheme, options, seed, box, x0, forgiving)
