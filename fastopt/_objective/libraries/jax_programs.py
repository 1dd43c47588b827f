"""JAX's traced programs: how two are told apart, and those that have been compiled already."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np

KEPT = 32  # compiled programs


def fingerprint(program: Any) -> list[Any]:
    return [str(program), *_checksums(program.consts), *_inner_checksums(program.jaxpr)]


def _checksums(arrays: list[Any]) -> Iterator[int]:
    for array in arrays:
        is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
        yield zlib.crc32(np.asarray(jax.random.key_data(array) if is_key else array).tobytes())


def _inner_checksums(jaxpr: Any) -> Iterator[int]:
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
    checksums: tuple[int, ...]
    jaxpr: Any = field(compare=False)


def _jit(program: _Program) -> Any:
    return jax.jit(partial(jax.core.eval_jaxpr, program.jaxpr))


_kept = lru_cache(KEPT)(_jit)


def compiled(function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    """`function` as it is now, for the leaves of arguments of these shapes. It gives leaves too.

    It is always traced, and only the compilation is reused, so nothing that is kept can be stale.
    The arrays that it closes over are passed in. One that calls back into Python is not kept.
    """
    closed = jax.make_jaxpr(lambda *given: function(*given))(*arguments)  # JAX caches by function
    program = _Program(str(closed.jaxpr), tuple(_inner_checksums(closed.jaxpr)), closed.jaxpr)
    jitted = (_jit if "callback" in program.text else _kept)(program)
    return partial(jitted, jax.device_put(closed.consts))
