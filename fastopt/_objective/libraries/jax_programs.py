"""JAX's traced programs: how two are told apart, and those that have been compiled already."""

import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

KEPT = 32  # programs
RECHECKED = 16  # runs
SPELLED = 16  # bytes, up to which an array stands for itself
LATE = re.compile("custom_vjp|callback")  # these run Python code that the equations do not hold


@dataclass(frozen=True)
class Equations:
    """Equal ones have the very same rules for their derivatives, which their text cannot show."""

    primitives: tuple[Any, ...]
    details: list[Any] = field(hash=False)


class Trace:
    """What `function` does now. Its equations equal no others that have another `tag`."""

    def __init__(self, function: Callable[..., Any], arguments: Any, tag: Any) -> None:
        self.closed = closed = _jaxpr(function, arguments)
        self.checksums = list(_checksums(closed.consts))
        jaxpr = closed.jaxpr
        numbers = {variable: k for k, variable in enumerate([*jaxpr.constvars, *jaxpr.invars])}

        def named(atoms: Any) -> list[Any]:
            return [
                (atom.aval, *_checksums([atom.val])) if hasattr(atom, "val") else numbers[atom]
                for atom in atoms
            ]

        details = [tag, len(jaxpr.constvars), [variable.aval for variable in numbers]]
        for equation in jaxpr.eqns:
            details += named(equation.invars), equation.params
            for variable in equation.outvars:
                numbers[variable] = len(numbers)
        primitives = tuple([equation.primitive for equation in jaxpr.eqns])
        self.equations = Equations(primitives, [*details, named(jaxpr.outvars)])

    @cached_property
    def text(self) -> tuple[Any, ...]:
        return _text(self.closed.jaxpr)

    @property
    def is_complete(self) -> bool:
        """Whether its equations alone determine its gradient."""
        return not LATE.search(self.text[0])

    def agrees_with(self, other: "Trace") -> bool:
        alike = self.equations == other.equations or self.text == other.text
        return alike and self.checksums == other.checksums


@dataclass
class Steady:
    """The compiled gradient of a function that gave the same equations all through a run."""

    gradient: Callable[..., Any]
    runs: int = 0

    def vouches(self) -> bool:
        """For one more run. Now and then it does not, since it may have been steady by chance."""
        self.runs += 1
        return self.runs % RECHECKED > 0


steady: dict[Equations, Steady] = {}


def keep(programs: Mapping[Equations, Steady]) -> None:
    steady.update(programs)
    for oldest in list(steady)[:-KEPT]:
        steady.pop(oldest, None)


def _jaxpr(function: Callable[..., Any], arguments: Any) -> Any:
    return jax.make_jaxpr(lambda *given: function(*given))(*arguments)  # JAX caches by function


def _text(jaxpr: Any) -> tuple[Any, ...]:
    return str(jaxpr), *_inner_checksums(jaxpr)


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

    text: tuple[Any, ...]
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
    program = _Program(_text(closed.jaxpr), closed.jaxpr)
    jitted = (_jit if "callback" in program.text[0] else _kept)(program)
    return partial(jitted, jax.device_put(closed.consts))
