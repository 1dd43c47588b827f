"""`jac="jax"`."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO

from fastopt._input.bounds import rounded
from fastopt._input.box import Box
from fastopt._input.layout import Layout, Leaf
from fastopt._objective.feeds import Feed
from fastopt._objective.libraries.bridge import Bridge, listed, mapped
from fastopt._objective.libraries.jax_programs import (
    Equations,
    Steady,
    Trace,
    compiled,
    keep,
    steady,
)
from fastopt._types import Array

GROWTH = 4  # of the count of calls, from one comparison of traces to the next
LONGEST_WAIT = 1024  # calls between two of them
FIRST_TRUSTED = 64  # calls before the first of them, for a `fun` that is trusted
CHANGING = "it reads Python state that changes, such as NumPy's random numbers"
POLLS = 500  # of an answer, before waiting for it: to be woken takes longer than a small program
X64 = "call jax.config.update('jax_enable_x64', True)"


class Jax(Bridge):
    """A jit would freeze whatever `fun` reads from Python, such as NumPy's random numbers. So
    `fun` is traced again now and then, and is `jitted` only while it gives the same program.

    It `is_trusted`, and traced less often, if it is alone and has been steady in an earlier run.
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
        self.box = box and real < layout.dtype and rounded(box, real)
        self.arrays: list[Any] = []
        mapped(self._collect, self.constants)
        self.buffers = jax.tree.leaves(self.arrays)
        self.jitted = not jax.config.jax_disable_jit
        self.programs: dict[Any, Callable[..., Any]] = {}  # by the shapes and types of a call
        self.calls = self.due = 0
        self.specimen: Any = None  # the shapes and types of the first call's arguments
        self.first: Trace
        self.is_trusted = self.repeats = False  # the last: whether its equations are equal too
        self.reusable: dict[Equations, Steady] = {}

    def inside(self, x: Array) -> Array:
        return x.clip(*self.box) if self.box else x

    @staticmethod
    def stacked(values: Any) -> Any:
        return jnp.hstack([jnp.ravel(part) for part in listed(values)])

    @staticmethod
    def jacobian(function: Callable[[Any], Any], x: Any) -> Any:
        return jax.jacfwd(function)(x)

    def is_stale(self) -> bool:
        if not (self.jitted and self.calls > 1):
            return False
        if not self.is_trusted and self._has_changed():
            return True
        keep(self.reusable)
        return False

    @staticmethod
    def adopt(array: Array) -> Any:
        return jnp.asarray(array)

    def convert(self, array: Any) -> Any:
        is_own = type(array) is not np.ndarray and isinstance(array, jax.Array)
        return array if is_own else super().convert(array)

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

    def differentiate(self, x: Array, batch: tuple[Any, ...]) -> tuple[Any, Array]:
        answer = obstacle = None
        if self.jitted:
            try:
                answer = self._run(x, batch)
                obstacle = CHANGING if answer is None else None
            except Exception as error:  # if the jit is not to blame, it is raised again below
                obstacle = f"tracing it raised {type(error).__name__}"
            self.calls += 1
        if answer is None:
            answer = self._gradient(self._loss, *mapped(self._placed, (x, batch)), self.arrays)
        if obstacle:
            self.jitted = False
            warnings.warn(
                f"From call {self.calls} on, fun runs without jax.jit, and is slower: {obstacle}. "
                "Under `with jax.disable_jit()` it does so from the start, with no warning.",
                stacklevel=1,
            )
        for _ in range(POLLS):
            if answer[0].is_ready():
                break
        packed = np.asarray(answer[0])
        real, imaginary = packed[-2:].tolist()
        return complex(real, imaginary) if imaginary else real, np.asarray(packed[:-2], x.dtype)

    def _run(self, x: Array, batch: tuple[Any, ...]) -> Any:
        """What `_gradient` gives, from a compiled program; or None if `fun` has changed."""
        if self.calls and self.calls == self.due:
            self.due = min(GROWTH * self.calls, self.calls + LONGEST_WAIT)
            if self._has_changed():
                return None
        rows, nesting = jax.tree_util.tree_flatten(batch)
        key = nesting, *[(getattr(a, "shape", ()), getattr(a, "dtype", type(a))) for a in rows]
        program = self.programs.get(key) or self._program(key, x, batch)
        return program and program(x, *rows, *self.buffers)

    def _program(self, key: Any, x: Array, batch: tuple[Any, ...]) -> Callable[..., Any] | None:
        """For batches of a new shape."""
        arguments = self.layout.split(x), batch, self.arrays
        trace = self._trace(arguments)
        known = steady.get(trace.equations)
        if not self.calls:
            self.specimen = jax.tree.unflatten(jax.tree.structure(arguments), trace.closed.in_avals)
            self.first, self.is_trusted = trace, bool(known and self.is_alone and known.vouches())
            self.due, self.repeats = FIRST_TRUSTED if self.is_trusted else 1, bool(known)
            if not self.is_trusted:
                _ = trace.text  # cached now, before `fun` can change any array that it is of
                if self._has_changed():
                    return None
        consts = jax.device_put(trace.closed.consts) if trace.closed.consts else []
        if known or (self.repeats and trace.is_complete):
            loss = partial(_evaluate, trace.closed.jaxpr)
            gradient = partial(self._gradient, loss)
            known = known or Steady(compiled(gradient, x, consts, batch, self.arrays))
            self.reusable[trace.equations] = known
            self.programs[key] = partial(_with_consts, known.gradient, consts)
        else:
            gradient = partial(self._gradient, self._traced_loss)
            self.programs[key] = compiled(gradient, x, batch, self.arrays)
        return self.programs[key]

    def _has_changed(self) -> bool:
        """If so, its other programs may have passed for steady by chance, so none is trusted."""
        trace = self._trace(self.specimen)
        self.repeats = trace.equations == self.first.equations
        if not (agrees := trace.agrees_with(self.first)):
            steady.clear()
        return not agrees

    def _trace(self, arguments: Any) -> Trace:
        return Trace(self._traced_loss, arguments, self.layout.dtype)

    def _loss(self, leaves: Any, batch: Any, arrays: list[Any]) -> Any:
        rest = iter(arrays)
        constants = mapped(lambda old: next(rest) if _is_numeric(old) else old, self.constants)
        return self.loss(leaves, *batch, *constants)

    def _traced_loss(self, *arguments: Any) -> Any:
        with jax.ensure_compile_time_eval():  # so a key that fun splits and keeps stays usable
            return self._loss(*arguments)

    def _gradient(self, loss: Callable[..., Any], x: Any, *rest: Any) -> list[Any]:
        """One vector: the gradient, and the value's two parts. JAX spends time on each array."""

        def real_part(leaves: list[Any]) -> tuple[Any, Any]:
            value = loss(leaves, *rest)
            return jnp.real(value) * 1.0, value

        leaves = [_leaf(x[leaf.place], leaf) for leaf in self.layout.leaves]
        (real, value), gradients = jax.value_and_grad(real_part, has_aux=True)(leaves)
        dtype = max(x.dtype, real.dtype, key=lambda dtype: dtype.itemsize)
        parts = [*map(_entries, gradients), real, jnp.imag(value)]
        return [jnp.hstack([jnp.asarray(part, dtype) for part in parts])]

    def _collect(self, array: Any) -> Any:
        if _is_numeric(array):
            self.arrays.append(self._placed(array))
        return array

    @staticmethod
    def _placed(array: Any) -> Any:
        is_foreign = _is_numeric(array) and not isinstance(array, jax.Array)
        return jax.device_put(array) if is_foreign else array


def _evaluate(jaxpr: Any, leaves: list[Any], consts: list[Any], *rest: Any) -> Any:
    return jax.core.eval_jaxpr(jaxpr, consts, *jax.tree.leaves((leaves, rest)))[0]


def _with_consts(program: Callable[..., Any], consts: list[Any], x: Array, *rest: Any) -> Any:
    return program(x, *consts, *rest)


def _leaf(entries: Any, leaf: Leaf) -> Any:
    if leaf.dtype.kind == "c":
        entries = jax.lax.complex(entries[::2], entries[1::2])
    return entries.reshape(leaf.shape).astype(jax.dtypes.canonicalize_dtype(leaf.dtype))


def _entries(gradient: Any) -> Any:
    """JAX's complex gradient is the conjugate of ours."""
    if jnp.iscomplexobj(gradient):
        gradient = jnp.stack([gradient.real, -gradient.imag], axis=-1)
    return gradient.ravel()


def _is_numeric(array: Any) -> bool:
    return not isinstance(array, np.ndarray) or array.dtype.kind in "biufc"


BRIDGE = Jax
