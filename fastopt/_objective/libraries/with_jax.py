"""`jac="jax"`."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO

from fastopt._input.bounds import rounded
from fastopt._input.box import Box
from fastopt._input.layout import Layout
from fastopt._objective.feeds import Feed
from fastopt._objective.libraries.bridge import Bridge, listed, mapped
from fastopt._objective.libraries.jax_programs import compiled, fingerprint
from fastopt._types import Array, Tree

GROWTH = 4  # of the count of calls, from one comparison of traces to the next
LONGEST_WAIT = 1024  # calls between two of them
X64 = "call jax.config.update('jax_enable_x64', True)"


class Jax(Bridge):
    """A jit would freeze whatever `fun` reads from Python, such as NumPy's random numbers. So
    `fun` is traced again now and then, and is `jitted` only while it gives the same program.

    The `arrays` among the constants are the jit's arguments, so that it holds no copy of them.
    """

    def __init__(
        self,
        fun: Callable[..., Any],
        layout: Layout,
        feed: Feed,
        args: tuple[Any, ...],
        box: Box | None,
    ) -> None:
        real = np.dtype(jnp.result_type(float))  # float32, unless JAX is told otherwise
        self.remedy = X64 if real == np.float32 else ""
        super().__init__(fun, layout, feed, args, box)
        layout.precision = max(layout.precision, float(np.finfo(real).eps))
        self.layout, self.box = layout, box and real < layout.dtype and rounded(box, real)
        self.arrays: list[Any] = []
        mapped(self._collect, self.constants)
        self.eager = jax.value_and_grad(self._parts, has_aux=True)
        self.jitted = not jax.config.jax_disable_jit
        self.programs: dict[Any, Callable[..., Any]] = {}  # by the shapes and types of a call
        self.calls = self.due = 0
        self.specimen: Any = None  # the shapes and types of the first call
        self.fingerprint: list[Any] = []

    def inside(self, x: Tree) -> Tree:
        return self.layout.unflatten(self.layout.flatten(x, "x").clip(*self.box)) if self.box else x

    @staticmethod
    def stacked(values: Any) -> Any:
        return jnp.hstack([jnp.ravel(part) for part in listed(values)])

    @staticmethod
    def jacobian(function: Callable[[Any], Any], x: Any) -> Any:
        return jax.jacfwd(function)(x)

    def is_stale(self) -> bool:
        return bool(self.jitted and self.calls > 1 and self._trace() != self.fingerprint)

    @staticmethod
    def adopt(array: Array) -> Any:
        return jnp.asarray(array)

    def convert(self, array: Any) -> Any:
        return array if isinstance(array, jax.Array) else super().convert(array)

    def adopt_data(self, array: Array) -> Any:
        if array.dtype.kind in "iu" and array.itemsize == 8 and array.size:
            fits = np.iinfo(jax.dtypes.canonicalize_dtype(array.dtype.type))
            if array.max() > fits.max or array.min() < fits.min:
                raise ValueError(
                    f"an argument of fun has integers that JAX would wrap around in {fits.dtype}. "
                    f"Shift them towards 0, or {X64}"
                )
        return super().adopt_data(array)

    def adopt_sparse(self, matrix: Any) -> Any:
        """Zeros pad it to a power of two, since each count of entries is compiled anew."""
        entries = matrix.tocoo()
        padding = 0, (1 << entries.nnz.bit_length()) - entries.nnz
        values = np.pad(self.adopt_data(entries.data), padding)
        places = np.pad(np.column_stack(entries.coords), (padding, (0, 0)))
        return BCOO((values, places), shape=entries.shape)

    def differentiate(self, leaves: list[Array], batch: tuple[Any, ...]) -> tuple[Any, list[Array]]:
        answer = obstacle = None
        if self.jitted:
            try:
                obstacle = self._change(leaves, batch) if self.calls == self.due else None
                answer = None if obstacle else self._run(leaves, batch)
            except Exception as error:  # if the jit is not to blame, it is raised again below
                obstacle = f"tracing it raised {type(error).__name__}"
            self.calls += 1
        if not answer:
            found = self.eager(*mapped(self._placed, (leaves, batch)), self.arrays)
            answer = [found[0][1], *found[1]]
        if obstacle:
            self.jitted = False
            warnings.warn(
                f"From call {self.calls} on, fun runs without jax.jit, and is slower: {obstacle}. "
                "Under `with jax.disable_jit()` it does so from the start, with no warning.",
                stacklevel=1,
            )
        value, *gradients = map(np.asarray, answer)
        return value.item(), [g.conj() if g.dtype.kind == "c" else g for g in gradients]

    def _run(self, leaves: list[Array], batch: tuple[Any, ...]) -> list[Any]:
        """The value, and then the gradients."""
        flat, nesting = jax.tree_util.tree_flatten((leaves, batch, self.arrays))
        key = nesting, *[(getattr(a, "shape", ()), getattr(a, "dtype", type(a))) for a in flat]
        if not (program := self.programs.get(key)):
            program = self.programs[key] = compiled(self._program, leaves, batch, self.arrays)
        return list(program(*flat))

    def _parts(self, leaves: Any, batch: Any, arrays: list[Any]) -> tuple[Any, Any]:
        """The real part of the loss, and all of it."""
        rest = iter(arrays)
        constants = mapped(lambda old: next(rest) if _is_numeric(old) else old, self.constants)
        value = self.loss(leaves, *batch, *constants)
        return jnp.real(value) * 1.0, value

    def _traced(self, *arguments: Any) -> tuple[Any, Any]:
        with jax.ensure_compile_time_eval():  # so a key that fun splits and keeps stays usable
            return self._parts(*arguments)

    def _program(self, *arguments: Any) -> Any:
        (_, value), gradients = jax.value_and_grad(self._traced, has_aux=True)(*arguments)
        return value, gradients

    def _change(self, leaves: list[Array], batch: tuple[Any, ...]) -> str | None:
        """What is wrong, if `fun` no longer gives the program that it first did."""
        self.due = min(GROWTH * self.calls or 1, self.calls + LONGEST_WAIT)
        if not self.calls:
            self.specimen = jax.eval_shape(lambda *given: given, leaves, batch)
            self.fingerprint = self._trace()
        if self._trace() == self.fingerprint:
            return None
        return "it reads Python state that changes, such as NumPy's random numbers"

    def _trace(self) -> list[Any]:
        anew = jax.make_jaxpr(lambda *given: self._traced(*given))  # JAX caches by function
        return fingerprint(anew(*self.specimen, self.arrays))

    def _collect(self, array: Any) -> Any:
        if _is_numeric(array):
            self.arrays.append(self._placed(array))
        return array

    @staticmethod
    def _placed(array: Any) -> Any:
        return jax.device_put(array) if _is_numeric(array) else array


def _is_numeric(array: Any) -> bool:
    return not isinstance(array, np.ndarray) or array.dtype.kind in "biufc"


BRIDGE = Jax
