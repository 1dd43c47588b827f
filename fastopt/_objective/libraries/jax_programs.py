"""JAX's traced programs: how two are told apart, and those that have been compiled already."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

KEPT = 32  # programs
MOST_HELD = 1 << 20  # bytes of the arrays that a function closes over, in a trace that is kept
SPELLED = 16  # bytes, up to which an array stands for itself


@dataclass(eq=False)
class Trace:
    """What a function did when it was traced, and the compiled `gradient` that went with that."""

    fingerprint: list[Any]
    gradient: Callable[..., Any] | None = None


@dataclass(frozen=True)
class _Equations:
    """Equal ones have the very same rules for their derivatives, which their text cannot show."""

    primitives: tuple[Any, ...]
    details: list[Any] = field(hash=False)
    closed: Any = field(compare=False)


def traced(function: Callable[..., Any], arguments: Any, tag: Any) -> tuple[Trace, Any]:
    """`function` as it is now, and the types of its arguments' leaves.

    If it has made the same equations before, under the same `tag`, that earlier trace is returned.
    """
    closed = _jaxpr(function, arguments)
    jaxpr, is_small = closed.jaxpr, sum(a.nbytes for a in closed.consts) <= MOST_HELD
    numbers = {variable: k for k, variable in enumerate([*jaxpr.constvars, *jaxpr.invars])}

    def named(atoms: Any) -> list[Any]:
        return [
            (atom.aval, *_checksums([atom.val])) if hasattr(atom, "val") else numbers[atom]
            for atom in atoms
        ]

    details = [tag, [variable.aval for variable in numbers], *_checksums(closed.consts)]
    for equation in jaxpr.eqns:
        details += named(equation.invars), equation.params
        for variable in equation.outvars:
            numbers[variable] = len(numbers)
    primitives = tuple([equation.primitive for equation in jaxpr.eqns])
    equations = _Equations(primitives, [*details, named(jaxpr.outvars)], closed)
    return (_remembered if is_small else _described)(equations), closed.in_avals


def _jaxpr(function: Callable[..., Any], arguments: Any) -> Any:
    return jax.make_jaxpr(lambda *given: function(*given))(*arguments)  # JAX caches by function


def _described(equations: _Equations) -> Trace:
    closed = equations.closed
    return Trace([str(closed), *_checksums(closed.consts), *_inner_checksums(closed.jaxpr)])


_remembered = lru_cache(KEPT)(_described)


def _checksums(arrays: list[Any]) -> Iterator[int | bytes]:
    for array in arrays:
        is_key = isinstance(array, jax.Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
        entries = np.asarray(jax.random.key_data(array) if is_key else array).tobytes()
        yield entries if len(entries) <= SPELLED else zlib.crc32(entries)


def _inner_checksums(jaxpr: Any) -> Iterator[int | bytes]:
    """Of the arrays that its text leaves out: literals, and those of its loops and branches."""
    atoms = [*jaxpr.outvars, *(atom for equation in jaxpr.eqns for atom in equation.invars)]
    yield from _checksums([atom.val for atom in atoms if np.ndim(getattr(atom, "val", 0))])
    for equation in jaxpr.eqns:
        for part in jax.tree_util.tree_leaves(list(equation.params.values())):
            yield from _checksums(getattr(part, "consts", []))
            if hasattr(part, "eqns"):
                yield from _inner_checksums(getattr(part, "jaxpr", part))


@dataclass(frozen=True)
class _Program:
    """Equal ones compute the same, from their constants and arguments."""

    text: str
    checksums: tuple[int | bytes, ...]
    jaxpr: Any = field(compare=False)


def _jit(program: _Program) -> Any:
    return jax.jit(partial(jax.core.eval_jaxpr, program.jaxpr))


_kept = lru_cache(KEPT)(_jit)


def compiled(function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    """`function` as it is now, for the leaves of arguments of these shapes. It gives leaves too.

    It is always traced, and only the compilation is reused.
    The arrays that it closes over are passed in. One that calls back into Python is not kept.
    """
    closed = _jaxpr(function, arguments)
    program = _Program(str(closed.jaxpr), tuple(_inner_checksums(closed.jaxpr)), closed.jaxpr)
    jitted = (_jit if "callback" in program.text else _kept)(program)
    return partial(jitted, jax.device_put(closed.consts))
